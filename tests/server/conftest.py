import httpx2
import openai
import pytest

from tests.support.processes import serving


@pytest.fixture(scope="package")
def server(real_model, tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    with serving(home, f"smol={real_model}", "--ctx", 2048, "--kv-tokens", 4096) as process:
        yield process


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def http(server):
    with httpx2.Client(base_url=server.url, timeout=120) as http:
        yield http
