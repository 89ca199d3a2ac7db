"""Reach a running server, and start the shared one if there is none."""
