"""Count the labels that a job gave, compare them with true values, and report the figures.

A *truth* is a row's true value, from a column that the user names. `checker` passes each answer to
its field's `tally`, and `summary` formats the report. `runs` compares two runs with each other.
Nothing here calls a model. Rows that are known to be examples don't count towards an accuracy.
"""
