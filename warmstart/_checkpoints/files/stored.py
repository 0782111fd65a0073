"""Tensors whose values lie uncompressed in a file, at any strides and in either byte order."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from warmstart._checkpoints.refusals import damaged
from warmstart._core.arrays import Array, Ids, bytes_of
from warmstart._core.boxes import Box, Shape
from warmstart._core.crc import Algorithm, crc_of, join_crcs
from warmstart._core.errors import CorruptCheckpointError
from warmstart._core.sizes import KIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import MERGE_GAP_BYTES, WINDOW_BYTES, Tensor
from warmstart._storage.reading import read_pieces, read_span

MAX_RANK = 32
_SMALLEST_NOTED_READ = 16 * KIB


def is_possible(shape: Sequence[int]) -> bool:
    """Whether numpy can describe an array of this shape in any type, even an empty one."""
    is_sound = len(shape) <= MAX_RANK and min(shape, default=0) >= 0
    return is_sound and math.prod(size or 1 for size in shape) < 1 << 56


def row_major_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def _extent(shape: Shape, strides: Sequence[int], itemsize: int) -> int:
    if 0 in shape:
        return 0
    return itemsize + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def _is_row_major(shape: Shape, strides: Sequence[int], itemsize: int) -> bool:
    expected = row_major_strides(shape, itemsize)
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, expected, strict=True))


class CheckedRange:
    """A format's checksum over a range of a file, gathered from reads that happen anyway."""

    def __init__(
        self, offset: int, size: int, algorithm: Algorithm, expected: int, label: str
    ) -> None:
        self._stated = (offset, size, algorithm, expected, label)
        self._seen: dict[int, tuple[int, int]] = {}
        self._start_of: dict[int, int] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckedRange, self._stated

    def note(self, offset: int, data: memoryview) -> None:
        """Record bytes that were read. Small reads are cheaper to repeat than to remember."""
        first, size, algorithm, _, _ = self._stated
        inside = first <= offset and offset + len(data) <= first + size
        known, _ = self._seen.get(offset, (0, 0))
        if inside and len(data) >= min(size, _SMALLEST_NOTED_READ) and len(data) > known:
            crc = crc_of(algorithm, data)
            with self._lock:
                # Joined to the read before it, so that a scan of any length is a few entries.
                start = self._start_of.pop(offset, offset)
                length, earlier = self._seen.get(start, (0, 0))
                if start + length != offset:
                    start, length, earlier = offset, 0, 0
                crc = join_crcs(algorithm, earlier, crc, len(data))
                self._seen[start] = length + len(data), crc
                self._start_of[offset + len(data)] = start

    def confirm(self, storage: Storage, file: FileInfo) -> None:
        first, size, algorithm, expected, label = self._stated
        with self._lock:
            position, found = first, 0
            seen = sorted(self._seen.copy().items())
            for start, (length, crc) in [*seen, (first + size, (0, 0))]:
                if start >= position:
                    for piece in read_pieces(storage, file, position, start):
                        found = crc_of(algorithm, piece, found)
                    found = join_crcs(algorithm, found, crc, length)
                    position = start + length
            self._seen = {first: (size, found)} if size else {}
        if found != expected:
            raise CorruptCheckpointError(
                f"{label} in {file.url} does not match its checksum, so the file is damaged. "
                "Copy or save the checkpoint again."
            )


