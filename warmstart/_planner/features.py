"""`init: features`. It is fitted while planning, so a dry run tells what the features explain."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import InitError
from warmstart._core.fill import Initializer
from warmstart._core.findings import notice
from warmstart._core.row_map import MAX_ROWS
from warmstart._core.sizes import MIB
from warmstart._core.tensor import Tensor
from warmstart._fills.blas import one_blas_thread
from warmstart._fills.features.attributes import AttributeTable
from warmstart._fills.features.fitting import fit, fit_memory
from warmstart._fills.features.predicted import Predicted, store_rows
from warmstart._fills.vectors import TILE, Floats, TokenVectors
from warmstart._job.tensor_keys import InitOptions
from warmstart._planner.context import JobContext
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.features.table import TableReader

_LIBRARY_BYTES, _LEAST_WORKING_BYTES, _MOST_WORKING_BYTES = 64 * MIB, 32 * MIB, 256 * MIB


def _require(context: JobContext, size: int, purpose: str) -> None:
    def later() -> int:
        # With a larger budget the vocabularies keep more: up to a third of it.
        return (context.budget.used() + size) // 2

    context.budget.require(size, purpose, later=later)


def read_attributes(
    context: JobContext, init: InitOptions, aligned: object
) -> AttributeTable | None:
    """None if no row is new. The table's columns are checked all the same."""
    if not isinstance(aligned, Aligned):
        raise InitError(
            f"The features of {init.path} can only fill a tensor that follows one of the job's "
            "`vocabularies`. Use another `init`."
        )
    budget = context.budget
    _require(context, _LIBRARY_BYTES + _LEAST_WORKING_BYTES, f"to read {init.path}")
    memory = min(budget.available() - _LIBRARY_BYTES, _MOST_WORKING_BYTES) // 2
    threads, overhead = context.settings.thread_count, budget.limit - memory
    space = Workspace(context.storage, context.scratch, context.monitor, memory, threads, overhead)
    with np.errstate(over="ignore"):  # What float32 cannot hold counts as missing.
        reader = TableReader(init, space)
        return reader.read(aligned) if aligned.row_map.num_missing else None


def predicted_rows(
    context: JobContext,
    name: str,
    tensor: Tensor,
    axis: int,
    table: AttributeTable,
    fallback: Initializer | None,
) -> Predicted:
    rows = TokenVectors(tensor, axis, context.job.max_rows_in_memory or MAX_ROWS)
    if rows.max_rows < min(table.num_old, 5 * TILE):
        notice(
            f"Fitting {name!r} to features holds up to {5 * TILE:,} old rows, more than "
            f"max_rows_in_memory ({rows.max_rows:,}), so that no limit changes the result."
        )
    _require(context, fit_memory(table, rows), f"to fit {name!r} to its features")

    def tiles() -> Iterator[tuple[Ids, Floats]]:
        for attributes in table.new():
            context.monitor.advance("fit", 1, 1)
            yield attributes.positions % TILE, predictor(attributes)

    with one_blas_thread(), np.errstate(all="ignore"):
        predictor = fit(name, table, rows, partial(context.monitor.advance, "fit"))
        stored = store_rows(name, context.scratch.create(), rows, tiles())
    return Predicted(stored, table.num_new, predictor.explained, fallback)
