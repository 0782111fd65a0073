"""Carrying out a layout: the one writer that serves every format."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from warmstart._core.crc import Bytes, crc_of
from warmstart._core.layout import (
    Computed,
    Layout,
    PackedFile,
    Segment,
    Streamed,
    TensorBytes,
    segment_size,
)
from warmstart._core.storage import Sink, Transaction
from warmstart._engine.execution import Execution, Schedule, Step
from warmstart._engine.targets import ChunkTarget, FileTarget, Target, joined

CheckedSpan = tuple[int, int, int]
"""Offset, size and CRC-32C of bytes that belong to no tensor."""


@dataclass
class Receipt:
    """The checksums of all that a layout wrote."""

    tensors: dict[str, int] = field(default_factory=dict)
    spans: dict[str, list[CheckedSpan]] = field(default_factory=dict)


@dataclass(frozen=True)
class _LayoutWriter:
    layout: Layout
    work: Mapping[str, tuple[Step, Schedule]]
    transaction: Transaction
    execution: Execution
    receipt: Receipt = field(default_factory=Receipt)

    def write_tensor(self, name: str, target: Target) -> None:
        step, schedule = self.work[name]
        written = joined(target.algorithm, schedule.run(target, self.execution))
        assert written.size == math.prod(step.shape) * step.dtype.itemsize, name
        self.receipt.tensors[name] = written.checksum

    def write_file(self, file: PackedFile) -> None:
        sink = self.transaction.create(file.url, file.size)
        spans = self.receipt.spans[file.url] = []
        offsets = accumulate(map(segment_size, file.segments), initial=0)
        placed = zip(offsets, file.segments, strict=False)
        try:
            for offset, segment in sorted(placed, key=lambda pair: _is_written_last(pair[1])):
                size = segment_size(segment)
                if isinstance(segment, TensorBytes):
                    step, _ = self.work[segment.name]
                    itemsize, algorithm = step.dtype.itemsize, self.layout.checksum
                    assert size == math.prod(step.shape) * itemsize, segment.name
                    self.write_tensor(
                        segment.name, FileTarget(sink, offset, step.shape, itemsize, algorithm)
                    )
                elif size:
                    spans.append((offset, size, self._write_pieces(sink, offset, segment)))
        except BaseException:
            sink.abandon()
            raise
        sink.close()

    def _write_pieces(self, sink: Sink, offset: int, segment: Segment) -> int:
        pieces: Iterable[Bytes]
        if isinstance(segment, Streamed):
            pieces = segment.make()
        elif isinstance(segment, Computed):
            pieces = [segment.make(self.receipt.tensors)]
        else:
            assert isinstance(segment, bytes)
            pieces = [segment]
        position, checksum = offset, 0
        for piece in filter(len, pieces):
            data = memoryview(piece).cast("B")
            sink.write(position, data)
            position += len(data)
            checksum = crc_of("crc32c", data, checksum)
            self.execution.advance()
        assert position - offset == segment_size(segment)
        return checksum


def _is_written_last(segment: Segment) -> bool:
    return isinstance(segment, Computed) and segment.is_written_last


def write_layout(
    layout: Layout,
    work: Mapping[str, tuple[Step, Schedule]],
    transaction: Transaction,
    execution: Execution,
) -> Receipt:
    """Stage every file of `layout`. `work` says how each of its tensors is made."""
    writer = _LayoutWriter(layout, work, transaction, execution)
    for name, files in layout.chunked.items():
        writer.write_tensor(name, ChunkTarget(transaction.stage, files, layout.checksum))
    for file in layout.files:
        writer.write_file(file)
    return writer.receipt
