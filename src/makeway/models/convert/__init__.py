"""Convert Hugging Face safetensors to GGUF, without torch."""

from makeway.models.convert.pipeline import check_convertible, convert

__all__ = ["check_convertible", "convert"]
