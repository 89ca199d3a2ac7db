"""The HTTP server. It has a folder for each protocol, and each only translates."""
