"""The files of `save_vocab` and `save_map`."""

from collections.abc import Iterable, Iterator

import numpy as np
from zlib_ng import zlib_ng

from warmstart._checkpoints.npy import header_bytes
from warmstart._core.arrays import bytes_of
from warmstart._core.errors import OutputFormatError
from warmstart._core.layout import PackedFile, Streamed
from warmstart._core.row_map import RowMap
from warmstart._vocab.batches.spill import blocks
from warmstart._vocab.batches.store import new_store
from warmstart._vocab.formats.model import Saving
from warmstart._vocab.formats.registry import FORMATS, format_by_suffix
from warmstart._vocab.sides.side import Side

_MAP_BLOCK_ROWS = 1 << 16
_GZIP_WINDOW = 31
_GZIP_FEED_BYTES = 1 << 16


def vocab_file(url: str, side: Side, column: str | None) -> PackedFile:
    """The file is made now, so that its size is known and nothing is refused later."""
    name = format_by_suffix(url)
    write = getattr(FORMATS[name].load(), "write", None)
    if write is None:
        raise OutputFormatError(
            f"save_vocab {url} names a {name} file, which holds more than tokens and cannot be "
            "written. Give it a name that ends in .txt, .json, .csv or .parquet."
        )
    tokens = side.tokens
    if not tokens.count:
        raise OutputFormatError(f"save_vocab {url} would have no tokens. Remove `save_vocab`.")
    is_stable = tokens.absences is not None or side.listing.saved_rows
    absences = tokens.absences_at if is_stable else None
    rows = side.listed_rows
    if tokens.absences is not None and not side.has_rows_behind:  # Its padding is free rows.
        rows = range(rows.start, side.num_rows)
    saving = Saving(url, side.listed, side.has_gaps, tokens.ids is not None, column, rows, absences)
    pieces = write(saving)
    spool = new_store(side.space)
    kept = []
    for piece in _zipped(pieces) if url.lower().endswith(".gz") else pieces:
        if piece:
            kept.append(spool.keep(np.frombuffer(piece, np.uint8)))
        side.space.advance()
    return PackedFile(url, [Streamed(sum(map(len, kept)), lambda: (p[:].data for p in kept))])


def _zipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """zlib-ng's output depends on where its input is cut, and `pieces` on the threads."""
    compressor, held = zlib_ng.compressobj(wbits=_GZIP_WINDOW), bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= _GZIP_FEED_BYTES:
            yield compressor.compress(held[:_GZIP_FEED_BYTES])
            del held[:_GZIP_FEED_BYTES]
    yield compressor.compress(held) + compressor.flush()


def map_file(url: str, row_map: RowMap) -> PackedFile:
    def pieces() -> Iterator[memoryview]:
        for block in blocks(range(row_map.num_new), _MAP_BLOCK_ROWS):
            old_ids = np.maximum(row_map.old_ids(block.start, block.stop), -1)
            yield bytes_of(old_ids.astype("<i8", copy=False))

    header = header_bytes((row_map.num_new,), np.dtype(np.int64))
    return PackedFile(url, [header, Streamed(8 * row_map.num_new, pieces)])
