"""Find the machine's graphics cards, and the kinds of llama-cpp-python wheel that may use them."""

import ctypes
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
_MAKERS = {"10de": "NVIDIA", "1002": "AMD"}
_DISPLAY_CLASS = "0x03"
_CUDA_WHEELS = {13: "cu130", 12: "cu124", 11: "cu118"}
"""This maps a major version of cuBLAS to the kind of wheel that needs that version.

A CUDA wheel doesn't include cuBLAS, so the machine must already have the library.
"""
_LIST_ON_WINDOWS = "(Get-CimInstance Win32_VideoController).PNPDeviceID"


def makers(pci_devices: Path) -> list[str]:
    """Name the makers of this machine's graphics cards. Under WSL, only nvidia-smi shows a card."""
    ids = {"10de"} if shutil.which("nvidia-smi") else set()
    for device in pci_devices.glob("*"):
        with suppress(OSError):
            if (device / "class").read_text().startswith(_DISPLAY_CLASS):
                ids.add((device / "vendor").read_text().strip().removeprefix("0x"))
    with suppress(OSError, subprocess.SubprocessError):
        command = ["powershell", "-NoProfile", "-Command", _LIST_ON_WINDOWS]
        listed = subprocess.run(command, capture_output=True, timeout=30).stdout
        ids.update(re.findall(r"ven_(\w{4})", listed.decode(errors="replace").lower()))
    return [name for number, name in _MAKERS.items() if number in ids]


def wheel_kinds(card_makers: list[str]) -> list[str]:
    """Return the kinds of wheel to try, in order.

    Vulkan comes first. Its wheel needs nothing but the card's driver, and unlike the CUDA wheels it
    uses AVX2 for the layers that stay on the CPU.
    """
    kinds = ["vulkan"] if card_makers else []
    if "NVIDIA" in card_makers:
        kinds += [kind for major, kind in _CUDA_WHEELS.items() if _has_cublas(major)][:1]
    return kinds


def _has_cublas(major: int) -> bool:
    if sys.platform == "win32":
        return bool(find_library(f"cublas64_{major}"))
    with suppress(OSError):
        return bool(ctypes.CDLL(f"libcublas.so.{major}"))
    return False
