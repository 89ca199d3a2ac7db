"""makeway beside llama-server: the same GGUF, the same llama.cpp source, the same requests."""
