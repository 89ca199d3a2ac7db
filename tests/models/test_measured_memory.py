"""Compare `makeway fit` with the peak memory of a server at work."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil
import pytest

from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from tests.support.processes import makeway, serving
from tests.support.shapes import write_mistral_shape

pytestmark = pytest.mark.memory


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
