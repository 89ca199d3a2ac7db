"""Ollama's API under `/api`, translated into the same requests as every other API.

The routes follow what Ollama's clients expect. An unknown model name is an error, so no other model
stands in. No route downloads, creates or deletes a model.
"""
