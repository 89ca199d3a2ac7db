"""Build the C++ tests of `kernels/tests/`, and run them on every CPU, real or emulated."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from makeway.llama import kernels
from makeway.machine import usable_cores
from tests.support.sdists import llama_cpp_source

SOURCE = Path(__file__).parents[2] / "kernels"
CMAKE = Path(sys.executable).with_name("cmake")
MINGW = "x86_64-w64-mingw32"

slow = pytest.mark.slow
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def build(folder, *options, target="kernel_tests"):
    run(CMAKE, "-S", SOURCE, "-B", folder, "-DMAKEWAY_TESTS=ON", *options)
    run(CMAKE, "--build", folder, "--target", target, "--parallel", usable_cores())
    return folder / "tests" / "kernel_tests"


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return build(tmp_path_factory.mktemp("native"), target="all")


@slow
def test_every_instruction_set_of_this_cpu(native):
    assert run(native, 300).split() == kernels.instruction_sets() != []


@slow
@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize(("cpu", "chosen"), [("Haswell", ["avx2"]), ("Nehalem", [])])
def test_an_older_cpu_runs_only_what_it_has(native, cpu, chosen):
    assert run("qemu-x86_64", "-cpu", cpu, native, 6).split() == chosen


@slow
@on_x86
@needs("nm")
def test_no_code_of_one_instruction_set_can_be_linked_into_another(native):
    objects = list(native.parents[1].glob("CMakeFiles/a*.dir/src/isa/*.o"))
    assert len(objects) >= 3
    for path in objects:
        (symbol,) = run("nm", "--extern-only", "--defined-only", "--demangle", path).splitlines()
        assert symbol.endswith(f"makeway::{path.parents[2].stem}")


@slow
@on_x86
@pytest.mark.skipif(not Path("/usr/include/simde").exists(), reason="needs SIMDe")
def test_newer_x86_instruction_sets_in_emulation(tmp_path):
    tests = build(tmp_path, "-DMAKEWAY_EMULATE=ON", "-DCMAKE_CXX_FLAGS_RELEASE=-O1")
    assert run(tests, 90).split() == ["avx512-vnni", "avx512", "avx-vnni"]


@slow
@on_x86
@needs("qemu-aarch64", "aarch64-linux-gnu-g++")
def test_arm_in_emulation(tmp_path):
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    cross += ["-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++", "-DCMAKE_EXE_LINKER_FLAGS=-static"]
    tests = build(tmp_path, *cross)
    assert run("qemu-aarch64", "-cpu", "max", tests, 60).split() == ["neon"]
    assert run("qemu-aarch64", "-cpu", "cortex-a53", tests, 1).split() == []


@slow
@needs("clang++")
def test_clang_builds_them_as_it_does_on_a_mac(tmp_path):
    tests = build(tmp_path, "-DCMAKE_CXX_COMPILER=clang++", target="all")
    assert run(tests, 100).split() == kernels.instruction_sets()


@slow
@on_x86
@needs(f"{MINGW}-g++-posix", "wine")
def test_mingw_builds_them_for_windows(tmp_path, monkeypatch):
    cross = ["-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_SYSTEM_PROCESSOR=AMD64"]
    tests = build(tmp_path, *cross, f"-DCMAKE_CXX_COMPILER={MINGW}-g++-posix", target="all")
    code = run(f"{MINGW}-objdump", "--disassemble", "--private-headers", tmp_path / "kernels.so")
    assert "zmm" in code and not re.search(
        r"vmov(aps|apd|dqa).*%[yz]mm.*\(|vmov(aps|apd|dqa).*\(.*%[yz]mm", code
    )
    # Debian's MinGW is patched to avoid aligned moves, but other MinGW builds need this flag.
    assert "unaligned-vector-move" in (tmp_path / "CMakeFiles/avx2.dir/flags.make").read_text()
    assert not re.search(r"DLL Name: lib", code)
    monkeypatch.setenv("WINEPREFIX", str(tmp_path / "wine"))
    monkeypatch.setenv("WINEDEBUG", "-all")
    assert run("wine", tests.with_suffix(".exe"), 60).split() == kernels.instruction_sets()


@pytest.mark.sanitizers
@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_under_sanitizers(sanitizers, tmp_path):
    flags = f"-O1 -g1 -fsanitize={sanitizers} -fno-sanitize-recover=all"
    tests = build(tmp_path, f"-DCMAKE_CXX_FLAGS_RELEASE={flags}")
    assert run(tests, 100).split() == kernels.instruction_sets()


def test_the_declared_layouts_are_ggmls_own():
    ggml = llama_cpp_source() / "ggml"
    folders = [SOURCE / "src", ggml / "include", ggml / "src"]
    run(
        "c++", "-std=c++20", "-fsyntax-only", *(f"-I{f}" for f in folders), SOURCE / "tests/abi.cpp"
    )
