"""`make serve`'s installer, against a stand-in for the makers' releases and their source."""

import json
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from makeway.llama.kernels import KNOWN_VERSIONS

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[1] / "scripts" / "install_llama.py"
NAME = f"llama_cpp_python-{KNOWN_VERSIONS[0]}"
WORKS = "def llama_backend_init(): pass\n"
BACKEND = f'''
import os, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    assert os.path.exists(config_settings["cmake.args"].partition("=")[2])
    print("[1/2] Building a\\n[2/2] Building b")
    return os.path.basename(shutil.copy("{NAME}-py3-none-any.whl", folder))
'''


def write_wheel(folder, code, tag="py3-none-any"):
    with zipfile.ZipFile(path := folder / f"{NAME}-{tag}.whl", "w") as wheel:
        wheel.writestr("llama_cpp.py", code)
        about = f"Metadata-Version: 2.1\nName: llama-cpp-python\nVersion: {KNOWN_VERSIONS[0]}\n"
        wheel.writestr(f"{NAME}.dist-info/METADATA", about)
        wheel.writestr(f"{NAME}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{NAME}.dist-info/RECORD", "llama_cpp.py,,\n")
    return path


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin" / "python"


@pytest.fixture
def install(python, tmp_path):
    for name in ("source", "index", "site"):
        (tmp_path / name).mkdir()
    source = write_wheel(tmp_path / "source", f"{WORKS}ORIGIN = 'compiled'").parent
    (source / "backend.py").write_text(BACKEND)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (source / "pyproject.toml").write_text(system)
    with tarfile.open(tmp_path / "index" / f"{NAME}.tar.gz", "w:gz") as archive:
        archive.add(source, NAME)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    own = {"PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1", "PIP_FIND_LINKS": str(tmp_path / "index")}

    def install(wheel, option="--prebuilt", **environment):
        url = f"http://127.0.0.1:{site.server_port}"
        if wheel:
            link = f"{url}/{write_wheel(tmp_path / 'site', *wheel).name}"
            release = json.dumps({"assets": [{"browser_download_url": link}]})
            for ending in ("", "-metal"):
                (tmp_path / "site" / f"v{KNOWN_VERSIONS[0]}{ending}").write_text(release)
        run = partial(subprocess.check_output, text=True, env=os.environ | own | environment)
        said = run([python, SCRIPT, *option.split(), "--releases", url])
        origin = run([python, "-B", "-c", "import llama_cpp; print(llama_cpp.ORIGIN)"])
        return origin.strip(), said

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield install
        site.shutdown()
    subprocess.run([python, "-m", "pip", "uninstall", "--yes", "llama-cpp-python"], check=True)


PREBUILT = f"{WORKS}ORIGIN = 'prebuilt'"


def test_the_makers_wheel_is_used_until_another_build_is_asked_for(install):
    assert install([PREBUILT])[0] == "prebuilt"
    assert install([PREBUILT]) == ("prebuilt", "")
    assert install([PREBUILT], "")[0] == "compiled"
    assert "Compiling" in install([PREBUILT], CMAKE_ARGS="-DGGML_CUDA=on")[1]
    assert (
        install([PREBUILT], CMAKE_ARGS="-DGGML_CUDA=on") == install([PREBUILT]) == ("compiled", "")
    )


@pytest.mark.parametrize(
    ("wheel", "why"),
    [
        (None, "404"),
        ([PREBUILT, "py3-none-some_other_system"], "none fits this system"),
        (["raise OSError('GLIBC_9 not found')"], "doesn't run on this system"),
    ],
)
def test_without_a_wheel_that_works_it_compiles_and_shows_progress(install, wheel, why):
    origin, said = install(wheel)
    assert (origin, why in said, "1 of 2 files" in said) == ("compiled", True, True)
