"""Install the pinned llama-cpp-python into this Python, quickly. It needs only pip.

With --prebuilt it first tries the wheel of its makers. CMAKE_ARGS asks for a build of your own.
"""

import argparse
import html
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import deque
from importlib import metadata
from pathlib import Path
from urllib.request import urlopen

PACKAGE = "llama-cpp-python"
RELEASES = "https://api.github.com/repos/abetlen/llama-cpp-python/releases/tags"
ROOT = Path(__file__).resolve().parents[1]
_RECORD = Path(sys.prefix, "llama-build.txt")
"""Which build this script made. One that somebody else installed has none, and is kept."""
_PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
_INSTALL = [*_PIP, "install", "-c", str(ROOT / "constraints.txt")]
_STEP = re.compile(r"\s*\[(\d+)/(\d+)\]")
# A wheel for a newer CPU or C library installs well, and fails only here.
_TRY_OUT = "import llama_cpp; llama_cpp.llama_backend_init()"


def pinned_version() -> str:
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return str(next(need for need in needs if need.startswith(f"{PACKAGE}=="))).partition("==")[2]


def install_prebuilt(version: str, releases: str) -> str | None:
    """Returns why it didn't work. No other package is ever taken from there."""
    tag = f"v{version}-metal" if sys.platform == "darwin" else f"v{version}"
    try:
        with urlopen(f"{releases}/{tag}", timeout=10) as reply:
            links = [asset["browser_download_url"] for asset in json.load(reply)["assets"]]
    except (OSError, ValueError, LookupError) as error:
        return f"its release can't be read ({error})"
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "links.html")
        page.write_text("".join(f'<a href="{html.escape(link)}">wheel</a>' for link in links))
        only_there = ["--no-index", "--no-deps", "--only-binary=:all:", "--find-links", str(page)]
        if _fails([*_INSTALL, *only_there, f"{PACKAGE}=={version}"]):
            return "none fits this system"
    needs = [*_INSTALL, f"{PACKAGE}=={version}"]
    if _fails(needs) or _fails([sys.executable, "-c", _TRY_OUT]):
        _uninstall()
        return "it doesn't run on this system"
    return None


def compile_from_source(version: str) -> None:
    print("Compiling llama.cpp. That takes about four minutes on two cores.", flush=True)
    trim = (
        f"cmake.args=-DCMAKE_PROJECT_llama.cpp_INCLUDE={(ROOT / 'scripts/llama.cmake').as_posix()}"
    )
    command = [*_INSTALL, "--verbose", "--config-settings", trim, f"{PACKAGE}=={version}"]
    if os.environ.get("CMAKE_ARGS"):  # pip's cache doesn't tell builds apart.
        command.append("--no-cache-dir")
    last_lines: deque[str] = deque(maxlen=60)
    begun, end = time.monotonic(), "\r" if sys.stdout.isatty() else "\n"
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as pip:
        for line in pip.stdout or ():
            last_lines.append(line)
            if step := _STEP.match(line):
                seconds = time.monotonic() - begun
                print(f"  {step[1]} of {step[2]} files, {seconds:.0f} s", end=end, flush=True)
    if pip.returncode:
        sys.exit(f"\n{''.join(last_lines)}\nllama.cpp could not be compiled. The cause is above.")
    print("\nCompiled llama.cpp.")


def _uninstall() -> None:
    subprocess.run([*_PIP, "uninstall", "--quiet", "--yes", PACKAGE], check=True)


def _fails(command: list[str]) -> bool:
    return bool(subprocess.run(command, capture_output=True).returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prebuilt", action="store_true")
    parser.add_argument("--releases", default=RELEASES, help="where the makers' releases are")
    options, version = parser.parse_args(), pinned_version()
    own = os.environ.get("CMAKE_ARGS", "")
    if version in (each.version for each in metadata.distributions(name=PACKAGE)):
        build = _RECORD.read_text() if _RECORD.exists() else "compiled "
        is_good = build.startswith("compiled") or (options.prebuilt and build == "prebuilt")
        if build == f"compiled {own}" if own else is_good:
            return
        _uninstall()
    _RECORD.write_text("unfinished")
    if options.prebuilt and not own:
        print(f"Looking for a prebuilt {PACKAGE} {version}.", flush=True)
        if not (why := install_prebuilt(version, options.releases)):
            _RECORD.write_text("prebuilt")
            return
        print(f"There is no prebuilt wheel to use: {why}.")
    compile_from_source(version)
    _RECORD.write_text(f"compiled {own}")


if __name__ == "__main__":
    main()
