"""Check a request, and build the tokens and the sequence that the engine runs for it.

`builder` is the entry point for generation, and `embedding` and `reranking` are for encoders. This
work runs on the caller's thread, never in the engine's loop, so a long prompt holds up no step. In
a conversation, only the chat template makes control tokens: the text of a message never does.
"""
