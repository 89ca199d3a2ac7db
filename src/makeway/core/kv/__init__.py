"""The KV cache: which cells each sequence holds or shares, and what is parked in host memory."""
