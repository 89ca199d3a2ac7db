"""Make tiny random models of llama.cpp's architectures, with the generator in llama.cpp's tests."""

import os
import subprocess
from pathlib import Path

import llama_cpp
from filelock import FileLock

from tests.support import sdists

KINDS = {
    # Each of llama.cpp's memory classes maps to an architecture that uses the class.
    "kv_cache": "llama-moe",
    "kv_cache, latent": "deepseek2-moe",
    "kv_cache_iswa": "gemma4-dense",
    "kv_cache_msa": "minimax-m3-moe",
    "kv_cache_dsa": "deepseek32-moe",
    "kv_cache_dsa_iswa": "dots3note-moe",
    "kv_cache_dsv4": "deepseek4-moe",
    "memory_recurrent": "mamba2-dense",
    "memory_hybrid": "qwen35-dense",
    "memory_hybrid_iswa": "lfm3-dense",
    "memory_hybrid_idx": "qwen4exp-moe",
}
OTHERS = [
    *("gpt-oss-moe", "glm-dsa-moe", "hy_v4-moe", "mistral-large4-moe", "deepseek41-moe"),
    *("kimi-k31-moe", "glm5-next-moe", "mamba-dense", "jamba-dense", "falcon-h1-dense"),
    *("plamo2-dense", "granitehybrid-dense", "lfm2moe-moe", "zaya1-moe", "nemotron_h-dense"),
    *("nemotron_h_moe-dense", "metis16-moe", "qwen3next-moe", "kimi-linear-moe", "kimi-k3-moe"),
    *("bailingmoe3-moe", "qwen35moe-moe", "clover_moe-moe", "minimax-01-moe", "inkling2-moe"),
]
"""These are the other architectures that `llama/memory.py` names and the generator can make."""
VOCABULARY = 128


def _generator():
    source, libraries = sdists.llama_cpp_source(), Path(llama_cpp.__file__).with_name("lib")
    program = source / "test-llama-archs"
    with FileLock(f"{program}.lock"):
        if not program.exists():
            files = ["tests/test-llama-archs", "common/common", "common/log", "common/json"]
            command = ["c++", "-std=c++17", "-w", "-pthread", *(f"{name}.cpp" for name in files)]
            command += [f"-I{name}" for name in ("common", "include", "ggml/include", "vendor")]
            command += ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
            command += [f"-L{libraries}", "-lllama", "-lggml", "-lggml-base", "-lggml-cpu"]
            subprocess.run([*command, "-o", program], cwd=source, check=True)
    return program, os.environ | {"LD_LIBRARY_PATH": str(libraries)}


def generate_all(folder):
    program, environment = _generator()
    options = ["--seed", "1", "--out", folder]
    subprocess.run([program, *options], env=environment, check=True, capture_output=True)
    return sorted(folder.glob("*.gguf"))


def generated(name, folder):
    program, environment = _generator()
    options = ["--seed", "1", "--arch", f"^{name.rpartition('-')[0]}$", "--out", folder]
    subprocess.run([program, *options], env=environment, check=True, capture_output=True)
    return folder / f"{name}.gguf"
