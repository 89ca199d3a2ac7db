"""Work out from a GGUF header what llama.cpp keeps for one layer, for each token and sequence."""

from collections.abc import Collection

from makeway.models.header import Header

PER_SEQUENCE = ("deepseek4", "deepseek41")
"""These architectures give every sequence the room of a whole KV pool."""
_RECURRENT = ("ssm_", "shortconv", "time_mix")
_WITH_OTHER_STATES = (*PER_SEQUENCE, "inkling2", "minimax-01", "zaya1")
"""These architectures have recurrent layers that the tensors' names don't show."""
_KEYS = ("attn_k.weight", "attn_qkv.weight", "attn_kv_a_mqa.weight", "attn_kv.weight")
_INDEXER_KEYS = ("indexer.attn_k.weight", "indexer.k_proj.weight")
_INDEXER_ROWS = {"qwen4exp": 2, "glm5-next": 3, "minimax-m3": 2}
"""Some architectures keep a gate or a pooled key beside each key, or keep keys as 32-bit floats."""
_WINDOW_PERIODS = {
    **dict.fromkeys(["gemma2", "gpt-oss"], 2),
    **dict.fromkeys(["cohere2", "exaone4", "exaone-moe", "olmo2", "afmoe", "muse-glimmer"], 4),
    "gemma3n": 5,
    "gemma3": 6,
    "plamo3": 8,
}
"""The last layer of each period attends to all tokens, and the others to a sliding window.

Files of other architectures list the layers that have a window.
"""


def has_recurrent_layers(header: Header) -> bool:
    parts = (name.split(".", 2)[-1] for name in header.tensors if name.startswith("blk."))
    return header.architecture in _WITH_OTHER_STATES or any(
        part.startswith(_RECURRENT) for part in parts
    )


def cache_of(header: Header, index: int, tensors: Collection[str]) -> tuple[int, int, int]:
    """Return the bytes that one layer keeps, given the names of the layer's tensors.

    The three sizes are for a token in F16, for a sequence's recurrent state, and for the part of a
    token that is needed only within a sliding window.
    """
    layers = header.number("block_count") - header.number("nextn_predict_layers")
    is_recurrent = any(name.startswith(_RECURRENT) for name in tensors)
    key_names = _KEYS[:1] if is_recurrent else _KEYS
    has_keys = any(name in tensors for name in key_names)
    is_kda = "ssm_conv1d_k.weight" in tensors
    state = _state(header, is_kda=is_kda) if is_recurrent else 0
    if index >= layers:
        return 0, 0, 0
    shares_kv = index >= layers - header.number("attention.shared_kv_layers")
    slides = _slides(header, index)
    keeps_kv = has_keys and not (shares_kv or is_kda)
    kv_bytes = 2 * _width(header, index, slides=slides) if keeps_kv else 0
    if header.architecture in PER_SEQUENCE:
        return kv_bytes + _compressed(header, index, tensors), state, kv_bytes
    has_indexer = any(name in tensors for name in _INDEXER_KEYS)
    rows = _INDEXER_ROWS.get(header.architecture, 1) if has_indexer else 0
    indexer_bytes = 2 * rows * header.number("attention.indexer.key_length")
    return kv_bytes + indexer_bytes, state, kv_bytes if slides else 0


def _width(header: Header, index: int, *, slides: bool) -> int:
    """Return how many numbers the layer's keys and values have for one token."""
    heads = header.number("attention.head_count", index)
    usual = header.number("embedding_length") // max(1, heads)
    key, value = (
        (slides and header.number(f"attention.{half}_length_swa"))
        or header.number(f"attention.{half}_length")
        or usual
        for half in ("key", "value")
    )
    # Latent attention reads its values from the keys.
    keys_only = header.number("attention.key_length_mla") or header.architecture in PER_SEQUENCE
    kv_heads = header.number("attention.head_count_kv", index) or heads
    return kv_heads * (key if keys_only else key + value)


def _slides(header: Header, index: int) -> bool:
    pattern = header.metadata.get(f"{header.architecture}.attention.sliding_window_pattern")
    if not header.number("attention.sliding_window"):
        return False
    if isinstance(pattern, tuple):
        return index < len(pattern) and bool(pattern[index])
    if header.architecture not in _WINDOW_PERIODS:
        return False
    period = pattern or _WINDOW_PERIODS[header.architecture]
    return (index + 1) % period != 0


def _compressed(header: Header, index: int, tensors: Collection[str]) -> int:
    """Return the bytes that a layer's compressed keys take for each token."""
    if "attn_compressor_kv.weight" not in tensors:
        return 0
    width = header.number("attention.key_length")
    if any(name.startswith("indexer") for name in tensors):
        width += header.number("attention.indexer.key_length")
    return 2 * width // max(1, header.number("attention.compress_ratios", index))


def _state(header: Header, *, is_kda: bool) -> int:
    """Return the bytes of one sequence's state in a recurrent layer."""
    inner, size, groups, kernel = (
        header.number(f"ssm.{key}")
        for key in ("inner_size", "state_size", "group_count", "conv_kernel")
    )
    if is_kda:
        size = header.number("kda.head_dim")
        inner = size * header.number("attention.head_count")
        return 4 * inner * (size + 3 * (kernel - 1))
    rows = max(0, header.number("shortconv.l_cache") - 1) + header.number("wkv.head_size")
    state_space = inner * size + max(0, kernel - 1) * (inner + 2 * groups * size)
    return 4 * (state_space + rows * header.number("embedding_length"))
