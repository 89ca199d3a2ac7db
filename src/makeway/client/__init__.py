"""Call a makeway server from the command line and the Python API.

`shared_server` finds the server that all commands share, and starts it if none is running. `http`
makes the calls, and turns refusals and lost connections into makeway's errors. On top of these,
`backend` and `wire` present a served model as a `Backend`, and `jobs` runs a table as a job. The
client keeps no state that matters: a job's finished rows are in the server's store.
"""
