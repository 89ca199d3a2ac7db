"""Resolve a model's name to a GGUF file on this machine, and fit that model to the machine.

`names`, `library` and `resolve` find, download or convert the file, and `store` records what was
pulled. `header` and `footprint` describe the file, and `fit` plans its context, KV pool and GPU
layers. Nothing here loads llama.cpp into the calling process, so a server can plan a model that a
worker will run. Stored jobs depend on a file's fingerprint, so the way in which that is computed
must never change.
"""
