import shutil
from pathlib import Path

import pytest

from makeway.models.starter import STARTER
from tests.conftest import converted
from tests.support.processes import makeway, serving

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def server(tmp_path_factory, embedding_model):
    model, home = converted(STARTER, tmp_path_factory), tmp_path_factory.mktemp("home")
    with serving(home, model, f"mini={embedding_model}", "--ctx", 1024) as process:
        process.home = home
        yield process


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """Return a function that runs `makeway` on the starter model, in a copy of the examples."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        done = makeway(*arguments, MAKEWAY_HOME=str(server.home))
        assert done.returncode == status, done.stderr
        return done.stderr + done.stdout

    return command
