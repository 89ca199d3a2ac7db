"""The HTTP server, which translates several APIs into requests to a back end.

`run.py` starts the server, `app.py` lists its routes, and `catalog.py` finds the model that a
request names. Each API has a folder (`openai`, `anthropic`, `ollama`, `native`), and so has the web
page (`web`). What they share is in `http`.

A chat takes this path. `http/access.py` checks the caller, and `http/reading.py` validates the
body. The route then calls `respond` in `http/sending.py`. That finds the back end, builds the API's
`Reply`, submits the reply's requests, and sends their events to the client.

An API's folder only translates: scheduling and generation are the back end's work. All streams
share one event loop, so slow work belongs on a thread. No model name in a client's request makes
the server download a model, or open a file that the server doesn't offer.
"""
