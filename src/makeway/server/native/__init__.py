"""makeway's own routes, and the private ones behind its commands."""
