import os
import signal

import httpx2
import openai
import pytest

from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from tests.support import forked
from tests.support.tiny import write_gguf

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERTS_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
REASONING_MODEL = "HuggingFaceTB/SmolLM3-3B"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

ALLOWED_SKIPS = {
    "needs an x86-64 CPU": "An ARM machine runs its own kernels natively, and can't build x86's.",
    "needs a second user": "Only root can start a process as another user.",
}


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unlisted skip")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_unlisted((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_unlisted((yield), collector.config)


def _failed_if_unlisted(report, config):
    """Fail a skip that `ALLOWED_SKIPS` doesn't list, if `--strict-skips` is given.

    A test that skips for want of a tool or of data would let CI pass without having run it.
    """
    if report.skipped and config.getoption("strict_skips") and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in ALLOWED_SKIPS:
            report.outcome, report.longrepr = "failed", f"Not in ALLOWED_SKIPS: {reason}"
    return report


def pytest_configure(config):
    # Tests without the `gpu` mark expect a CPU, so they must not see the machine's GPU.
    if config.getoption("markexpr") != "gpu":
        os.environ.update(
            GGML_VK_VISIBLE_DEVICES=" ", CUDA_VISIBLE_DEVICES="-1", GGML_METAL_DEVICES="0"
        )
    # After a shell's `&`, Ctrl-C is ignored, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in list(os.environ):
        if name.startswith("MAKEWAY_") and name != "MAKEWAY_VLLM":
            del os.environ[name]
    # numpy's threads would fight over the one core that a pytest worker may have.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        # Each pytest worker gets separate cores. On llama.cpp's kernels, models that shared cores
        # would slow each other many times over.
        cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % count :: count])


def pytest_xdist_auto_num_workers():
    return 2 if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1 else 0


@pytest.fixture(scope="session", autouse=True)
def usual_environment():
    forked.note_usual_environment()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MAKEWAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def converted(name, tmp_path_factory):
    """Return the path of a hub model, converted to GGUF.

    Each test run converts a model once, for all of pytest's workers, and so tests the converter.
    """
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAKEWAY_HOME", str(shared / "converted"))
        return resolve(ModelName(name))


@pytest.fixture(scope="session")
def real_model(tmp_path_factory):
    return converted(REAL_MODEL, tmp_path_factory)


@pytest.fixture(scope="session")
def embedding_model(tmp_path_factory):
    return converted(EMBEDDING_MODEL, tmp_path_factory)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def http(server):
    with httpx2.Client(base_url=server.url, timeout=120, trust_env=False) as http:
        yield http
