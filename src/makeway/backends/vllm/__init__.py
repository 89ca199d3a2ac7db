"""Run a model on vLLM, through vLLM's HTTP server.

makeway starts a vLLM or attaches to a running one, and never imports it. `bodies` translates
requests, and `replies` translates the answers into the events of the local engine. vLLM never
displaces running work, so `admission` holds batch requests back to leave room for chats.
"""
