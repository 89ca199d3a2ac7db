"""Ollama's API, translated into the same requests as every other protocol."""
