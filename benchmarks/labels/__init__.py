"""How right and how fast labelling jobs are, on public data with known answers."""
