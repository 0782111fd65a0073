"""The most memory that a job's vocabularies can need, for a refusal to name."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np

from warmstart._core.errors import WarmstartError
from warmstart._core.monitor import Unmonitored
from warmstart._core.sizes import GIB
from warmstart._core.storage import Storage
from warmstart._job.vocabulary_keys import Vocabulary, VocabularySource
from warmstart._storage.scratch import Scratch
from warmstart._vocab.batches.records import MAX_TOKEN_BYTES, MEMORY_PER_TOKEN_BYTE
from warmstart._vocab.batches.store import MAX_STORE_BYTES
from warmstart._vocab.batches.workspace import MINIMUM_MEMORY, Workspace, memory_to_join
from warmstart._vocab.changes.lists import listed_sources
from warmstart._vocab.formats import json
from warmstart._vocab.formats.model import UNZIPPED_GROWTH, Listing
from warmstart._vocab.formats.registry import FORMATS, format_by_suffix, stored_format

_KEPT_PER_ROW = 24
"""The row map, and what the stores note beside a token."""
_MAX_SCANNED = 16 * GIB
"""Ends the look at a file that unzips without end."""


@dataclass
class _FileSizes:
    """Bounds for one side."""

    size: int = 0
    tokens: int = 0
    longest: int = 0
    parsing: int = 0


def memory_for_vocabularies(specs: Sequence[Vocabulary], storage: Storage, later: int = 0) -> int:
    """Free memory that is enough to align `specs` in turn, and to have `later` bytes left.

    It scans the files, holding a few MiB, so it is for the way to a refusal only.
    """
    needed = later
    for spec in reversed(specs):
        sides = [_extent(source, storage) for source in _sources(spec)]
        working = max(
            MINIMUM_MEMORY,
            memory_to_join(sum(2 * side.size + 16 * side.tokens for side in sides)),
            *(max(side.parsing, side.longest * MEMORY_PER_TOKEN_BYTE) for side in sides),
        )
        rows = max(sum(side.tokens for side in sides), spec.new.num_rows or spec.old.num_rows or 0)
        stores = 2 * min(2 * MAX_STORE_BYTES, sum(side.size for side in sides))
        # An alignment keeps less than half of what it is given, and parsing leaves some litter.
        kept = min(needed, rows * _KEPT_PER_ROW + stores) + working // 8
        needed = max(working, needed + kept)
    # Once a library is loaded, each later vocabulary still leaves room for it.
    return needed + sum(sorted(library_memory(spec, storage) for spec in specs)[-2:])


def library_memory(spec: Vocabulary, storage: Storage) -> int:
    """What the libraries for its formats hold."""
    names = [stored_format(source, storage) for source in _sources(spec)]
    names.append(format_by_suffix(spec.save_vocab or ""))
    return max(FORMATS[name].library_memory for name in names)


def _sources(spec: Vocabulary) -> list[VocabularySource]:
    return [spec.old, spec.new, *listed_sources(spec)]


def _extent(source: VocabularySource, storage: Storage) -> _FileSizes:
    if source.path is None:
        lengths = [4 * len(token) for token in source.tokens or ()]
        return _FileSizes(sum(lengths), len(lengths), max(lengths, default=0))
    extent = _FileSizes()
    # A fault in the file is for the job itself to name.
    with closing(Scratch()) as scratch, suppress(WarmstartError):
        space = Workspace(storage, scratch, Unmonitored(), 2 * MINIMUM_MEMORY, 1)
        _measure(Listing(source, source.path, space), stored_format(source, storage), extent)
    return extent


def _measure(listing: Listing, name: str, extent: _FileSizes) -> None:
    storage = listing.space.storage
    if name == "keras":
        from warmstart._checkpoints.keras.archive import KerasArchive
        from warmstart._checkpoints.keras.lookups import parsing_memory

        extent.parsing = parsing_memory(KerasArchive(storage, listing.url))
        extent.size, extent.tokens = extent.parsing // 3, extent.parsing // 6
    elif name in ("pickle", "torch", "yaml"):
        parsing = FORMATS[name].load().parsing_memory
        extent.parsing = (
            sum(map(parsing, listing.text_pieces())) if name == "yaml" else parsing(listing)
        )
        extent.size, extent.tokens = extent.parsing // 4, extent.parsing // 40
    elif FORMATS[name].content == "lines" or name in ("json", "tiktoken"):
        _scan(listing.text_pieces(), extent, is_json=name == "json")
    else:
        is_folder = storage.is_folder(listing.url)
        for file in storage.list(listing.url, recursive=False) if is_folder else [listing.file()]:
            size = file.size
            if name == "sentencepiece" or (name == "parquet" and listing.is_zipped(file)):
                size = sum(map(len, listing.pieces(file)))
                extent.parsing = max(extent.parsing, UNZIPPED_GROWTH * size)
            extent.size += size
        # Distinct tokens take about three bytes or more, however they are packed.
        extent.tokens = extent.size // (16 if name == "word2vec" else 3)


def _scan(pieces: Iterable[bytes], extent: _FileSizes, *, is_json: bool) -> None:
    unfinished = 0
    for piece in pieces:
        ends = np.flatnonzero(np.frombuffer(piece, np.uint8) == ord("," if is_json else "\n"))
        lengths = np.diff(ends, prepend=-1 - unfinished, append=len(piece))
        unfinished = int(lengths[-1]) - 1
        extent.longest = min(MAX_TOKEN_BYTES, max(extent.longest, int(lengths.max())))
        extent.size, extent.tokens = extent.size + len(piece), extent.tokens + len(ends)
        extent.parsing += json.parsing_memory(piece) if is_json else 0
        if extent.size > _MAX_SCANNED or unfinished > MAX_TOKEN_BYTES:
            break
