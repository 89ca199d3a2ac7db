"""Run bulk jobs over tables and batch files, so that no finished row is ever lost.

The command, the Python library or the web page fills in a job's `options`. `inputs` checks the
table, and `submit` puts the job and all its rows in the `store`. The `runner` has the job's task
(see `tasks`) turn each row into requests for the batch lane, and commits each result. `output` and
`export` join the results with the rows, `checks` compares them with true values, and `review`
stores a user's corrections.

A stored job needs none of its input files. Output files and checks are made from the store alone.
An *open* row is a row without a stored result, and a job that is resumed runs only its open rows
and its failed rows.
"""
