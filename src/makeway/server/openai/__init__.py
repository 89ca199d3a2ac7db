"""OpenAI's API: chat, completions, responses, embeddings, files, batches and models."""
