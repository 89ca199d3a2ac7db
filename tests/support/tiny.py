"""Write tiny models with random weights, as GGUF files and as Hugging Face folders."""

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
    """Return the shapes of each layer's tensors."""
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
    if architecture == "qwen2vl":
        return [attention | {f"attn_{part}.bias": vector for part in "qkv"}] * LAYERS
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
    used_experts=None,
    tied=False,
    seed=0,
    changes=None,
    pre_tokenizer="gpt-2",
    sections=(4, 6, 6, 0),
):
    """Write a tiny model, and return its path.

    `gemma3` has a sliding window, and `lfm2` is a hybrid with recurrent layers. By default all
    experts are used, so that different kernels' rounding can't change which experts are chosen.
    """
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
    elif architecture == "qwen2vl":
        writer.add_rope_dimension_sections(sections)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(used_experts or experts)
    writer.add_head_count_kv([HEADS * ("attn_q" in layer) for layer in layers])

    tokens = [*BYTES, "ab", *controls, *added]
    padding = VOCABULARY - len(tokens)
    writer.add_tokenizer_model("gpt2")
    if pre_tokenizer:
        writer.add_tokenizer_pre(pre_tokenizer)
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
        weights = _weights(rng, shape) + (changes or {}).get(name, 0) - name.endswith(".bias")
        writer.add_tensor(name if name.endswith(".bias") else f"{name}.weight", weights)
    return _finished(writer, path)


def _finished(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_adapter(path, seed, architecture="llama", shapes=None, rank=4, alpha=6.0):
    """Write a LoRA adapter, and return what merging the adapter would add to each tensor."""
    rng, changes = np.random.default_rng(seed), {}
    writer = GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", alpha)
    own = {f"blk.{n}.{part}": _SQUARE for n in range(LAYERS) for part in ("attn_v", "ffn_up")}
    for name, (rows, columns) in (shapes or own).items():
        a, b = _weights(rng, (rank, columns)), _weights(rng, (rows, rank)) / 2
        writer.add_tensor(f"{name}.weight.lora_a", a)
        writer.add_tensor(f"{name}.weight.lora_b", b)
        changes[name] = alpha / rank * b @ a
    _finished(writer, path)
    return changes


def _projection(kind, width, output, patch, side):
    """Return the tensor shapes that depend on a projector's kind, in two dicts.

    The first dict has single tensors. The second has layers that have both a weight and a bias.
    """
    positions = {"v.position_embd.weight": ((side // patch) ** 2, width)}
    merged = 4 * width
    if kind == "gemma3":
        own = {"mm.input_projection.weight": (width, output), "mm.soft_emb_norm.weight": (width,)}
        return positions | own, {}
    if kind == "hunyuanvl":
        own = dict.fromkeys(["mm.pre_norm.weight", "v.image_newline"], (width,))
        own |= dict.fromkeys(["mm.post_norm.weight", "mm.image_begin", "mm.image_end"], (output,))
        convolutions = {"mm.0": (width, width, 2, 2), "mm.2": (width, width, 1, 1)}
        return positions | own, convolutions | {"mm.model.fc": (output, width)}
    if kind == "deepseek4v":
        marks = ["v.image_newline", *(f"v.token_embd.img_{n}" for n in ("start", "end", "pad"))]
        return dict.fromkeys(marks, (output,)), {"mm.1": (width, merged), "mm.2": (output, width)}
    if kind == "minicpmv4_6":
        merger = {"mm.input_norm": (merged,), "mm.up": (width, merged), "mm.down": (output, width)}
        return {"v.position_embd.weight": (70 * 70, width)}, merger
    if kind == "resampler":  # makeway can find a projector of this kind, but can't load it.
        return {"resampler.proj.weight": (output, output)}, {}
    own = {"v.patch_embd.weight.1": (width, 3, patch, patch)}
    return own, {"mm.0": (merged, merged), "mm.2": (output, merged)}


def write_projector(path, kind, width=32, output=WIDTH):
    """Write a tiny projector of this kind, and return its path.

    With `gemma3`, an image's tokens attend both ways. With `qwen2vl_merger`, they are positioned
    differently from text. `hunyuanvl` and `minicpmv4_6` number their images, and `deepseek4v`
    aligns its images.
    """
    patch, side = 4, 32
    writer = GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", kind)
    numbers = {"projection_dim": output, "image_size": side, "patch_size": patch, "block_count": 2}
    numbers |= {"embedding_length": width, "feed_forward_length": 2 * width}
    if kind in ("hunyuanvl", "deepseek4v"):
        numbers["image_min_pixels"] = side**2
    if kind == "resampler":
        numbers["projection_dim"] = 0
    for key, value in (numbers | {"attention.head_count": 2, "projector.scale_factor": 2}).items():
        writer.add_uint32(f"clip.vision.{key}", value)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    writer.add_array("clip.vision.image_mean", [0.5] * 3)
    writer.add_array("clip.vision.image_std", [0.5] * 3)
    layer = {f"attn_{part}": (width, width) for part in ("q", "k", "v", "out")}
    layer |= {"ln1": (width,), "ln2": (width,)}
    layer |= {"ffn_up": (2 * width, width), "ffn_down": (width, 2 * width)}
    biased = {f"v.blk.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    lone, projection = _projection(kind, width, output, patch, side)
    shapes = {"v.patch_embd.weight": (width, 3, patch, patch)} | lone
    biased |= projection
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(1)
    for name, shape in shapes.items():
        weights = _weights(rng, shape) * (not name.endswith(".bias"))
        writer.add_tensor(
            name,
            weights.astype(np.float16 if len(shape) == 4 or "ffn_up.w" in name else np.float32),
        )
    return _finished(writer, path)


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
