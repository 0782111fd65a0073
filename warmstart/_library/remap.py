"""Remap one array or torch tensor in memory."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from warmstart._checkpoints.model import Checkpoint
from warmstart._core.arguments import array_of_numbers, whole_number
from warmstart._core.errors import ArgumentError, ShapeError, VocabSizeError
from warmstart._core.findings import as_python_warnings
from warmstart._core.tensor import ArrayTensor
from warmstart._job.model import Job
from warmstart._job.settings import Settings
from warmstart._library.align import Alignment, VocabularyLike
from warmstart._library.live.tensors import LiveTensor, is_torch
from warmstart._library.load import load_plan
from warmstart._planner.context import JobContext, job_context
from warmstart._planner.plan import Expansion, Plan, make_plan
from warmstart._planner.sources import Source, Sources

_NAME = "array"
_NO_BUDGET = 1 << 40


def remap(
    array: Any,
    old: VocabularyLike | Alignment,
    new: VocabularyLike | None = None,
    axis: int = 0,
    init: str | Mapping[str, Any] | None = None,
    seed: int = 0,
    *,
    spelling: Literal["exact"] | None = None,
) -> Any:
    """Return a copy of `array` in which `axis` follows the vocabulary `new` instead of `old`.

    A torch tensor gives a torch tensor, and anything else a numpy array. `old` and `new` are
    tokens, paths, or dicts as in a job; what `align` returned stands for both. Without `init`, new
    rows are the mean, and an array of integers that gets any is refused. Warnings are Python
    warnings.
    """
    aligned = {"tokens": old._aligned} if isinstance(old, Alignment) else {}
    if (new is not None or spelling is not None) if aligned else new is None:
        raise ArgumentError(
            "Give `old` and `new`, or else an alignment alone, with `axis` and `init` by name."
        )
    live = LiveTensor(_NAME, array) if is_torch(array, "Tensor") else None
    table = live.values() if live else array_of_numbers("array", array)
    axis = whole_number("axis", axis)
    if not -table.ndim <= axis < table.ndim:
        raise ShapeError(f"An array of shape {list(table.shape)} has no axis {axis}. Check `axis`.")
    axis %= table.ndim
    moved = axis if axis < 2 else 0  # A job has only `rows` and `cols`.
    vocabulary = {"old": [], "new": []} if aligned else {"old": old, "new": new}
    axes = {"rows": moved == 0 and "tokens", "cols": moved == 1 and "tokens"}
    job = Job(
        source=_NAME,
        vocabularies={"tokens": {**vocabulary, "spelling": spelling}},
        tensors=[{"name": _NAME, "init": init, **axes}],
        seed=seed,
        max_memory=_NO_BUDGET,
    )
    if aligned:
        job = job.model_copy(update={"vocabularies": {}})
    tensors = {_NAME: ArrayTensor(np.moveaxis(table, axis, moved))}
    expansion = Expansion(Sources(Source(Checkpoint("the array", "npy", tensors, ()))), aligned)
    with as_python_warnings():
        with job_context(job, Settings()) as context:
            arrays, _ = load_plan(context, _planned(context, expansion))
        context.findings.hand_on()
    result = np.ascontiguousarray(np.moveaxis(arrays[_NAME], moved, axis))
    return live.like(result) if live else result


def _planned(context: JobContext, expansion: Expansion) -> Plan:
    try:
        return make_plan(context, expansion)
    except VocabSizeError as error:
        if not re.search(r"`(rows|cols)", str(error)):
            raise
        raise VocabSizeError(
            f"{error} Only a job has rules: write one for warmstart.load or remap_module. Or give "
            "`remap` the array with each token once on `axis`: reshaped to [tokens, k, ...] for "
            "adjacent rows, and else cut into its blocks."
        ) from None
