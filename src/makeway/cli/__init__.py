"""Implement the `makeway` command line. `main` lists the commands.

Results go to stdout and messages to stderr, and an expected error is one line without a traceback.
Commands that need a model reach it through a server. A command imports slow modules only when it
runs, so that `--help` is instant. The docstring of a command's function is its help text.
"""
