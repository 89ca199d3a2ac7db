"""Find the devices that llama.cpp can use. As a program, this prints the GPU's facts as JSON."""

import ctypes
import json
import platform
import sys
from dataclasses import asdict
from typing import NamedTuple

from makeway.llama import library
from makeway.llama.library import ggml, ggml_base
from makeway.machine import Gpu

_CPU, _DISCRETE, _INTEGRATED = range(3)


class _Properties(ctypes.Structure):
    """This is ggml's `ggml_backend_dev_props`, with ample room for the flags at its end."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("description", ctypes.c_char_p),
        ("free", ctypes.c_size_t),
        ("total", ctypes.c_size_t),
        ("type", ctypes.c_int),
        ("bus_address", ctypes.c_char_p),
        ("flags", ctypes.c_bool * 64),
    )


class GpuDevice(NamedTuple):
    handle: int
    properties: _Properties


def cpu_device() -> int:
    library.start()
    ggml.ggml_backend_dev_by_type.restype = ctypes.c_void_p
    return int(ggml.ggml_backend_dev_by_type(_CPU))


def buffer_type_of(device: int) -> int:
    ggml_base.ggml_backend_dev_buffer_type.restype = ctypes.c_void_p
    return int(ggml_base.ggml_backend_dev_buffer_type(ctypes.c_void_p(device)))


def gpu_devices() -> list[GpuDevice]:
    """Return the cards, or else the first integrated GPU. Two back ends may list the same card."""
    library.start()
    ggml.ggml_backend_dev_get.restype = ctypes.c_void_p
    cards: dict[object, GpuDevice] = {}
    integrated = []
    for index in range(ggml.ggml_backend_dev_count()):
        handle, properties = ggml.ggml_backend_dev_get(ctypes.c_size_t(index)), _Properties()
        ggml_base.ggml_backend_dev_get_props(ctypes.c_void_p(handle), ctypes.byref(properties))
        if properties.type == _DISCRETE:
            cards.setdefault(properties.bus_address or handle, GpuDevice(handle, properties))
        elif properties.type == _INTEGRATED:
            integrated.append(GpuDevice(handle, properties))
    return list(cards.values()) or integrated[:1]


def gpu() -> Gpu | None:
    if not (found := [device.properties for device in gpu_devices()]):
        return None
    on_apple_silicon = (sys.platform, platform.machine()) == ("darwin", "arm64")
    return Gpu(
        " + ".join(device.description.decode(errors="replace") for device in found),
        free=sum(device.free for device in found),
        total=sum(device.total for device in found),
        shares_memory=on_apple_silicon or found[0].type == _INTEGRATED,
        displaces_programs=on_apple_silicon,
    )


if __name__ == "__main__":
    facts = gpu()
    print(f"\n{json.dumps(asdict(facts) if facts else None)}", end="")
