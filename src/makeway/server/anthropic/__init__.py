"""Anthropic's Messages API, translated into the same requests as OpenAI's chat completions.

It builds on the options and the `Transcript` of the `openai` package. Replies, streams and errors
all have Anthropic's shape.
"""
