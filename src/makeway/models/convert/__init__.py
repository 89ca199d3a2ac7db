"""Convert Hugging Face safetensors to GGUF, without torch.

A model or tokenizer that llama.cpp is not known to reproduce is refused. Most refusals need only
the JSON files, so they come before any weights are downloaded.
"""

from makeway.models.convert.pipeline import check_convertible, convert

__all__ = ["check_convertible", "convert"]
