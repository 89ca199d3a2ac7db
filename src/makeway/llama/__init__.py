"""Wrap llama.cpp: load models, tokenize, and carry out the scheduler's plans.

This is the only package that calls llama.cpp's C API. `runner` and `embedder` implement the
`Runner` of `makeway.core.plan`, and `kernels` loads makeway's CPU kernels as a device of llama.cpp.
A step happens whole or not at all. A runner allows only the operations that are safe for its
model's kind of memory, because llama.cpp would abort or give wrong logits on the others.
"""
