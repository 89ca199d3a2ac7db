"""Tiny models with random weights: as GGUF files, and as Hugging Face folders."""

import json

import ml_dtypes
import numpy as np
from gguf import GGUFWriter
from gguf.vocab import bytes_to_unicode
from safetensors.numpy import save_file

WIDTH, HEADS, LAYERS, VOCABULARY, WINDOW = 64, 2, 6, 288, 24
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
BYTES = [bytes_to_unicode()[byte] for byte in range(256)]

_SQUARE = (WIDTH, WIDTH)


def _layers(architecture, width, experts):
    """The shapes of each layer's tensors."""
    square, vector = (width, width), (width,)
    common = dict.fromkeys(["attn_norm", "ffn_norm"], vector)
    for name in ("ffn_gate", "ffn_up", "ffn_down"):
        common |= {f"{name}_exps": (experts, *square)} if experts else {name: square}
    if experts:
        common["ffn_gate_inp"] = (experts, width)
    attention = common | dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], square)
    normed = attention | dict.fromkeys(["attn_q_norm", "attn_k_norm"], (width // HEADS,))
    if architecture == "gemma3":
        return [normed | dict.fromkeys(["post_attention_norm", "post_ffw_norm"], vector)] * LAYERS
    if architecture == "lfm2":
        convolution = {"conv": (width, 3), "in_proj": (3 * width, width), "out_proj": square}
        recurrent = common | {f"shortconv.{name}": shape for name, shape in convolution.items()}
        return [recurrent, normed] * (LAYERS // 2)
    return [attention] * LAYERS


def _weights(rng, shape):
    spread = 1 / np.sqrt(shape[-1])
    return rng.normal(len(shape) == 1, spread, shape).astype(np.float32)


def write_gguf(
    path,
    architecture="llama",
    *,
    controls=CONTROLS,
    added=(),
    metadata=None,
    split=0,
    width=WIDTH,
    experts=0,
    tied=False,
    seed=0,
):
    """`gemma3` has a sliding window, and `lfm2` is a hybrid with recurrent layers."""
    writer = GGUFWriter(path, architecture, split_max_tensors=split)
    writer.add_block_count(LAYERS)
    writer.add_context_length(1024)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    layers = _layers(architecture, width, experts)
    if architecture == "gemma3":
        writer.add_sliding_window(WINDOW)
    elif architecture == "lfm2":
        writer.add_shortconv_l_cache(3)
    if experts:  # All are used, so that no rounding can tip the choice.
        writer.add_expert_count(experts)
        writer.add_expert_used_count(experts)
    writer.add_head_count_kv([HEADS * ("attn_q" in layer) for layer in layers])

    tokens = [*BYTES, "ab", *controls, *added]
    padding = VOCABULARY - len(tokens)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens + [f"[PAD{index}]" for index in range(padding)])
    writer.add_token_types([1] * 257 + [3] * len(controls) + [4] * len(added) + [5] * padding)
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(257)
    for key, value in (metadata or {}).items():
        add = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}
        add.get(type(value), writer.add_float32)(key, value)

    final_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    tables = ["token_embd"] if tied else ["token_embd", "output"]
    shapes = dict.fromkeys(tables, (VOCABULARY, width)) | {final_norm: (width,)}
    for index, layer in enumerate(layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    rng = np.random.default_rng(seed)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", _weights(rng, shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_folder(folder, *, shards=1, config=None, tokenizer=None, generation=None):
    folder.mkdir(parents=True, exist_ok=True)
    shapes = {"model.embed_tokens": (VOCABULARY, WIDTH), "model.norm": (WIDTH,)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        shapes[f"model.layers.0.{name}"] = (WIDTH,)
    for name in ("mlp.gate", "mlp.up", "mlp.down", *(f"self_attn.{part}" for part in "qkvo")):
        shapes[f"model.layers.0.{name}_proj"] = _SQUARE
    rng = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": _weights(rng, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    places = {name: f"model-{index % shards}.safetensors" for index, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in places if places[name] == file}, folder / file)
    files = {
        "model.safetensors.index.json": {"weight_map": places},
        "generation_config.json": generation or {},
        "tokenizer_config.json": {"eos_token": "<|im_end|>"},
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "max_position_embeddings": 512,
            "num_attention_heads": HEADS,
            "num_hidden_layers": 1,
            "tie_word_embeddings": True,
            "vocab_size": VOCABULARY,
            **(config or {}),
        },
        "tokenizer.json": {
            "added_tokens": [
                {"id": index, "content": token, "special": True}
                for index, token in enumerate(CONTROLS, 257)
            ],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
            "model": {
                "type": "BPE",
                "vocab": {token: index for index, token in enumerate([*BYTES, "ab"])},
                "merges": [["a", "b"]],
            },
            **(tokenizer or {}),
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
