"""One chunk of a tensor, which is a whole `torch.save` archive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from warmstart._checkpoints.dcp.index import Chunk, ChunkSpan
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.pickles.writer import write_pickle
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.torch.archive import TorchArchive, archive_segments
from warmstart._checkpoints.torch.tensors import open_tensor
from warmstart._checkpoints.torch.views import decode, encode, is_tensor
from warmstart._core.arrays import Array, Ids, bytes_of
from warmstart._core.boxes import Box, Shape, grid, shape_of, whole
from warmstart._core.crc import Bytes, crc_of
from warmstart._core.layout import Computed, Segment, TensorBytes, segment_size
from warmstart._core.storage import FileInfo
from warmstart._core.tensor import Tensor
from warmstart._core.urls import child


class StoredChunk(Tensor):
    """Its archive is opened at the first read, since a checkpoint can have very many."""

    def __init__(self, source: FileRange, name: str, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype, self._source, self._name = shape, dtype, source, name
        self._opened: Tensor | None = None

    def read_into(self, box: Box, out: Array) -> None:
        self._open().read_into(box, out)

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        self._open().take_into(ids, out, max_rows)

    def locate(self) -> tuple[FileInfo, int] | None:
        return self._open().locate()

    def confirm(self) -> None:
        self._open().confirm()

    def _open(self) -> Tensor:
        if self._opened is None:
            source = self._source
            label = f"The chunk of {self._name!r} at byte {source.offset:,} of {source.file.url}"
            archive = TorchArchive(source, label)
            root = archive.read_values().root
            view = decode(root, lambda _: False) if is_tensor(root) else None
            tensor = open_tensor(archive, self._name, view)
            if (tensor.shape, tensor.dtype) != (self.shape, self.dtype):
                raise damaged(label, f"the index says {self!r}, and it holds {tensor!r}")
            self._opened = tensor
        return self._opened


@dataclass(frozen=True)
class ChunkArchives:
    """The `ChunkFiles` of one output tensor."""

    folder: str
    number: int
    """Tells this tensor's files from the others'."""
    shape: Shape
    dtype: np.dtype[Any]
    chunk: Shape

    @property
    def size(self) -> int:
        return sum(chunk.span.size for chunk in self.list_chunks())

    def list_chunks(self) -> tuple[Chunk, ...]:
        chunks = []
        for box in grid(whole(self.shape), self.chunk):
            corner, shape = tuple(part.start for part in box), shape_of(box)
            index = tuple(start // step for start, step in zip(corner, self.chunk, strict=True))
            size = sum(map(segment_size, lone_tensor_segments("", shape, self.dtype)))
            chunks.append(Chunk(corner, shape, ChunkSpan(self._file_name(index), 0, size)))
        return tuple(chunks)

    def claims(self, url: str) -> bool:
        return url.startswith(child(self.folder, f"__{self.number}_"))

    def encode(self, index: Shape, block: Array) -> tuple[str, Sequence[Bytes]]:
        values = bytes_of(np.asarray(block, order="C"))
        checksums = {"": crc_of("crc32", values)}
        head, tail = bytearray(), bytearray()
        side = head
        for part in lone_tensor_segments("", block.shape, self.dtype):
            if isinstance(part, bytes | Computed):
                side.extend(part if isinstance(part, bytes) else part.make(checksums))
            else:
                side = tail
        return child(self.folder, self._file_name(index)), (head, values, tail)

    def _file_name(self, index: Shape) -> str:
        return f"__{self.number}_{'_'.join(map(str, index or (0,)))}.distcp"


@lru_cache(maxsize=64)
def lone_tensor_segments(name: str, shape: Shape, dtype: np.dtype[Any]) -> Sequence[Segment]:
    """The archive that `torch.save(tensor)` stands for."""
    values = TensorBytes(name, math.prod(shape) * dtype.itemsize)
    return archive_segments(write_pickle(encode("0", shape, dtype)), {"0": values})
