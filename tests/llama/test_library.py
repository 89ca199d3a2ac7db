"""Test which copy of llama.cpp is loaded, and which parts of its code may run."""

import os
import shutil
import subprocess
import sys

import pytest

from makeway import machine
from makeway.llama import library
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.machine import gpus

LIST_LIBRARIES = """
import psutil, makeway.engine.local
print(*(each.path for each in psutil.Process().memory_maps()), sep="\\n")
"""


@pytest.mark.parametrize("is_moved", [False, True])
def test_each_library_is_loaded_once_from_the_chosen_folder(is_moved, tmp_path):
    folder, environment = gpus.llama_cpp_folder(), dict(os.environ)
    if is_moved:
        environment["LLAMA_CPP_LIB_PATH"] = str(folder := shutil.copytree(folder, tmp_path / "l"))
    listed = subprocess.check_output([sys.executable, "-c", LIST_LIBRARIES], env=environment)
    paths = [path for path in listed.decode().splitlines() if "/libggml" in path or "mtmd" in path]
    assert len({path.partition(".so")[0] for path in paths}) == len(paths) >= 4
    assert {os.path.dirname(path) for path in paths} == {os.path.realpath(folder)}


@pytest.mark.parametrize(
    ("features", "is_repaired", "repacks"),
    [("AVX2 = 1", False, True), ("AMX_INT8 = 1", False, False), ("AMX_INT8 = 1", True, True)],
)
def test_amx_code_runs_only_where_it_was_repaired(
    features, is_repaired, repacks, tiny_model, monkeypatch
):
    asked, load = [], api.llama_model_load_from_file
    symbols = {"makeway_amx_is_repaired": True} if is_repaired else {}
    library.start()
    monkeypatch.setattr(library, "cpu_features", lambda: f"CPU : {features} | REPACK = 1")
    monkeypatch.setattr(library, "ggml", type("Library", (), symbols))
    monkeypatch.setattr(
        api,
        "llama_model_load_from_file",
        lambda path, params: asked.append(params.use_extra_bufts) or load(path, params),
    )
    Model(tiny_model).close()
    assert asked == [repacks]


def test_a_gpu_library_that_does_not_load_is_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    (tmp_path / "libggml-cpu.so").touch()
    assert machine.probe_gpu() is None and not caplog.text
    (tmp_path / "libggml-cuda.so").touch()
    assert machine.probe_gpu() is None and "could not list the GPUs" in caplog.text
