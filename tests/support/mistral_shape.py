"""A model with the shape of Mistral 7B, for measuring memory and speed."""

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter

from tests.support.tiny import BYTES


def write_mistral_shape(path):
    """Random blocks in the types that Q4_K_M gives each tensor, with small scales."""
    layers, width, inner, kv_width, vocabulary = 32, 4096, 14336, 1024, 32768
    writer, rng = GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_block_count(layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(32)
    writer.add_head_count_kv(8)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*BYTES, "ab", "<|im_end|>", *(f"w{n}" for n in range(vocabulary - 258))])
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(257)

    def add(name, rows, columns, kind="Q4_K"):
        kind = GGMLQuantizationType[kind]
        block, size = GGML_QUANT_SIZES[kind]
        blocks = rng.integers(256, size=(columns // block, size), dtype=np.uint8)
        scales = blocks.view(np.float16)
        scales[:, :2] = scales[:, -1:] = 1e-4
        writer.add_tensor(f"{name}.weight", np.tile(blocks.ravel(), (rows, 1)), raw_dtype=kind)

    add("token_embd", vocabulary, width)
    add("output", vocabulary, width, "Q6_K")
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for n in range(layers):
        finer = "Q6_K" if n < 4 or n >= 28 or n % 3 == 0 else "Q4_K"
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{n}.{name}.weight", np.ones(width, np.float32))
        rows = {"attn_q": width, "attn_k": kv_width, "attn_output": width}
        for name, count in (rows | {"ffn_gate": inner, "ffn_up": inner}).items():
            add(f"blk.{n}.{name}", count, width)
        add(f"blk.{n}.attn_v", kv_width, width, finer)
        add(f"blk.{n}.ffn_down", width, inner, finer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
