"""Test the installer of llama-cpp-python against stand-ins for its releases and its source."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from makeway.llama import kernels
from makeway.llama.kernels import KNOWN_VERSIONS

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[1] / "scripts" / "install_llama.py"
NAME = f"llama_cpp_python-{KNOWN_VERSIONS[0]}"
WORKS = "def llama_backend_init(): pass\n"
GGML = """
import types
libggml = types.SimpleNamespace(ggml_backend_dev_by_type=lambda number: number == {})
"""
CARD, INTEGRATED, NO_GPU = 1, 2, 0
BACKEND = f'''
import os, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    assert os.path.exists(config_settings["cmake.args"].partition("=")[2])
    print("[1/2] Building a\\n[2/2] Building b")
    return os.path.basename(shutil.copy("{NAME}-py3-none-any.whl", folder))
'''


def write_wheel(folder, code, tag="py3-none-any", device=NO_GPU):
    with zipfile.ZipFile(path := folder / f"{NAME}-{tag}.whl", "w") as wheel:
        wheel.writestr("llama_cpp/__init__.py", code)
        wheel.writestr("llama_cpp/_ggml.py", GGML.format(device))
        about = f"Metadata-Version: 2.1\nName: llama-cpp-python\nVersion: {KNOWN_VERSIONS[0]}\n"
        wheel.writestr(f"{NAME}.dist-info/METADATA", about)
        wheel.writestr(f"{NAME}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(
            f"{NAME}.dist-info/RECORD", "llama_cpp/__init__.py,,\nllama_cpp/_ggml.py,,\n"
        )
    return path


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin" / "python"


@pytest.fixture
def install(python, tmp_path):
    for name in ("source", "index", "site", "pci", "bin"):
        (tmp_path / name).mkdir()
    source = write_wheel(tmp_path / "source", f"{WORKS}ORIGIN = 'compiled'").parent
    (source / "backend.py").write_text(BACKEND)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (source / "pyproject.toml").write_text(system)
    with tarfile.open(tmp_path / "index" / f"{NAME}.tar.gz", "w:gz") as archive:
        archive.add(source, NAME)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    own = {"PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1", "PIP_FIND_LINKS": str(tmp_path / "index")}

    # The installer must not find the real machine's graphics card.
    own["PATH"] = str(tmp_path / "bin")

    def install(wheel, option="--prebuilt", others=None, **environment):
        """Run the installer, and return which build is then installed and what was printed.

        `wheel` describes the CPU's wheel, and `others` describes a wheel for each kind of GPU.
        """
        url = f"http://127.0.0.1:{site.server_port}"
        wheels = {"": wheel, "-metal": wheel} | {f"-{k}": v for k, v in (others or {}).items()}
        for ending, each in wheels.items():
            if each:
                (folder := tmp_path / "site" / f"wheel{ending}").mkdir(exist_ok=True)
                link = f"{url}/{folder.name}/{write_wheel(folder, *each).name}"
                release = json.dumps({"assets": [{"browser_download_url": link}]})
                (tmp_path / "site" / f"v{KNOWN_VERSIONS[0]}{ending}").write_text(release)
        run = partial(subprocess.check_output, text=True, env=os.environ | own | environment)
        said = run([python, SCRIPT, *option.split(), "--releases", url, "--pci", tmp_path / "pci"])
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


def gpu_wheel(name, device=CARD):
    return [f"{WORKS}ORIGIN = {name!r}", "py3-none-any", device]


def plug_in(folder, vendor, device_class="0x030000"):
    (device := folder / "pci" / f"0000:{vendor}").mkdir()
    (device / "vendor").write_text(f"0x{vendor}\n")
    (device / "class").write_text(f"{device_class}\n")


def add_program(folder, name, output=""):
    (program := folder / "bin" / name).write_text(f"#!/bin/sh\necho '{output}'\n")
    program.chmod(0o755)


@pytest.mark.parametrize(
    ("add_card", "maker"),
    [
        (partial(plug_in, vendor="10de", device_class="0x030200"), "NVIDIA"),
        (partial(plug_in, vendor="1002"), "AMD"),
        (partial(add_program, name="nvidia-smi"), "NVIDIA"),
        (partial(add_program, name="powershell", output="PCI-VEN_1002&DEV_744C"), "AMD"),
    ],
    ids=["NVIDIA on Linux", "AMD on Linux", "NVIDIA under WSL", "AMD on Windows"],
)
def test_a_card_gets_the_vulkan_wheel_also_after_the_cpus(install, tmp_path, add_card, maker):
    others = {"vulkan": gpu_wheel("vulkan")}
    plug_in(tmp_path, "8086")
    assert install([PREBUILT], others=others)[0] == "prebuilt"
    add_card(tmp_path)
    origin, said = install([PREBUILT], others=others)
    assert origin == "vulkan" and f"Your {maker} card will be used" in said
    assert install([PREBUILT], others=others) == install([PREBUILT], "") == ("vulkan", "")


def test_cuda_is_next_where_its_libraries_are(install, tmp_path):
    plug_in(tmp_path, "10de")
    shutil.copy(kernels._path(), tmp_path / "libcublas.so.13")
    others = {"vulkan": gpu_wheel("vulkan", NO_GPU), "cu130": gpu_wheel("cuda")}
    assert install([PREBUILT], others=others, LD_LIBRARY_PATH=str(tmp_path))[0] == "cuda"


@pytest.mark.parametrize(
    ("wheel", "why", "is_fetched_again"),
    [
        (None, "404", True),
        (["raise OSError('libvulkan.so.1 not found')"], "may lack a driver", False),
        (gpu_wheel("vulkan", NO_GPU), "sees no graphics card", False),
        (gpu_wheel("vulkan", INTEGRATED), "the GPU is integrated", False),
    ],
)
def test_a_card_that_is_not_used_is_named_at_every_start(
    install, tmp_path, wheel, why, is_fetched_again
):
    plug_in(tmp_path, "1002")
    for _ in range(2):
        origin, said = install([PREBUILT], others={"vulkan": wheel})
        assert origin == "prebuilt" and "Your AMD GPU is not used" in said and why in said
    assert ("Looking for" in said) == is_fetched_again


def test_a_named_wheel_is_taken_and_kept(install, tmp_path):
    plug_in(tmp_path, "1002")
    others = {"vulkan": gpu_wheel("vulkan", INTEGRATED)}
    assert install([PREBUILT], others=others, LLAMA_WHEEL="vulkan")[0] == "vulkan"
    assert install([PREBUILT], others=others, LLAMA_WHEEL="cpu")[0] == "prebuilt"
    with pytest.raises(subprocess.CalledProcessError):
        install([PREBUILT], LLAMA_WHEEL="cu999")
    assert install([PREBUILT], others=others) == ("prebuilt", "")


def test_a_wheel_that_fails_leaves_the_working_build_alone(install, tmp_path):
    assert install([PREBUILT], "")[0] == "compiled"
    plug_in(tmp_path, "1002")
    others = {"vulkan": gpu_wheel("vulkan", NO_GPU)}
    with pytest.raises(subprocess.CalledProcessError):
        install([PREBUILT], others=others, LLAMA_WHEEL="vulkan")
    assert install([PREBUILT], others=others)[0] == "compiled"
