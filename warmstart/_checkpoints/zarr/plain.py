"""Uncompressed chunks, such as we write, are read straight into the caller's buffer.

Through the library they take about 3 times the CPU time, and importing it takes 0.17 s and 12 MiB,
which a job from one of our outputs to the next is spared.
"""

import math
from typing import Any

import numpy as np

from warmstart._checkpoints.files.stored import StoredTensor
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.zarr.chunks import ChunkedTensor, ChunkListing
from warmstart._core.arrays import Array, Ids, bytes_of
from warmstart._core.boxes import Box, Shape, grid, relative
from warmstart._core.crc import crc_of
from warmstart._storage.reading import read_bytes, read_span

CHECKED_BYTES = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


def plain_document(shape: Shape, chunk: Shape, data_type: str, fill: object) -> dict[str, Any]:
    """The metadata of our arrays, as far as it says how to read them."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(map(int, shape)),
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill,
        "codecs": CHECKED_BYTES,
    }


def plain_key(index: Shape) -> str:
    return "/".join(["c", *map(str, index)])


class PlainTensor(ChunkedTensor):
    def __init__(self, files: ChunkListing, fill: Array, *, is_checked: bool) -> None:
        super().__init__(files, files.step, fill, is_checked)
        self._size = math.prod(files.step) * fill.itemsize
        due = self._size + 4 * is_checked
        for size in files.sizes[files.sizes != due][:1]:
            raise damaged(files.url, f"a chunk has {size:,} bytes, where {due:,} are due")

    @property
    def read_memory(self) -> int:
        return super().read_memory + (super().read_memory if self.chunks is None else self._size)

    def read_into(self, box: Box, out: Array) -> None:
        for part in grid(box, self._chunk):
            self._read(part, out[relative(part, box) or ...])

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        if self.chunks is None:
            super().take_into(ids, out, max_rows)
        elif out.size:
            self._take(ids, out, self._chunk, self._read)

    def _read(self, part: Box, out: Array | None = None) -> Array:
        """A part of one chunk. Without `out`, it is a view of all that chunk."""
        storage, file = self._files.storage, self._files.find(self._files.key_of(part))
        corner = [p.start - p.start % step for p, step in zip(part, self._chunk, strict=True)]
        within = relative(part, tuple(slice(start, None) for start in corner))
        if file is None:
            values = np.broadcast_to(self._fill, self._chunk)
        elif self.chunks is None and out is not None:
            StoredTensor(storage, file, "chunk", 0, self._chunk, self.dtype).read_into(within, out)
            return out
        else:
            fits = out is not None and out.shape == self._chunk and out.flags.c_contiguous
            values = out if out is not None and fits else np.empty(self._chunk, self.dtype)
            read_span(storage, file, 0, bytes_of(values))
            crc = crc_of("crc32c", bytes_of(values))
            if crc.to_bytes(4, "little") != read_bytes(storage, file, self._size):
                raise damaged(file.url, "it does not match its checksum")
        if out is not None and out is not values:
            out[...] = values[within or ...]
        return values[within or ...]
