"""Convert logits into text: sampling, stop strings, label scores and speculative drafts.

The sampler chooses from the chat model's logits alone, so drafts never change an answer. A
request's decoding state lives in its output processor, and survives when its sequence is parked.
"""