class StoredTensor(Tensor):
    """`dtype` is as stored, byte order included. `offset` and `strides` are in bytes."""

    def __init__(
        self,
        storage: Storage,
        file: FileInfo,
        name: str,
        offset: int,
        shape: Shape,
        dtype: np.dtype[Any],
        *,
        strides: Shape | None = None,
        checked: CheckedRange | None = None,
    ) -> None:
        if (
            len(shape) > MAX_RANK
            or len(shape) != len(shape if strides is None else strides)
            or min(offset, 0, *shape, *(strides or ())) < 0
            or math.prod(size or 1 for size in shape) * dtype.itemsize >= 1 << 62
        ):
            raise damaged(file.url, f"tensor {name!r} has an impossible shape or position")
        self.shape = shape
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        self._storage, self._file, self._offset, self._checked = storage, file, offset, checked
        # Not the dtype itself: unpickling a big-endian bfloat16 turns every bfloat16 big-endian.
        self._swapped = not dtype.isnative
        given = row_major_strides(shape, dtype.itemsize) if strides is None else strides
        # An axis of one element is never stepped along, so a file may state any stride for it.
        self._strides = tuple(step * (size > 1) for size, step in zip(shape, given, strict=True))
        end = offset + _extent(shape, self._strides, dtype.itemsize)
        if end > file.size:
            cause = f"it is truncated to {file.size:,} bytes, and tensor {name!r} needs {end:,}"
            raise damaged(file.url, cause)

    def locate(self) -> tuple[FileInfo, int] | None:
        plain = _is_row_major(self.shape, self._strides, self.dtype.itemsize)
        return (self._file, self._offset) if plain and not self._swapped else None

    def confirm(self) -> None:
        if self._checked:
            self._checked.confirm(self._storage, self._file)

    def read_into(self, box: Box, out: Array) -> None:
        start = sum(part.start * step for part, step in zip(box, self._strides, strict=True))
        self._read_strided(self._offset + start, out)
        if self._swapped:
            # Before version 0.5.4, ml_dtypes leaves its own values unswapped, and says nothing.
            (out.view(np.uint16) if out.dtype.name == "bfloat16" else out).byteswap(inplace=True)

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        if not out.size:
            return
        if self.locate() is None:
            super().take_into(ids, out, max_rows)
            return
        # Many spans go into one call, which an object store serves side by side.
        window = self._window_rows(max_rows)
        opens = np.r_[True, (np.diff(ids) > self._gap_rows()) | (np.diff(ids // window) > 0)]
        firsts = np.r_[np.flatnonzero(opens), len(ids)]
        starts = ids[firsts[:-1]]
        counts = ids[firsts[1:] - 1] + 1 - starts
        ends = np.cumsum(counts)
        rows = np.empty((min(window, int(ends[-1])), *self.shape[1:]), self.dtype)
        span = 0
        while span < len(starts):
            before = ends[span] - counts[span]
            stop = int(np.searchsorted(ends, before + window, side="right"))
            batch = slice(span, stop)
            spans = np.stack([starts[batch], counts[batch]], axis=1) * self.row_bytes
            spans[:, 0] += self._offset
            self._read_spans(spans, bytes_of(rows[: ends[stop - 1] - before]))
            wanted = slice(firsts[span], firsts[stop])
            shifts = ends[batch] - counts[batch] - before - starts[batch]
            places = ids[wanted] + np.repeat(shifts, np.diff(firsts[span : stop + 1]))
            np.take(rows, places, axis=0, out=out[wanted], mode="clip")
            span = stop

    def _read_strided(self, offset: int, out: Array) -> None:
        itemsize = self.dtype.itemsize
        if out.flags.c_contiguous and _is_row_major(out.shape, self._strides, itemsize):
            self._read_span(offset, bytes_of(out))
            return
        axis = max(range(out.ndim), key=lambda a: (out.shape[a] > 1, self._strides[a]))
        count, stride = out.shape[axis], self._strides[axis]
        inner = _extent(out.shape, self._strides, itemsize) - (count - 1) * stride
        if inner > WINDOW_BYTES:
            for index in range(count):
                part = out[(*[slice(None)] * axis, slice(index, index + 1))]
                self._read_strided(offset + index * stride, part)
            return
        # Skipping a gap pays unless it is small, both in bytes and beside what is wanted.
        merged = stride - inner <= min(MERGE_GAP_BYTES, max(inner, 4 * KIB))
        pitch = stride if merged else inner
        step = 1 + (WINDOW_BYTES - inner) // max(1, pitch)
        strides = (*self._strides[:axis], pitch, *self._strides[axis + 1 :])
        buffer = np.empty((min(step, count) - 1) * pitch + inner, np.uint8)
        for first in range(0, count, step):
            part = out[(*[slice(None)] * axis, slice(first, first + step))]
            window = buffer[: (part.shape[axis] - 1) * pitch + inner]
            if merged:
                self._read_span(offset + first * stride, window.data)
            else:
                starts = offset + np.arange(first, first + part.shape[axis]) * stride
                spans = np.stack([starts, np.full_like(starts, inner)], axis=1)
                self._storage.read_into(self._file, spans, window.data)
            part[...] = np.ndarray(part.shape, self.dtype, window, strides=strides)

    def _read_span(self, offset: int, out: memoryview) -> None:
        read_span(self._storage, self._file, offset, out)
        if self._checked:
            self._checked.note(offset, out)

    def _read_spans(self, spans: Ids, out: memoryview) -> None:
        self._storage.read_into(self._file, spans, out)
        if self._checked:
            places = np.c_[spans, np.cumsum(spans[:, 1])]
            for offset, size, end in places[spans[:, 1] >= _SMALLEST_NOTED_READ].tolist():
                self._checked.note(offset, out[end - size : end])
