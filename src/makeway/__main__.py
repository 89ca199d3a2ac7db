"""Run the command line as `python -m makeway`."""

from makeway.cli.main import main

main()
