"""An output as data: which bytes go into which files.

A format declares a layout while the job is planned, and does no writing itself.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.boxes import Shape
from warmstart._core.crc import Algorithm, Bytes


@dataclass(frozen=True)
class OutputTensor:
    """One tensor that an output must hold."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    sources: tuple[str, ...]
    """The source tensors that it comes from: one, unless it is joined or converted."""
    alias_of: str | None = None
    """An earlier output tensor with the same values. A format that can share them should."""
    copied: bool = False
    """Whether it has its source's very values, so that its format may carry those over itself."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class TensorBytes:
    """A tensor's values, row-major and little-endian. The engine writes them."""

    name: str
    size: int


@dataclass(frozen=True)
class Computed:
    """Bytes that depend on the checksums of tensors that come earlier in the layout."""

    size: int
    make: Callable[[Mapping[str, int]], Bytes]
    is_written_last: bool = False
    """It may then depend on its whole file, which must be on a disk."""


@dataclass(frozen=True)
class Streamed:
    """Bytes too many to hold, made in pieces of a few MiB."""

    size: int
    make: Callable[[], Iterable[Bytes]]


Segment = bytes | TensorBytes | Computed | Streamed


def segment_size(segment: Segment) -> int:
    return len(segment) if isinstance(segment, bytes) else segment.size


@dataclass(frozen=True)
class PackedFile:
    """A file that is its segments, back to back."""

    url: str
    segments: Sequence[Segment]

    @property
    def size(self) -> int:
        return sum(map(segment_size, self.segments))


class ChunkFiles(Protocol):
    """A tensor stored as one file for each chunk, which any machine may write. Picklable."""

    @property
    def chunk(self) -> Shape:
        """A shape from `contiguous_shape`, so that each chunk is a row-major run."""

    @property
    def size(self) -> int:
        """The bytes of all the files."""

    def claims(self, url: str) -> bool:
        """Whether `url` is a name that is kept for the chunks."""

    def encode(self, index: Shape, block: Array) -> tuple[str, Sequence[Bytes]]:
        """The URL and content of the chunk at `index` in the grid. An edge block is cut short."""


@dataclass(frozen=True)
class Layout:
    """One checkpoint's files. `chunked` is written first, then `files`, each in order."""

    destinations: tuple[str, ...]
    """One folder, or the files in the order of publishing, stale ones to remove included."""
    is_folder: bool
    files: Sequence[PackedFile]
    chunked: Mapping[str, ChunkFiles] = field(default_factory=dict)
    checksum: Algorithm = "crc32c"
    """What `Computed` segments are given, and what the manifest records."""

    @property
    def size(self) -> int:
        chunked = sum(files.size for files in self.chunked.values())
        return chunked + sum(file.size for file in self.files)

    @property
    def packed_tensors(self) -> list[str]:
        return [
            segment.name
            for file in self.files
            for segment in file.segments
            if isinstance(segment, TensorBytes)
        ]
