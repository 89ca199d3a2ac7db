"""Track which KV cells each sequence holds or shares, and what is parked in host memory.

This package only keeps the books. It records each change as a `Move`, which the runner carries out
before the next step. Slots only ever share a prefix, and shared cells are counted once.
"""
