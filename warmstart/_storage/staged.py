"""Scratch files on a transaction's stage, where every machine of a cluster finds them."""

import bisect
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from warmstart._core.crc import Bytes
from warmstart._core.locks import PortableLock
from warmstart._core.storage import Stage
from warmstart._storage.scratch import Scratch, ScratchFile

READS_AT_ONCE = 8


class _Extent(NamedTuple):
    """The bytes of a file from `start` to `stop` lie at `offset` in the spill `name`."""

    start: int
    stop: int
    name: str
    offset: int


class StagedFile(ScratchFile):
    """Each write is a spill with a name of its own, so that a repeated task can spoil nothing.

    A copy that is pickled to another process has what was written until then.
    """

    def __init__(self, stage: Stage, buffer_bytes: int) -> None:
        self._stage, self._buffer_bytes = stage, buffer_bytes
        self._lock = PortableLock()
        self._extents: list[_Extent] = []
        self._appended = bytearray()
        self.size = 0

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            self._flush()
            return vars(self)

    def write(self, offset: int, data: Bytes) -> None:
        with self._lock:
            self._flush()
            self._put(offset, data)

    def append(self, data: Bytes) -> int:
        with self._lock:
            if len(self._appended) + len(data) > self._buffer_bytes:
                self._flush()
            offset = self.size
            if len(data) > self._buffer_bytes:
                self._put(offset, data)
            else:
                self._appended += data
                self.size += len(data)
            return offset

    def read_into(self, offset: int, out: memoryview) -> None:
        end = offset + len(out)
        with self._lock:
            self._flush()
            extents = self._extents[self._overlapping(offset, end)]
        spans = [(max(offset, extent.start), min(end, extent.stop)) for extent in extents]
        assert sum(stop - start for start, stop in spans) == len(out), "never written"
        for extent, (start, stop) in zip(extents, spans, strict=True):
            place = extent.offset + start - extent.start
            self._stage.read_spill(extent.name, place, out[start - offset : stop - offset])

    def blank(self) -> "StagedFile":
        return StagedFile(self._stage, self._buffer_bytes)

    def take_over(self, written: ScratchFile) -> None:
        assert isinstance(written, StagedFile)
        with self._lock:
            self._flush()
            for extent in written._extents:
                self._insert(extent)

    def close(self) -> None:
        """Its spills stay until the transaction ends."""
        self._appended = bytearray()

    def _flush(self) -> None:
        data, self._appended = self._appended, bytearray()
        self._put(self.size - len(data), data)

    def _put(self, offset: int, data: Bytes) -> None:
        if len(data):
            name = os.urandom(12).hex()
            self._stage.put_spill(name, data)
            self._insert(_Extent(offset, offset + len(data), name, 0))

    def _insert(self, new: _Extent) -> None:
        place = self._overlapping(new.start, new.stop)
        covered = self._extents[place]
        ahead = [x._replace(stop=new.start) for x in covered[:1] if x.start < new.start]
        behind = [
            x._replace(start=new.stop, offset=x.offset + new.stop - x.start)
            for x in covered[-1:]
            if x.stop > new.stop
        ]
        self._extents[place] = [*ahead, new, *behind]
        self.size = max(self.size, new.stop)

    def _overlapping(self, start: int, stop: int) -> slice:
        first = bisect.bisect_right(self._extents, start, key=lambda extent: extent.stop)
        return slice(first, bisect.bisect_left(self._extents, stop, key=lambda x: x.start))


class StagedScratch(Scratch):
    """`buffer_bytes` is what each file gathers of small appends, as a spill costs a request."""

    is_shared = True

    def __init__(self, stage: Stage, buffer_bytes: int) -> None:
        super().__init__()
        self._settings = stage, buffer_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return StagedScratch, self._settings

    def require(self, size: int, purpose: str) -> None:
        """A stage that fills up says so itself."""

    def create(self) -> ScratchFile:
        return StagedFile(*self._settings)

    def read_all(self, reads: Sequence[tuple[ScratchFile, int, memoryview]]) -> None:
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            list(pool.map(lambda read: read[0].read_into(*read[1:]), reads))
