import pytest

from tests.support.processes import serving


@pytest.fixture(scope="package")
def server(real_model, embedding_model, tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    models = [f"smol={real_model}", f"mini={embedding_model}"]
    with serving(home, *models, "--ctx", 2048, "--kv-tokens", 4096) as process:
        process.log = home / "serve.log"
        yield process
