"""Load a vision model's projector with libmtmd, lay an image out in tokens, and encode its tiles.

It is loaded with the first image, so a model that is only used for text doesn't hold it.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from llama_cpp import mtmd_cpp
from numpy.typing import NDArray

from makeway.core.plan import Embeddings
from makeway.errors import ModelError, RequestError
from makeway.llama import kernels, library
from makeway.llama.gate import Gate
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.protocol.settings import STEP_TOKENS

mtmd: Any = mtmd_cpp
_FAR = 2**20
"""A position that shows which of an image's own are counted from where it stands."""


@dataclass(frozen=True, eq=False)
class Picture:
    width: int
    height: int
    pixels: Callable[[], bytes]


@dataclass(frozen=True, eq=False)
class Tile:
    picture: Picture
    index: int
    length: int
    attends_both_ways: bool
    extent: int
    """The positions that it takes."""
    places: tuple[NDArray[np.int32], NDArray[np.int32]] | None
    """If it has its own: each token's four positions, and 1 for those that move with the image."""

    def positions(self, first: int) -> NDArray[np.int32]:
        if self.places is None:
            return np.arange(first, first + self.length, dtype=np.int32)[:, None]
        return self.places[0] + first * self.places[1]


class Projector:
    def __init__(self, path: Path, model: Model, threads: int, *, limits_tokens: bool) -> None:
        """If it `limits_tokens`, images are scaled down until one step holds them."""
        self.gate, self.can_pause = Gate(), model.on_cpu
        self._path, self._model, self._threads = path, model, threads
        self._most_tokens = STEP_TOKENS if limits_tokens else -1
        self._width = api.llama_model_n_embd_inp(model.handle)
        self._loading, self._handle = threading.Lock(), None
        self._prepared: tuple[Picture, Any] | None = None

    def load(self) -> Any:
        with self._loading:
            self._handle = self._handle or self._load()
            return self._handle

    def _load(self) -> Any:
        mtmd.mtmd_log_set(library.log_callback, None)
        library.take_error()
        params, model = mtmd.mtmd_context_params_default(), self._model
        params.print_timings = params.warmup = False
        params.n_threads, params.image_max_tokens = self._threads, self._most_tokens
        params.use_gpu = bool(model.kernels) or not model.on_cpu
        if model.kernels:
            params.device = kernels.gated_device(model.kernels, self._threads, self.gate)
        elif model.on_cpu:
            params.cb_eval = self.gate.between_nodes
        if not (handle := mtmd.mtmd_init_from_file(os.fsencode(self._path), model.handle, params)):
            raise ModelError(f"Can't load the projector {self._path.name}: {library.take_error()}.")
        return handle

    def layout(self, width: int, height: int, pixels: Callable[[], bytes]) -> list[Any]:
        """Lists of the model's own tokens, and tiles. It reads no pixels. For any thread."""
        picture = Picture(width, height, pixels)
        with _freed(self._chunks(picture, None)) as chunks:
            count = mtmd.mtmd_input_chunks_size(chunks)
            return [self._piece(picture, chunks, index) for index in range(count)]

    def encode(self, tile: Tile) -> Embeddings:
        """For one thread. The tiles of one picture follow each other, and are scaled together."""
        if not self._prepared or self._prepared[0] is not tile.picture:
            self._drop_prepared()
            self._prepared = tile.picture, self._chunks(tile.picture, tile.picture.pixels())
        chunk = mtmd.mtmd_input_chunks_get(self._prepared[1], tile.index)
        if mtmd.mtmd_encode_chunk(self._handle, chunk):
            raise ModelError(f"Can't encode an image: {library.take_error()}.")
        output = mtmd.mtmd_get_output_embd(self._handle)
        return np.array(np.ctypeslib.as_array(output, (tile.length, self._width)), np.float32)

    def close(self) -> None:
        self._drop_prepared()
        if self._handle:
            mtmd.mtmd_free(self._handle)

    def _drop_prepared(self) -> None:
        if self._prepared:
            mtmd.mtmd_input_chunks_free(self._prepared[1])
        self._prepared = None

    def _chunks(self, picture: Picture, pixels: bytes | None) -> Any:
        if pixels is not None and len(pixels) != 3 * picture.width * picture.height:
            raise RequestError("An image is damaged: its size is not what its header says.")
        handle, marker = self.load(), mtmd.mtmd_default_marker()
        data = ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8))
        bitmap = mtmd.mtmd_bitmap_init(picture.width, picture.height, data)
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        chunks, bitmaps = mtmd.mtmd_input_chunks_init(), (ctypes.c_void_p * 1)(bitmap)
        failed = mtmd.mtmd_tokenize(handle, chunks, ctypes.byref(text), bitmaps, 1)
        mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            mtmd.mtmd_input_chunks_free(chunks)
            size = f"{picture.width} by {picture.height}"
            raise RequestError(f"This model can't take an image of {size}: {library.take_error()}.")
        return chunks

    def _piece(self, picture: Picture, chunks: Any, index: int) -> list[int] | Tile:
        chunk = mtmd.mtmd_input_chunks_get(chunks, index)
        length = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            return list(mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.c_size_t())[:length])
        both_ways = mtmd.mtmd_decode_use_non_causal(self._handle, chunk)
        if both_ways and length > STEP_TOKENS:
            raise RequestError(f"This image needs a step of {length} tokens. Make it smaller.")
        places = None
        if mtmd.mtmd_decode_use_mrope(self._handle):
            near, far = (_places(chunk, length, first) for first in (0, _FAR))
            places = near, (far != near).astype(np.int32)
        extent = mtmd.mtmd_input_chunk_get_n_pos(chunk)
        return Tile(picture, index, length, both_ways, extent, places)


def _places(chunk: Any, length: int, first: int) -> NDArray[np.int32]:
    places = (mtmd.mtmd_decoder_pos * length)()
    mtmd.mtmd_helper_image_get_decoder_pos(
        mtmd.mtmd_input_chunk_get_tokens_image(chunk), first, places
    )
    # A step wants y before x.
    return np.frombuffer(places, np.int32).reshape(length, 4)[:, [0, 2, 1, 3]].copy()


@contextmanager
def _freed(chunks: Any) -> Iterator[Any]:
    try:
        yield chunks
    finally:
        mtmd.mtmd_input_chunks_free(chunks)
