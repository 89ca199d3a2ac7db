from contextlib import ExitStack

import pytest

from tests.conftest import REAL_MODEL
from tests.support import network, vllm_stand_in
from tests.support.processes import serving

BACKENDS = [
    "local",
    "recorded-vllm",
    pytest.param("gpu", marks=pytest.mark.gpu),
    pytest.param("vllm", marks=pytest.mark.vllm),
    pytest.param("cluster", marks=pytest.mark.cluster),
]
CTX = 512
ON_VLLM = [REAL_MODEL, "--backend", "vllm", "--dtype", "float32"]


@pytest.fixture(scope="module", params=BACKENDS)
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backend")
    common, environment = ["--ctx", CTX, "--max-seqs", 4], {}
    with ExitStack() as stack:
        if request.param.endswith("vllm"):
            arguments = [*ON_VLLM, *common, "--", "--enforce-eager"]
            if request.param == "recorded-vllm":
                environment["MAKEWAY_VLLM"] = vllm_stand_in.install(folder)
        else:
            arguments = [f"{REAL_MODEL}={request.getfixturevalue('real_model')}", *common]
        if request.param == "gpu":
            arguments += ["--gpu-layers", -1]
        if request.param == "cluster":
            nodes = stack.enter_context(network.two_nodes())
            arguments += ["--replicas", 2, "--ray-address", nodes.address]
            environment = {k: v for k, v in nodes.environment.items() if k != "MAKEWAY_HOME"}
        process = stack.enter_context(serving(folder, *arguments, patience=900, **environment))
        process.kind = request.param
        yield process
