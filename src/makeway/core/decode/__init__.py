"""From logits to text: sampling, stop strings and speculative drafts."""
