"""Suggest the setting that a caller meant by a name that is misspelled, or is another tool's."""

from collections.abc import Collection
from difflib import get_close_matches

_OTHER_NAMES = {
    "ctx": "n_ctx num_ctx ctx_size context_length context_size max_model_len",
    "threads": "n_threads num_thread",
    "gpu_layers": "n_gpu_layers num_gpu ngl",
    "max_seqs": "n_parallel max_num_seqs",
    "kv_type": "type_k type_v kv_cache_dtype",
    "lora": "lora_path",
    "mmproj": "clip_model_path",
    "draft": "draft_model",
    "max_tokens": "num_predict n_predict max_new_tokens max_completion_tokens max_length",
    "repetition_penalty": "repeat_penalty",
    "temperature": "temp",
    "stop": "stop_sequences",
    "system": "system_prompt",
    "schema": "format response_format json_schema guided_json",
    "reasoning_effort": "think thinking enable_thinking",
}
_OURS = {other: ours for ours, others in _OTHER_NAMES.items() for other in others.split()}


def meant_by(name: str, known: Collection[str]) -> str | None:
    if _OURS.get(name) in known:
        return _OURS[name]
    return next(iter(get_close_matches(name[:100], list(known), n=1, cutoff=0.75)), None)
