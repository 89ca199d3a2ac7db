"""These benchmarks measure makeway's speed and accuracy.

`python -m benchmarks` compares makeway with llama-server, which the code calls the peer. Both
servers get the same GGUF file and the same requests, and are built from the same llama.cpp source.
Each other module that has a `main` function is a separate benchmark.
"""
