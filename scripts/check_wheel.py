"""Fail unless a built wheel has kernels that load: `python scripts/check_wheel.py WHEEL`."""

import subprocess
import sys
import tempfile
import zipfile

# In a process of its own, since Windows can't delete a library that is loaded.
_LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).makeway_isa_name(0)"

with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(sys.argv[1]) as wheel:
    wheel.extractall(folder)
    subprocess.run([sys.executable, "-c", _LOAD, f"{folder}/makeway.libs/kernels.so"], check=True)
