"""Load a vision model's projector with libmtmd, lay an image out in tokens, and encode its tiles.

The projector is loaded with the first image, so it takes no memory while only text is used.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from makeway.core.plan import Embeddings
from makeway.errors import ModelError, RequestError
from makeway.llama import kernels, library, notices
from makeway.llama.gate import Gate
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.protocol.settings import STEP_TOKENS

mtmd: Any = import_module("llama_cpp.mtmd_cpp")
"""This is loaded after `library`, which tells the bindings where libmtmd lies."""
_FAR = 2**20
"""An image is laid out here and at 0, to find which of its positions move with the image."""
_ALIGNMENT = 4
"""DeepSeek 4 pads an image, so that the image begins at a multiple of this many tokens."""
_PROBE_SIDE = 448


@dataclass(frozen=True, eq=False)
class Picture:
    width: int
    height: int
    pixels: Callable[[], bytes]
    stand_ins: int = 0
    """libmtmd is shown this many blank images first, so that it gives this one the right number."""
    fillers: int = 0
    """libmtmd is also shown this many tokens first, so that it aligns this image rightly."""


@dataclass(frozen=True, eq=False)
class Tile:
    picture: Picture
    index: int
    length: int
    attends_both_ways: bool
    extent: int
    """The number of positions that the tile takes."""
    places: tuple[NDArray[np.int32], NDArray[np.int32]] | None
    """With M-RoPE: each token's four positions, and a 1 for each that moves with the image."""

    def positions(self, first: int) -> NDArray[np.int32]:
        if self.places is None:
            return np.arange(first, first + self.length, dtype=np.int32)[:, None]
        return self.places[0] + first * self.places[1]


class Projector:
    def __init__(self, path: Path, model: Model, threads: int, *, limits_tokens: bool) -> None:
        """With `limits_tokens`, images are scaled down until one step holds them."""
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
        with notices.loading(self._path):
            handle = mtmd.mtmd_init_from_file(os.fsencode(self._path), model.handle, params)
        if not handle:
            raise ModelError(f"Can't load the projector {self._path.name}: {library.take_error()}.")
        return handle

    def layout(
        self, width: int, height: int, pixels: Callable[[], bytes], number: int = 0, start: int = 0
    ) -> list[Any]:
        """Return an image's layout, as tiles and lists of tokens. Any thread may call this.

        The image follows `number` other images and `start` tokens. No pixels are read.
        """
        picture = Picture(width, height, pixels)
        return self._pieces(self._placed(picture, number, start) if self._minds_place else picture)

    def encode(self, tile: Tile) -> Embeddings:
        """Return a tile's embeddings. Only one thread may call this.

        A picture is scaled once for all its tiles, as long as they follow each other.
        """
        if not self._prepared or self._prepared[0] is not tile.picture:
            self._drop_prepared()
            self._prepared = tile.picture, self._chunks(tile.picture, with_pixels=True)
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

    @cached_property
    def _minds_place(self) -> bool:
        """Say whether the model numbers or aligns images. Other models need no stand-ins."""
        first = Picture(_PROBE_SIDE, _PROBE_SIDE, bytes)
        return _outline(self._pieces(first)) != _outline(self._pieces(self._placed(first, 1, 1)))

    def _placed(self, picture: Picture, number: int, start: int) -> Picture:
        numbered = replace(picture, stand_ins=number)
        return replace(numbered, fillers=(start - self._lead_tokens(numbered)) % _ALIGNMENT)

    def _lead_tokens(self, picture: Picture) -> int:
        """Count the tokens of the picture's stand-ins and fillers."""
        with _freed(self._chunks(picture, lead_only=True)) as chunks:
            return int(mtmd.mtmd_helper_get_n_tokens(chunks))

    def _pieces(self, picture: Picture) -> list[list[int] | Tile]:
        pieces, lead = [], self._lead_tokens(picture)
        with _freed(self._chunks(picture)) as chunks:
            for index in range(mtmd.mtmd_input_chunks_size(chunks)):
                chunk = mtmd.mtmd_input_chunks_get(chunks, index)
                length = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
                if length > lead:
                    # libmtmd joins the last tokens of the lead with the picture's first tokens.
                    piece = self._piece(picture, chunks, index)
                    pieces.append(piece[lead:] if isinstance(piece, list) else piece)
                lead = max(0, lead - length)
        return pieces

    def _chunks(
        self, picture: Picture, *, with_pixels: bool = False, lead_only: bool = False
    ) -> Any:
        """Have libmtmd tokenize the picture's stand-ins and fillers, and then the picture."""
        handle = self.load()
        image = _bitmap(picture, picture.pixels() if with_pixels else None)
        blank, filler = _bitmap(picture, None), mtmd.mtmd_input_text(b"a", 1, False, False)
        parts = [mtmd.mtmd_input_part(bitmap=blank)] * picture.stand_ins
        parts += [mtmd.mtmd_input_part(text=ctypes.pointer(filler))] * picture.fillers
        if not lead_only:
            parts.append(mtmd.mtmd_input_part(bitmap=image))
        listed = (ctypes.POINTER(mtmd.mtmd_input_part) * len(parts))(*map(ctypes.pointer, parts))
        chunks = mtmd.mtmd_input_chunks_init()
        failed = parts and mtmd.mtmd_tokenize_from_parts(handle, chunks, listed, len(parts), False)
        for bitmap in (image, blank):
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


def _bitmap(picture: Picture, pixels: bytes | None) -> Any:
    """Copy the pixels into libmtmd. A bitmap without pixels can be laid out, but not encoded."""
    if pixels is not None and len(pixels) != 3 * picture.width * picture.height:
        raise RequestError("An image is damaged: its size is not what its header says.")
    data = ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8))
    return mtmd.mtmd_bitmap_init(picture.width, picture.height, data)


def _outline(pieces: list[list[int] | Tile]) -> list[Any]:
    """Reduce a layout to its tokens and its tiles' positions, which can be compared."""
    return [piece if isinstance(piece, list) else piece.positions(0).tolist() for piece in pieces]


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
