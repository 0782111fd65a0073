"""Aligning a job's vocabularies, each against the tensors that it indexes."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from warmstart._core.arrays import Ids
from warmstart._core.errors import (
    JobError,
    LimitError,
    MissingFileError,
    VocabularyError,
    refusal,
)
from warmstart._core.findings import doubt
from warmstart._core.memory import RECORD_BYTES
from warmstart._core.row_map import RowMap
from warmstart._core.sizes import MIB
from warmstart._core.tensor import Tensor
from warmstart._job.model import Job
from warmstart._job.report import VocabularyReport
from warmstart._job.vocabulary_keys import Vocabulary, VocabularySource
from warmstart._planner.context import JobContext
from warmstart._planner.job_memory import features_memory
from warmstart._planner.stacks.sizes import offered
from warmstart._vocab.align import align_vocabulary, minimum_memory
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.needs import library_memory, memory_for_vocabularies
from warmstart._vocab.sides.cluster import suits_a_cluster
from warmstart._vocab.sides.reserved import IndexedAxis
from warmstart._vocab.stored.collision import CollisionVocabulary
from warmstart._vocab.stored.vocabulary import StoredVocabulary


class AlignedRows(Protocol):
    """A vocabulary once it is aligned, whether from two files or from two tokenizers."""

    @property
    def row_map(self) -> RowMap: ...

    @property
    def report(self) -> VocabularyReport: ...

    @property
    def old_sizes(self) -> set[int]:
        """How long a table of the old tokens is, with and without reserved rows and padding."""

    def tokens(self) -> list[str | None]: ...

    def token_blocks(self) -> Iterator[Sequence[str | None]]:
        """The same, some at a time, for more tokens than fit in memory."""

    def old_rows_of(self, tokens: Iterable[str | bytes]) -> Ids: ...

    def new_rows_of(self, tokens: Iterable[str | bytes]) -> Ids: ...

    def missing_rows_in(self, source: VocabularySource) -> tuple[Ids, int]: ...


def check_followed(job: Job, followed: Container[str]) -> None:
    for name in (name for name in job.vocabularies if job.source and name not in followed):
        doubt(
            JobError(
                f"No tensor follows the vocabulary {name!r}, so no rows would move with it. Add "
                f"`{{name: TENSOR, rows: {name}}}` to `tensors`, or remove the vocabulary; a job "
                "without a `source` only aligns."
            )
        )


def align_all(
    context: JobContext,
    tensors: Mapping[str, Tensor],
    indexed: Mapping[str, IndexedAxis],
    stored: Mapping[str, StoredVocabulary | CollisionVocabulary],
) -> dict[str, Aligned]:
    job = context.job
    # Moving rows has a floor too. With it, a refusal names an amount that is enough for both.
    moving = max(map(_least_to_move, tensors.values()), default=0)
    moving += 3 * RECORD_BYTES * len(tensors)  # Each may get a layout and a file of its own.
    moving += features_memory(job)
    budget, storage, scratch = context.budget, context.storage, context.scratch
    held = budget.limit - budget.available()

    def enough() -> int:
        return held + memory_for_vocabularies([*job.vocabularies.values()], storage, moving)

    def align(name: str, vocabulary: Vocabulary) -> Aligned:
        memory = budget.available()
        if memory < minimum_memory(vocabulary, storage):
            raise budget.refusal(enough(), "for this job")
        threads, overhead = context.settings.thread_count, budget.limit - memory + moving
        space = Workspace(storage, scratch, context.monitor, memory, threads, overhead, enough)
        if axis := indexed.get(name):
            axis = replace(axis, stacks=partial(stacks, name))
        space.moves_rows = bool(tensors)
        if name in stored:
            return stored[name].align(space, axis)
        if (cluster := context.cluster) and suits_a_cluster(vocabulary, storage):
            space.cluster, space.scratch, space.threads = cluster, cluster.scratch, 1
            cluster.library_memory = max(
                cluster.library_memory, library_memory(vocabulary, storage)
            )
        return align_vocabulary(name, vocabulary, space, axis)

    def stacks(name: str, num_rows: int) -> str:
        sizes = {n: axis.size for n, axis in indexed.items()}
        sizes |= {n: rows.row_map.num_old for n, rows in aligned.items()} | {name: num_rows}
        return offered(name, indexed[name], {n: sizes[n] for n in job.vocabularies if n in sizes})

    aligned: dict[str, Aligned] = {}
    errors = {}
    # Those that no axis measures come first: they may be what another's table has too many of.
    for name in sorted(job.vocabularies, key=indexed.__contains__):
        try:
            aligned[name] = align(name, job.vocabularies[name])
        except (VocabularyError, MissingFileError, LimitError) as error:
            # The others still have their say. Without its frames, the error holds no tokens.
            errors[name] = error.with_traceback(None)
    if errors:
        raise refusal([errors[name] for name in job.vocabularies if name in errors])
    return {name: aligned[name] for name in job.vocabularies}


def _least_to_move(tensor: Tensor) -> int:
    if tensor.dtype.hasobject:  # Its format carries it over in pieces.
        return 8 * MIB
    width = math.prod(tensor.shape) // max(1, *tensor.shape[:2], 1)
    return tensor.read_memory + 100 * width + 8 * MIB
