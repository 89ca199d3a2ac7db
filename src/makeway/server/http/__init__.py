"""What the routes of all APIs share: access checks, reading a body, replies, errors and the log.

An API subclasses `Body` for what it reads and `Reply` for what it writes, and its routes call
`respond`. Every body is bounded in size, and no request keeps running after its client has left.
The text of an unexpected exception never reaches a client, and no prompt, answer or key reaches the
request log.

The modules pass these keys to each other in the ASGI scope: `id`, `caller`, `is_stranger`,
`body_size`, `reply` and `error`.
"""
