"""Write models that have real models' shapes and random weights, to measure memory and speed."""

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter

from tests.support.tiny import BYTES


class _Writer(GGUFWriter):
    """This writer makes random blocks with small scales, in the type Q4_K_M gives each tensor."""

    def __init__(self, path, architecture, layers, width, inner, vocabulary):
        super().__init__(path, architecture)
        self.file, self.rng = path, np.random.default_rng(0)
        self.layers, self.width, self.inner = layers, width, inner
        self.add_block_count(layers)
        self.add_context_length(32768)
        self.add_embedding_length(width)
        self.add_feed_forward_length(inner)
        self.add_layer_norm_rms_eps(1e-5)
        self.add_tokenizer_model("gpt2")
        self.add_tokenizer_pre("gpt-2")
        words = (f"w{n}" for n in range(vocabulary - 258))
        self.add_token_list([*BYTES, "ab", "<|im_end|>", *words])
        self.add_token_merges(["a b"])
        self.add_eos_token_id(257)
        self.norm("output_norm")

    def heads(self, count, kv_count, width):
        self.add_head_count(count)
        self.add_head_count_kv(kv_count)
        self.add_key_length(width)
        self.add_value_length(width)

    def matrix(self, name, rows, columns, kind="Q4_K"):
        kind = GGMLQuantizationType[kind]
        block, size = GGML_QUANT_SIZES[kind]
        blocks = self.rng.integers(256, size=(rows * columns // block, size), dtype=np.uint8)
        scales = blocks.view(np.float16)
        if kind.name == "Q6_K":
            scales[:, -1] = 2e-5
        else:  # The second scale multiplies the offsets, which centre the weights on 0.
            scales[:, :2] = 1e-4, 1e-4 * (7.5 if kind.name == "Q4_K" else 15.5)
        self.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    def norm(self, name, width=None):
        self.add_tensor(f"{name}.weight", np.ones(width or self.width, np.float32))

    def finer(self, layer):
        eighth = self.layers // 8
        is_finer = not eighth <= layer < 7 * self.layers // 8 or (layer - eighth) % 3 == 2
        return "Q6_K" if is_finer else "Q4_K"

    def attention(self, layer, queries, kv_width, outputs):
        self.matrix(f"blk.{layer}.attn_q", queries, self.width)
        self.matrix(f"blk.{layer}.attn_k", kv_width, self.width)
        self.matrix(f"blk.{layer}.attn_v", kv_width, self.width, self.finer(layer))
        self.matrix(f"blk.{layer}.attn_output", self.width, outputs)

    def feed_forward(self, layer, norms):
        self.matrix(f"blk.{layer}.ffn_gate", self.inner, self.width)
        self.matrix(f"blk.{layer}.ffn_up", self.inner, self.width)
        self.matrix(f"blk.{layer}.ffn_down", self.width, self.inner, self.finer(layer))
        for name in norms:
            self.norm(f"blk.{layer}.{name}")

    def head_norms(self, layer, width):
        self.norm(f"blk.{layer}.attn_q_norm", width)
        self.norm(f"blk.{layer}.attn_k_norm", width)

    def finish(self):
        self.write_header_to_file()
        self.write_kv_data_to_file()
        self.write_tensors_to_file()
        self.close()
        return self.file


def write_mistral_shape(path):
    """Write a model shaped like Mistral 7B, which has plain attention in every layer."""
    writer = _Writer(path, "llama", layers=32, width=4096, inner=14336, vocabulary=32768)
    writer.heads(32, 8, 128)
    writer.matrix("token_embd", 32768, 4096)
    writer.matrix("output", 32768, 4096, "Q6_K")
    for layer in range(32):
        writer.attention(layer, 4096, 1024, 4096)
        writer.feed_forward(layer, ["attn_norm", "ffn_norm"])
    return writer.finish()


def write_gemma_shape(path):
    """Write a model shaped like Gemma 3 4B, which has a sliding window in five layers of six."""
    writer = _Writer(path, "gemma3", layers=34, width=2560, inner=10240, vocabulary=262144)
    writer.heads(8, 4, 256)
    writer.add_sliding_window(1024)
    writer.matrix("token_embd", 262144, 2560, "Q6_K")
    for layer in range(34):
        writer.attention(layer, 2048, 1024, 2048)
        writer.head_norms(layer, 256)
        writer.feed_forward(
            layer, ["attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm"]
        )
    return writer.finish()


def write_qwen_shape(path):
    """Write a model shaped like Qwen3.5-4B, with the gated delta rule in three layers of four."""
    writer = _Writer(path, "qwen35", layers=32, width=2560, inner=9216, vocabulary=248320)
    writer.heads(16, 4, 256)
    writer.add_rope_dimension_count(64)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    settings = {"conv_kernel": 4, "inner_size": 4096, "state_size": 128}
    for key, value in (settings | {"time_step_rank": 32, "group_count": 16}).items():
        writer.add_uint32(f"qwen35.ssm.{key}", value)
    writer.matrix("token_embd", 248320, 2560, "Q6_K")
    for layer in range(32):
        if layer % 4 == 3:
            writer.attention(layer, 2 * 4096, 1024, 4096)
            writer.head_norms(layer, 256)
        else:
            _add_delta_rule(writer, f"blk.{layer}")
        writer.feed_forward(layer, ["attn_norm", "post_attention_norm"])
    return writer.finish()


def _add_delta_rule(writer, layer):
    writer.matrix(f"{layer}.attn_qkv", 8192, 2560, "Q5_K")
    for name, rows in {"attn_gate": 4096, "ssm_alpha": 32, "ssm_beta": 32}.items():
        writer.matrix(f"{layer}.{name}", rows, 2560)
    writer.matrix(f"{layer}.ssm_out", 2560, 4096, "Q5_K")
    writer.norm(f"{layer}.ssm_norm", 128)
    taps = writer.rng.standard_normal((8192, 4), np.float32) / 2
    writer.add_tensor(f"{layer}.ssm_conv1d.weight", taps)
    writer.add_tensor(f"{layer}.ssm_dt.bias", np.zeros(32, np.float32))
    writer.add_tensor(f"{layer}.ssm_a", np.full(32, -0.1, np.float32))


SHAPES = {
    "mistral-7b-shape": write_mistral_shape,
    "gemma3-4b-shape": write_gemma_shape,
    "qwen3.5-4b-shape": write_qwen_shape,
}
