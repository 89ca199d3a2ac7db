"""Read and check what a job is given: its table, images, choices, examples and master list.

A table and its options are checked in full before any model loads, so that a mistake is reported
before the first row runs. Files become values here, so a stored job depends on no input file.
"""
