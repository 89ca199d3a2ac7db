"""OpenAI's API: chat, completions, responses, embeddings, files, batches and models.

A field that is known to change the answer is obeyed or refused, and never ignored. Other unknown
fields are accepted. A line of a batch file goes through the same translation as a request over
HTTP. Anthropic's and Ollama's routes build on the chat translation here.
"""
