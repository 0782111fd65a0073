"""Tensors of strings and of variants, whose elements differ in size."""

import math
import struct
from collections import deque
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.stored import is_possible
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.tf.entries import VARIANT, BundleEntry
from warmstart._checkpoints.tf.table import mask
from warmstart._core.arrays import Array, Ids
from warmstart._core.boxes import Box
from warmstart._core.crc import crc_of
from warmstart._core.errors import CorruptCheckpointError
from warmstart._core.protobuf import read_varint, varint
from warmstart._core.sizes import KIB
from warmstart._core.tensor import Tensor

_MAX_LENGTH_BYTES = 5
_OBJECT_BYTES = 72


def encode_strings(values: list[bytes]) -> tuple[bytes, int]:
    """The stored form of `values`, and its entry's checksum."""
    crc = crc_of("crc32c", np.array([len(value) for value in values], "<u4").tobytes())
    tail = struct.pack("<I", mask(crc)) + b"".join(values)
    return b"".join(varint(len(value)) for value in values) + tail, crc_of("crc32c", tail, crc)


class BytesTensor(Tensor):
    """Each element reads as bytes: a string, or a variant in its serialized form."""

    def __init__(self, source: FileRange, name: str, entry: BundleEntry) -> None:
        self.shape, self.dtype = entry.shape, np.dtype(object)
        self.entry, self._source, self._name = entry, source, name
        is_inside = 0 <= source.offset <= source.file.size - source.size
        if not (is_inside and is_possible(self.shape) and math.prod(self.shape) <= source.size):
            raise self._damaged("does not fit the file")

    @property
    def read_memory(self) -> int:
        return 2 * self._source.size + _OBJECT_BYTES * math.prod(self.shape)

    def read_into(self, box: Box, out: Array) -> None:
        data = self._source.read(0, self._source.size)
        strings = chain.from_iterable(batch.tolist() for batch in self._string_spans())
        spans = self._variant_spans() if self.entry.code == VARIANT else strings
        values = np.array([data[start : start + size] for start, size in spans], object)
        out[...] = values.reshape(self.shape)[box]

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        if self.entry.code == VARIANT or out.size != len(ids):
            super().take_into(ids, out, max_rows)
            return
        source, spans, first = self._source, np.empty((len(ids), 2), np.int64), 0
        for batch in self._string_spans():
            within = (ids >= first) & (ids < first + len(batch))
            spans[within] = batch[ids[within] - first]
            first += len(batch)
        spans[:, 0] += source.offset
        data = bytearray(int(spans[:, 1].sum()))
        if data:
            source.storage.read_into(source.file, spans[spans[:, 1] > 0], memoryview(data))
        strings = [bytes(data[a:b]) for a, b in pairwise([0, *spans[:, 1].cumsum().tolist()])]
        out[...] = np.array(strings, object).reshape(out.shape)

    def checked_bytes(self) -> Iterator[bytes]:
        """The stored form in pieces, once it has matched its checksum."""
        self.confirm()
        yield from self._source.pieces()

    def confirm(self) -> None:
        if self.entry.code == VARIANT:
            deque(self._variant_spans(), maxlen=0)
        else:
            self._check_strings()

    def _string_spans(self) -> Iterator[Ids]:
        """Each string's start and size in the stored form, in batches, once that is checked."""
        start = self._check_strings()
        for lengths, _ in self._lengths():
            ends = start + lengths.cumsum()
            yield np.stack([ends - lengths, lengths], axis=1)
            start = int(ends[-1])

    def _check_strings(self) -> int:
        """Check the lengths and the checksum. Returns where the first string starts."""
        crc = total = position = 0
        for lengths, position in self._lengths():  # noqa: B007
            crc = crc_of("crc32c", lengths.astype("<u4").tobytes(), crc)
            total += int(lengths.sum())
        if position + 4 + total != self._source.size:
            raise self._damaged("has lengths that do not add up")
        self._compare(self._checksum(position, self._source.size, crc))
        return position + 4

    def _lengths(self) -> Iterator[tuple[Ids, int]]:
        """The leading varints in batches, each with the offset after it."""
        position, left = 0, math.prod(self.shape)
        while left:
            stop = position + min(_MAX_LENGTH_BYTES * left, 64 * KIB)
            data = np.frombuffer(self._source.read(position, stop), np.uint8)
            ends = np.flatnonzero(data < 0x80)[:left] + 1
            widths = np.diff(ends, prepend=0)
            if not len(ends) or widths.max() > _MAX_LENGTH_BYTES:
                raise self._damaged("has an impossible length")
            starts = ends - widths
            shifts = 7 * (np.arange(ends[-1]) - np.repeat(starts, widths))
            digits = (data[: ends[-1]] & 0x7F).astype(np.int64) << shifts
            position, left = position + int(ends[-1]), left - len(ends)
            yield np.add.reduceat(digits, starts), position

    def _variant_spans(self) -> Iterator[tuple[int, int]]:
        """A variant is its length, its bytes, and the four bytes of a running checksum."""
        crc = position = 0
        for _ in range(math.prod(self.shape)):
            head = self._source.read(position, position + 10)
            try:
                size, width = read_varint(head, 0)
            except ValueError:
                raise self._damaged("has an impossible length") from None
            start, position = position + width, position + width + size + 4
            if position > self._source.size:
                raise self._damaged("has lengths that do not add up")
            crc = self._checksum(start, position, crc_of("crc32c", struct.pack("<Q", size), crc))
            yield start, size
        self._compare(crc)

    def _checksum(self, start: int, stop: int, crc: int) -> int:
        for piece in self._source.part(start, stop - start).pieces():
            crc = crc_of("crc32c", piece, crc)
        return crc

    def _compare(self, crc: int) -> None:
        if crc != self.entry.crc:
            raise self._damaged("does not match its checksum")

    def _damaged(self, cause: str) -> CorruptCheckpointError:
        return damaged(self._source.file.url, f"tensor {self._name!r} {cause}")
