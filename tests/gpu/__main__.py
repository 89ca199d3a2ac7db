"""Find a GPU, and run the tests that need it. On a real GPU, also compare with llama-server.

The first choice is a GPU that the installed llama.cpp sees, the second is a GPU that Vulkan sees,
and the last is Mesa's software device. The arguments are passed to pytest.
"""

import os
import platform
import subprocess
import sys

from makeway.machine import find_gpu, readable_size
from tests.support import vulkan

_WORKLOADS = ["one-chat", "long-prompt", "16-chats", "chat-beside-batch", "json-labels"]
_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M"


def _gpu_with(**environment):
    os.environ.update(environment)
    find_gpu.cache_clear()
    return find_gpu()


def main():
    real = find_gpu() or _gpu_with(LLAMA_CPP_LIB_PATH=str(vulkan.libraries()))
    if not (gpu := real or _gpu_with(**vulkan.software_device())):
        sys.exit("Vulkan found no device. Install a driver for your card, or Mesa's lavapipe.")
    print(f"GPU: {gpu.name}, {readable_size(gpu.total)}, on {platform.platform()}", flush=True)
    status = subprocess.call([sys.executable, "-m", "pytest", "-m", "gpu", *sys.argv[1:]])
    if status or not real:  # The software device's speed says nothing about a GPU's.
        sys.exit(status)
    workloads = [f"--workload={name}" for name in _WORKLOADS]
    sys.exit(subprocess.call([sys.executable, "-m", "benchmarks", "--model", _MODEL, *workloads]))


if __name__ == "__main__":
    main()
