"""How right and how fast extraction is."""
