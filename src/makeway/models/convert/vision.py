"""Convert the image encoder of SmolVLM and Idefics3, a SigLIP, into a projector for libmtmd."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, quantize
from numpy.typing import NDArray

from makeway.errors import ModelError
from makeway.models.convert.checkpoint import Checkpoint

VISION_MODELS = ("Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration")
PREPROCESSOR_FILE = "preprocessor_config.json"
_PARTS = {
    "embeddings.patch_embedding": "v.patch_embd",
    "embeddings.position_embedding": "v.position_embd",
    "post_layernorm": "v.post_ln",
    "modality_projection.proj": "mm.model.fc",
}
_LAYER_PARTS = {
    "layer_norm1": "ln1",
    "layer_norm2": "ln2",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
    "self_attn.out_proj": "attn_out",
    **{f"self_attn.{each}_proj": f"attn_{each}" for each in "qkv"},
}
_NAME = re.compile(r"model\.(?:vision_model|connector)\.(?:encoder\.layers\.(\d+)\.)?(.+)\.(\w+)")
_USUAL = {"hidden_size": 1152, "intermediate_size": 3072, "num_attention_heads": 16}
_USUAL |= {"num_hidden_layers": 12, "image_size": 224, "patch_size": 32}
"""transformers leaves these default values out of a config.json."""
_BLOCK = 32


def has_vision(checkpoint: Checkpoint) -> bool:
    return (checkpoint.json("config.json").get("architectures") or [""])[0] in VISION_MODELS


def is_vision(tensor: str) -> bool:
    return bool(_NAME.fullmatch(tensor))


def write_projector(checkpoint: Checkpoint, target: Path, quant: str) -> None:
    """Write the image encoder to `target`.

    The encoder is small and sensitive, so it gets 8 bits unless the model has floats.
    """
    with closing(GGUFWriter(target, "clip")) as writer:
        layers = _write_settings(writer, checkpoint)
        count = 0
        for tensor in checkpoint.tensors():
            if not (found := _NAME.fullmatch(tensor.name)):
                continue
            layer, part, ending = found.groups()
            if not (name := (_LAYER_PARTS if layer else _PARTS).get(part)):
                raise checkpoint.unsupported(f"it has an unexpected tensor, {tensor.name}")
            name = f"v.blk.{layer}.{name}.{ending}" if layer else f"{name}.{ending}"
            count += 1
            _add(writer, name, tensor.read().astype(np.float32), is_exact="F" in quant)
        if count < 2 * layers * len(_LAYER_PARTS) + len(_PARTS):
            raise ModelError(
                f"The weights of the image encoder of {checkpoint.name} are incomplete."
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def _write_settings(writer: GGUFWriter, checkpoint: Checkpoint) -> int:
    """Write the encoder's settings, and return its number of layers."""
    config = checkpoint.json("config.json")
    images = checkpoint.json(PREPROCESSOR_FILE, required=True)
    vision: dict[str, Any] = _USUAL | config["vision_config"]
    writer.add_type("mmproj")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", "idefics3")
    for key, number in {
        "projection_dim": config["text_config"]["hidden_size"],
        "image_size": vision["image_size"],
        "patch_size": vision["patch_size"],
        "embedding_length": vision["hidden_size"],
        "feed_forward_length": vision["intermediate_size"],
        "block_count": vision["num_hidden_layers"],
        "attention.head_count": vision["num_attention_heads"],
        "projector.scale_factor": config.get("scale_factor", 2),
        "preproc_image_size": images["size"]["longest_edge"],
    }.items():
        writer.add_uint32(f"clip.vision.{key}", number)
    writer.add_float32(
        "clip.vision.attention.layer_norm_epsilon", vision.get("layer_norm_eps", 1e-6)
    )
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", list(map(float, images[key])))
    return int(vision["num_hidden_layers"])


def _add(writer: GGUFWriter, name: str, data: NDArray[np.float32], *, is_exact: bool) -> None:
    if data.ndim == 1 or "position_embd" in name:  # These are added, which needs F32.
        writer.add_tensor(name, data)
    elif is_exact or data.ndim > 2 or data.shape[-1] % _BLOCK:
        writer.add_tensor(name, data.astype(np.float16))
    else:
        kind = GGMLQuantizationType.Q8_0
        writer.add_tensor(name, quantize(data, kind), raw_dtype=kind)
