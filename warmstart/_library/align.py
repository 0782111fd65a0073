"""Match two vocabularies, without a checkpoint."""

import os
import weakref
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.findings import as_python_warnings
from warmstart._core.monitor import Unmonitored
from warmstart._core.sizes import GIB
from warmstart._job.model import Job
from warmstart._job.paths import resolve_paths
from warmstart._job.settings import Settings
from warmstart._storage.router import Router
from warmstart._storage.scratch import Scratch
from warmstart._vocab.align import align_vocabulary
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.workspace import Workspace

VocabularyLike = str | os.PathLike[str] | Mapping[Any, Any] | Iterable[str | bytes | float]
_NAME = "vocabulary"


class Alignment:
    """How the rows of a new vocabulary follow from an old one's. The counts are the report's."""

    def __init__(self, aligned: Aligned) -> None:
        self._aligned = aligned
        report = aligned.report
        self.old_ids: Ids = np.maximum(aligned.row_map.old_ids(0, report.num_rows), -1)
        """For each new row its old row, or -1."""
        self.num_old = report.num_old
        self.num_new = report.num_new
        self.num_present = report.num_present
        self.num_missing = report.num_missing
        self.num_dropped = report.num_dropped
        self.num_aliased = report.num_aliased
        self.num_reset = report.num_reset
        self.num_rows = report.num_rows
        self.missing_sample = report.missing_sample
        self.dropped_sample = report.dropped_sample

    @cached_property
    def tokens(self) -> list[str | None]:
        """The token of each new row, up to the last that has one. A row without one is None."""
        return self._aligned.tokens()

    def __repr__(self) -> str:
        return (
            f"Alignment(num_present={self.num_present}, num_missing={self.num_missing}, "
            f"num_dropped={self.num_dropped}, num_rows={self.num_rows})"
        )


def align(
    old: VocabularyLike,
    new: VocabularyLike,
    mode: Literal["replace", "append", "stable"] = "replace",
    *,
    aliases: Mapping[Any, Any] | str | os.PathLike[str] | None = None,
    reset: VocabularyLike | None = None,
    keep_absent: int | None = None,
    spelling: Literal["exact"] | None = None,
    max_memory: int | str = GIB,
) -> Alignment:
    """Match `new` to `old`. Each is a list of tokens, a path, or a dict as in a job."""
    keys: dict[str, object] = {"old": old, "new": new, "mode": mode, "spelling": spelling}
    keys |= {"aliases": aliases, "reset": reset, "keep_absent": keep_absent}
    job = Job(vocabularies={_NAME: keys}, max_memory=max_memory)
    space = library_workspace(job.max_memory)
    space.moves_rows = False
    spec = resolve_paths(job, None, space.storage).vocabularies[_NAME]
    try:
        with as_python_warnings():
            alignment = Alignment(align_vocabulary(_NAME, spec, space, None))
    except BaseException:
        space.scratch.close()
        raise
    # `tokens` is read on first use, perhaps from scratch.
    weakref.finalize(alignment, space.scratch.close)
    return alignment


def library_workspace(max_memory: int = GIB) -> Workspace:
    """What a call that takes no settings aligns with: a job's defaults."""
    return Workspace(Router(), Scratch(), Unmonitored(), max_memory, Settings().thread_count)
