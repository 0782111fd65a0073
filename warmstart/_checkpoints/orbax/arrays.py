"""An Orbax array: zarr whose chunks are the shards of the devices that saved it.

Those may take gigabytes, so plain ones are read by range and zstd's as streams. Any other is left
to the zarr library, which decodes a chunk whole.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from warmstart._checkpoints.dtypes import ML_TYPES, NUMPY_TYPES, dtype_named
from warmstart._checkpoints.files.embedded import (
    Decoder,
    EmbeddedFiles,
    Part,
    StoredBytes,
    StreamedTensor,
)
from warmstart._checkpoints.files.json_index import are_sizes, parse_object
from warmstart._checkpoints.files.stored import is_possible
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.zarr.chunks import ChunkListing
from warmstart._checkpoints.zarr.plain import CHECKED_BYTES, PlainTensor, plain_key
from warmstart._checkpoints.zarr.reading import MAX_DOCUMENT_BYTES, V3_DOCUMENT
from warmstart._core.boxes import Shape, count_blocks
from warmstart._core.errors import MissingExtraError, UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.sizes import KIB, MIB
from warmstart._core.tensor import Tensor
from warmstart._core.urls import child

V2_DOCUMENT = ".zarray"
V2_TYPES = {np.dtype(name).newbyteorder("<").str: name for name in NUMPY_TYPES}
V2_TYPES |= {name: name for name in ML_TYPES}
_LITTLE_ENDIAN = (CHECKED_BYTES[0], {"name": "bytes"})
_SHARD_INDEX_BYTES = 20
_FEED_BYTES = 2 * MIB
"""Shared among the streams of one row."""


def v2_key(index: Shape) -> str:
    return ".".join(map(str, index)) or "0"


class _Grid(NamedTuple):
    """Chunks that are row-major values, as they are or in one zstd stream."""

    dtype: str
    chunk: Shape
    key: Callable[[Shape], str]
    is_zstd: bool
    trailer: int = 0


@dataclass(frozen=True)
class _Zstd:
    window: int
    feed: int

    @property
    def memory(self) -> int:
        return self.window + 2 * self.feed + 512 * KIB

    def open(self, stored: StoredBytes) -> Decoder:
        import zstandard

        source: Any = stored
        decoder = zstandard.ZstdDecompressor(max_window_size=self.window)
        return decoder.stream_reader(source, self.feed, read_across_frames=True, closefd=False)


def open_array(url: str, parts: Mapping[str, Part], *, stores_every_chunk: bool) -> Tensor:
    """`parts` are the files of the array at `url`, by their paths inside it."""
    name = V3_DOCUMENT if V3_DOCUMENT in parts else V2_DOCUMENT
    if name not in parts:
        raise damaged(url, f"it has no {V2_DOCUMENT} or {V3_DOCUMENT}")
    stated = parse_object(parts[name].stored(0, MAX_DOCUMENT_BYTES), url, f"its {name}")
    shape = stated.get("shape")
    if not are_sizes(shape) or not is_possible(shape):
        raise damaged(url, "it states no possible shape")
    chunks = {child(url, path): part for path, part in parts.items() if path != name}
    tensor: Tensor | None
    if (grid := _simple_grid(stated)) and len(grid.chunk) == len(shape):
        tensor = _simple_tensor(url, tuple(shape), grid, chunks)
    else:
        from warmstart._checkpoints.zarr import library

        tensor = library.open_array(EmbeddedFiles(chunks).storage, child(url, name), stated)
    if tensor is None:
        raise UnsupportedError(
            f"{url} holds no numbers of a known type. Save the tree without it, or in an item of "
            "its own, and name the folder of the item that holds the weights."
        )
    if absence := tensor.absence():
        if stores_every_chunk:
            raise damaged(url, absence.what.replace(url, "it", 1))
        notice(f"{absence} Older releases of Orbax leave out chunks that hold only that value.")
    return tensor


def _simple_grid(stated: Mapping[str, Any]) -> _Grid | None:
    match stated:
        case {
            "zarr_format": 2,
            "dtype": str(name),
            "chunks": chunk,
            "compressor": None | {"id": "zstd"} as zstd,
            "filters": None,
            "order": "C",
            "dimension_separator": ".",
            "fill_value": None,
        } if name in V2_TYPES and are_sizes(chunk) and all(chunk):
            return _Grid(V2_TYPES[name], tuple(chunk), v2_key, zstd is not None)
        # Orbax makes each chunk a shard of its own, with an index that says just that.
        case {
            "data_type": str(name),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": keys,
            "codecs": [{"name": "sharding_indexed", "configuration": dict(shard)}],
            "fill_value": 0,
        } if name in V2_TYPES.values() and are_sizes(chunk) and all(chunk):
            whole = {"chunk_shape": chunk, "index_codecs": CHECKED_BYTES, "index_location": "end"}
            if keys != {"name": "default"} or any(shard.get(k, "end") != whole[k] for k in whole):
                return None
            match shard.get("codecs"):
                case ([first] | [first, {"name": "zstd"}]) as codecs if first in _LITTLE_ENDIAN:
                    return _Grid(name, tuple(chunk), plain_key, len(codecs) > 1, _SHARD_INDEX_BYTES)
    return None


def _simple_tensor(url: str, shape: Shape, grid: _Grid, parts: Mapping[str, Part]) -> Tensor:
    fill = np.zeros((), dtype_named(grid.dtype))
    size = math.prod(grid.chunk) * fill.itemsize
    chunks = {}
    for path, (content, stored) in parts.items():
        stored = max(0, stored - grid.trailer)
        content = content[:stored] if isinstance(content, bytes) else replace(content, size=stored)
        chunks[path] = Part(content, size if grid.is_zstd else stored)
    across = max(1, count_blocks(shape[1:], grid.chunk[1:]))
    codec = _zstd(url, chunks, size, across) if grid.is_zstd and chunks else None
    files = EmbeddedFiles(chunks, codec, across)
    listing = ChunkListing(files.storage, url, shape, grid.chunk, grid.key)
    tensor = PlainTensor(listing, fill, is_checked=False)
    return StreamedTensor(tensor, files, size * across) if codec else tensor


def _zstd(url: str, chunks: Mapping[str, Part], size: int, across: int) -> _Zstd:
    try:
        import zstandard
    except ImportError:
        raise MissingExtraError.needed_for(f"Reading {url}", "zstandard", "orbax") from None
    window = max(KIB, size)
    if size > MIB:  # The level, and so the window, is the same for all of an array's chunks.
        path, first = next(iter(chunks.items()))
        try:
            window = max(MIB, zstandard.get_frame_parameters(first.stored(0, 18)).window_size)
        except zstandard.ZstdError as error:
            raise damaged(path, str(error)) from None
    # A frame may round its window up to a power of two.
    window = min(1 << (window - 1).bit_length(), 1 << 31)
    return _Zstd(window, max(KIB, min(size, max(128 * KIB, _FEED_BYTES // across))))
