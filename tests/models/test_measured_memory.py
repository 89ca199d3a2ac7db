"""Compare `makeway fit` with the peak memory of a server at work."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import numpy as np
import psutil
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter

from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from tests.support.processes import makeway, serving
from tests.support.tiny import BYTES

pytestmark = pytest.mark.memory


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


def peak(process):
    return 1024 * int(
        re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    )


@pytest.mark.parametrize("size", ["135M", "360M", "1.7B", "7B"])
def test_the_estimate_is_within_15_percent(size, home, tmp_path):
    if size == "7B":
        path = write_mistral_shape(tmp_path / "mistral.gguf")
    else:
        quant = "Q4_K_M" if size == "1.7B" else None
        path = resolve(ModelName(f"HuggingFaceTB/SmolLM2-{size}-Instruct", quant))
    estimate = json.loads(makeway("fit", path, "--json").stdout)["total"]
    with serving(home, path) as server, ThreadPoolExecutor(16) as clients:

        def ask(number):
            prompt = f"{number} " * (100 if number == 0 and size != "7B" else 3)
            body = {"prompt": prompt, "max_tokens": 3, "regex": "[a-z ]{40}"}
            return httpx2.post(f"{server.url}/generate", json=body, timeout=600).status_code

        assert set(clients.map(ask, range(16))) == {200}
        parent = psutil.Process(server.pid)
        measured = sum(map(peak, [parent, *parent.children()]))
    path.unlink()
    print(f"\n{size}: estimated {estimate / 1e6:.0f} MB, measured {measured / 1e6:.0f} MB")
    assert estimate == pytest.approx(measured, rel=0.15)
