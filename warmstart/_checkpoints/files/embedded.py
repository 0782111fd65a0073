"""Files that lie inside other files, and tensors in such files that are compressed as a stream.

A stream is never held whole, so it may have any size. It is decoded forwards, and left open where
a read ends, which is where the next one usually begins.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.refusals import damaged
from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import Box, contiguous_shape
from warmstart._core.errors import WarmstartError
from warmstart._core.sizes import KIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import WINDOW_BYTES, Absence, Tensor

_SKIP_BYTES = 256 * KIB


class Part(NamedTuple):
    """An embedded file."""

    content: FileRange | bytes
    size: int
    """Once it is decoded."""

    def stored(self, start: int, stop: int) -> bytes:
        content = self.content
        return content[start:stop] if isinstance(content, bytes) else content.read(start, stop)


class Decoder(Protocol):
    def readinto(self, out: memoryview, /) -> int:
        """Decode some more. 0 at the end."""


class Codec(Protocol):
    """Picklable."""

    @property
    def memory(self) -> int:
        """What one open stream holds."""

    def open(self, stored: "StoredBytes") -> Decoder: ...


@dataclass
class StoredBytes:
    """What a decoder is fed from."""

    part: Part
    position: int = 0

    def read(self, count: int) -> bytes:
        self.position += count
        return self.part.stored(self.position - count, self.position)


@dataclass(eq=False)
class _Stream:
    url: str
    decoder: Decoder
    position: int = 0


class EmbeddedFiles:
    """The reading half of a `Storage`. With a `codec`, read it only in a `StreamedTensor`."""

    def __init__(
        self, parts: Mapping[str, Part], codec: Codec | None = None, side_by_side: int = 1
    ) -> None:
        """`side_by_side` is the number of files that one row of the tensor runs through."""
        self._parts, self._codec, self._side_by_side = parts, codec, side_by_side
        # The spare ones serve a thread that was overtaken, which would else start again.
        self._max_streams = 2 * side_by_side + 1
        self._streams: list[_Stream] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return EmbeddedFiles, (self._parts, self._codec, self._side_by_side)

    @property
    def storage(self) -> Storage:
        return cast(Storage, self)

    @property
    def memory(self) -> int:
        return self._max_streams * self._codec.memory + _SKIP_BYTES if self._codec else 0

    def list(self, folder: str) -> Iterator[FileInfo]:
        return (FileInfo(url, part.size, "") for url, part in self._parts.items())

    def read_into(self, file: FileInfo, spans: Ids, out: memoryview) -> None:
        content = self._parts[file.url].content
        if isinstance(content, FileRange) and not self._codec:
            content.storage.read_into(content.file, spans + (content.offset, 0), out)  # noqa: RUF005
            return
        done = 0
        for offset, size in spans.tolist():
            if self._codec:
                self._decode(file, self._codec, offset, out[done : done + size])
            else:
                out[done : done + size] = self._parts[file.url].stored(offset, offset + size)
            done += size

    def close(self) -> None:
        self._streams.clear()

    def _decode(self, file: FileInfo, codec: Codec, offset: int, out: memoryview) -> None:
        behind = [s for s in self._streams if s.url == file.url and s.position <= offset]
        if behind:
            stream = max(behind, key=lambda stream: stream.position)
            self._streams.remove(stream)
        else:
            del self._streams[: 1 - self._max_streams]
            stream = _Stream(file.url, codec.open(StoredBytes(self._parts[file.url])))
        try:
            skipped = memoryview(bytearray(min(_SKIP_BYTES, offset - stream.position)))
            while stream.position < offset:
                _fill(stream, skipped[: offset - stream.position])
            _fill(stream, out)
            if stream.position < file.size:
                self._streams.append(stream)
            elif stream.decoder.readinto(memoryview(bytearray(1))):
                raise ValueError(f"it decodes to more than {file.size:,} bytes")
        except (WarmstartError, MemoryError):
            raise
        except Exception as error:  # Each decoder has errors of its own.
            raise damaged(file.url, str(error)) from error


def _fill(stream: _Stream, out: memoryview) -> None:
    while len(out):
        if not (count := stream.decoder.readinto(out)):
            raise ValueError(f"its compressed values end after {stream.position:,} bytes")
        stream.position, out = stream.position + count, out[count:]


class StreamedTensor(Tensor):
    """Lets threads read `inner`, which lies in the compressed `files`, one by one and in order."""

    def __init__(self, inner: Tensor, files: EmbeddedFiles, seek_bytes: int) -> None:
        self.shape, self.dtype, self.seek_bytes = inner.shape, inner.dtype, seek_bytes
        # With chunks, a task fetches all its rows in one call, and so in one turn.
        self.chunks = contiguous_shape(self.shape, WINDOW_BYTES // self.dtype.itemsize)
        self._inner, self._files = inner, files
        self._waiting: list[int] = []
        self._is_busy, self._changed = False, threading.Condition()

    def __reduce__(self) -> tuple[Any, ...]:
        return StreamedTensor, (self._inner, self._files, self.seek_bytes), {"chunks": self.chunks}

    @property
    def read_memory(self) -> int:
        return self._inner.read_memory + self._files.memory

    def read_into(self, box: Box, out: Array) -> None:
        with self._turn(box[0].start if box else 0):
            self._inner.read_into(box, out)

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        if out.size:
            with self._turn(int(ids[0])):
                self._inner.take_into(ids, out, max_rows)

    def confirm(self) -> None:
        with self._turn(0):
            self._inner.confirm()
            self._files.close()

    def absence(self, *, thorough: bool = False) -> Absence | None:
        return self._inner.absence(thorough=thorough)

    @contextmanager
    def _turn(self, row: int) -> Iterator[None]:
        with self._changed:
            self._waiting.append(row)
            try:
                self._changed.wait_for(lambda: not self._is_busy and row == min(self._waiting))
            finally:
                self._waiting.remove(row)
            self._is_busy = True
        try:
            yield
        finally:
            with self._changed:
                self._is_busy = False
                self._changed.notify_all()
