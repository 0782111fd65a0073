"""Which bytes of the sources a job will read, so that the disk can bring them meanwhile."""

from collections.abc import Iterable

from warmstart._core.row_map import RowMap
from warmstart._core.sizes import MIB
from warmstart._core.tensor import Tensor
from warmstart._engine.execution import Step
from warmstart._engine.steps import CopyStep, RemapStep
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._planner.context import JobContext
from warmstart._storage.local.read_ahead import Span

_SMALLEST_BYTES = MIB
_MOST = 0.5
"""A table is read ahead if this share of its rows is wanted. Then next to no page is skipped."""


def spans_while_aligning(context: JobContext, tensors: Iterable[Tensor]) -> list[Span]:
    """All of `tensors`, if the sizes of the vocabularies' files suggest that most rows stay."""
    storage = context.unrecorded_storage()

    def keeps_most(spec: Vocabulary) -> bool:
        old, new = (x.path and storage.find(x.path) for x in (spec.old, spec.new))
        is_large = bool(old and new and new.size >= _MOST * old.size and spec.new.limit is None)
        return spec.mode != "replace" or is_large

    specs = context.job.vocabularies.values()
    return _spans(tensors) if specs and all(map(keeps_most, specs)) else []


def spans_while_moving(steps: Iterable[Step]) -> list[Span]:
    """The sources of those steps that want most of theirs."""

    def keeps_most(row_map: RowMap) -> bool:
        return row_map.num_copied >= _MOST * row_map.num_old

    return _spans(
        step.source
        for step in steps
        if isinstance(step, CopyStep)
        or (isinstance(step, RemapStep) and all(map(keeps_most, step.maps.values())))
    )


def _spans(tensors: Iterable[Tensor]) -> list[Span]:
    large = (tensor for tensor in tensors if tensor.nbytes >= _SMALLEST_BYTES)
    return [*dict.fromkeys((*place, x.nbytes) for x in large if (place := x.locate()))]
