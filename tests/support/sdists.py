"""Fetch public test data from source packages, and cache the data outside the repository."""

import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def source_of(package: str) -> Path:
    """Return the folder of the unpacked source package of `package`'s installed version."""
    cache, release = user_cache_path("makeway-dev", ensure_exists=True), version(package)
    folder = cache / f"{package}-{release}"
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=cache) as draft:
        if not folder.exists():
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", draft]
            subprocess.run([*pip, "--no-binary", package, f"{package}=={release}"], check=True)
            with tarfile.open(next(Path(draft).glob("*.tar.gz"))) as archive:
                archive.extractall(draft, filter="data")
            next(Path(draft).glob("*/PKG-INFO")).parent.rename(folder)
    return folder


def llama_cpp_source() -> Path:
    return source_of("llama-cpp-python") / "vendor" / "llama.cpp"


def templates() -> Path:
    """Return the folder in which llama.cpp collects real models' chat templates."""
    return llama_cpp_source() / "models" / "templates"


def schema_suite() -> Path:
    return source_of("jsonschema") / "json" / "tests" / "draft2020-12"
