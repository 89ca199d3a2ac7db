"""A model that vLLM runs, reached through vLLM's own HTTP server."""
