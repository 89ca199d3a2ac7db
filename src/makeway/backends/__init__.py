"""Implementations of the back-end protocol."""
