"""The Python API. Only what `makeway` itself exports is public."""
