"""The web page: its files, its routes, and the jobs that it starts."""
