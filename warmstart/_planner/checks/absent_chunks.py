"""Doubts about trained values that a zarr store may have lost.

zarr leaves out a chunk that holds only the fill value, so an unfinished copy looks sound.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import islice

from warmstart._checkpoints.registry import read_checkpoint
from warmstart._core.boxes import shape_of
from warmstart._core.errors import AbsentChunksError
from warmstart._core.findings import doubt
from warmstart._core.memory import require_memory
from warmstart._core.phrases import first_few, pasted
from warmstart._core.tensor import Absence, Tensor
from warmstart._core.urls import name_of
from warmstart._job.binding import Binding
from warmstart._job.model import Job
from warmstart._job.tensor_keys import InitOptions
from warmstart._optimizer_state.names import find_clues
from warmstart._optimizer_state.roles import ACCUMULATORS, AVERAGES, role_word
from warmstart._planner.binding import Bound
from warmstart._planner.context import JobContext
from warmstart._planner.sources import Sources, matching

_BORDERS_READ = 16


def check_absent_chunks(
    context: JobContext, sources: Sources, kept: Mapping[str, Tensor], bound: Bound
) -> None:
    """A remapped variable may lack no chunk. Any other tensor needs evidence against it."""
    _check_lost(context.job, sources)
    others = [([name], tensor) for name, tensor in kept.items() if name not in bound.tables]
    for are_tables, group in (True, _tables(context, sources, bound.tables)), (False, others):
        for names, tensor in group:
            if any(matching(pattern, names) for pattern in context.job.allow_absent_chunks):
                continue
            if not (absence := tensor.absence(thorough=are_tables)):
                continue
            if are_tables or (
                not _may_start_at_zero(names[0], sources, bound) and _is_dense(tensor, absence)
            ):
                doubt(
                    AbsentChunksError(
                        f"{absence} If the copy is unfinished, copy it again. If those rows were "
                        "never written or hold only that value, add "
                        f"{pasted('allow_absent_chunks', names[:1])}."
                    )
                )


def _check_lost(job: Job, sources: Sources) -> None:
    if not any(source.checkpoint.lost for source in sources.all):
        return
    lost = [n for n, ((source, own), _) in sources.entries.items() if own in source.checkpoint.lost]
    wanted = {name for pattern in job.include or ["*"] for name in matching(pattern, lost)}
    if names := sorted(wanted.difference(*(matching(pattern, lost) for pattern in job.exclude))):
        doubt(
            AbsentChunksError(
                f"The output would lack {first_few(names)}, where the source has chunks but no "
                "metadata. If the copy is unfinished, copy it again. If they are no part of the "
                f"model, add {pasted('exclude', names)}."
            )
        )


def _may_start_at_zero(name: str, sources: Sources, bound: Bound) -> bool:
    """Such optimizer state is all zeros wherever no row was updated."""
    clue = find_clues(sources.tensors, sources.slots).get(name)
    is_state = clue is not None or name in bound.variable_of
    return is_state and role_word(clue.role if clue else None) not in ACCUMULATORS | AVERAGES


def _is_dense(tensor: Tensor, absence: Absence) -> bool:
    """Whether the fill value stops just at the chunks' edges, as a real region seldom does."""
    borders = [*islice(absence.borders, _BORDERS_READ)]
    for box in borders:
        size = tensor.read_memory + 2 * tensor.dtype.itemsize * math.prod(shape_of(box))
        require_memory(size, "to look at an array that lacks chunks")
        rows = tensor.read(box).reshape(-1, shape_of(box)[-1] if len(box) > 1 else 1)
        is_fill = rows != rows if absence.fill != absence.fill else rows == absence.fill
        if is_fill.all(axis=1).any() or is_fill.mean() > 0.1:
            return False
    # Chunks of one row have an edge wherever a region could end.
    return any(math.prod(shape_of(box)[:-1] or shape_of(box)) > 1 for box in borders)


def _tables(
    context: JobContext, sources: Sources, variables: Mapping[str, Binding]
) -> Iterator[tuple[list[str], Tensor]]:
    """Each with the names that a job may give it. A fill's table also goes by its path."""
    for name, binding in variables.items():
        yield [name], sources.tensors[name]
        init = binding.init
        while isinstance(init, InitOptions):
            if init.path and (context.storage.is_folder(init.path) or "zarr" in name_of(init.path)):
                steps = init.path.split("/")
                paths = ["/".join(steps[-count:]) for count in range(1, len(steps) + 1)]
                for own, tensor in read_checkpoint(context.storage, init.path).tensors.items():
                    yield [n for n in (*paths, own) if n not in sources.tensors], tensor
            init = init.fallback
