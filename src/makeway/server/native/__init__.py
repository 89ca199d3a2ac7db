"""The routes that belong to none of OpenAI's, Anthropic's and Ollama's APIs.

Some are makeway's own, such as `/generate` and `/health`. Others follow llama-server and vLLM, such
as `/infill` and `/tokenize`. The routes under `/internal` serve makeway's commands. They are
private: they stay out of the OpenAPI schema, and may change with any release.
"""
