"""Implement the Python API. Only the names that `makeway` itself exports are public.

`blocking` and `asynchronous` have the engines, which turn calls into requests for a back end.
`remote` gives the same engines a back end on a server. `tables` and `sql` run durable jobs on a
server, and `evaluation` and `comparing` check their answers without a model. An unknown keyword is
always an error. An engine's call that is interrupted or cancelled leaves no request running.
"""
