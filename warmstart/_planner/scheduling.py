"""Fitting each step of a plan into the memory and the scratch space that are left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from warmstart._core.layout import TensorBytes
from warmstart._core.memory import RECORD_BYTES, RESERVE
from warmstart._core.row_map import MAX_ROWS
from warmstart._core.sizes import MIB
from warmstart._core.urls import is_remote
from warmstart._engine.execution import Schedule, Step
from warmstart._engine.limits import Limits
from warmstart._job.paths import stated_inputs
from warmstart._planner.context import JobContext
from warmstart._planner.outputs import Output
from warmstart._planner.tensors import PlannedTensor

_STREAM_BYTES = 4 * MIB
"""What writing a saved vocabulary or a side file holds."""


@dataclass(frozen=True)
class Schedules:
    by_name: dict[str, Schedule]
    """For each tensor that is made. A tied name that shares its values has none."""
    total_bytes: int
    scratch_bytes: int
    projected_memory: int

    def work_of(self, output: Output) -> dict[str, tuple[Step, Schedule]]:
        made = {n: t for n, t in (output.tensors or {}).items() if t.name in self.by_name}
        return {name: (tensor.step, self.by_name[tensor.name]) for name, tensor in made.items()}


def schedule_outputs(
    context: JobContext, outputs: Sequence[Output], *, discarded: bool = False, to_publish: int = 0
) -> Schedules:
    """Outputs that are `discarded` as they are made cannot hold rows that wait for their place.

    `to_publish` is memory that is needed once the tensors are written.
    """
    records = sum(len(output.tensors or {}) + len(output.layout.files) for output in outputs)
    limits = _limits(context, outputs, records)
    work: list[tuple[PlannedTensor, Limits]] = []
    for output in outputs:
        tensors, layout = output.tensors or {}, output.layout
        work += [(tensors[n], replace(limits, chunk=f.chunk)) for n, f in layout.chunked.items()]
        packed = replace(limits, rewritable=not (discarded or is_remote(output.url)))
        work += [(tensors[name], packed) for name in layout.packed_tensors]
    streams = any(
        not isinstance(segment, bytes | TensorBytes) and segment.size > MIB
        for output in outputs
        for file in output.layout.files
        for segment in file.segments
    )
    floor = max(to_publish, _STREAM_BYTES if streams else 0)
    return _fit(context, work, limits.memory, floor)


def schedule_arrays(context: JobContext, tensors: Sequence[PlannedTensor]) -> Schedules:
    limits = replace(_limits(context, [], len(tensors)), in_memory=True)
    return _fit(context, [(tensor, limits) for tensor in tensors], limits.memory, 0)


def _limits(context: JobContext, outputs: Sequence[Output], records: int) -> Limits:
    overhead = _transfer_memory(context, outputs) + records * RECORD_BYTES
    memory, rows = context.budget.available() - overhead, context.job.max_rows_in_memory or MAX_ROWS
    if context.settings.dask:
        memory -= context.cluster.library_memory if context.cluster else 0
        return Limits(memory, 1, rows, on_cluster=True)
    return Limits(memory, context.settings.thread_count, rows)


def _transfer_memory(context: JobContext, outputs: Sequence[Output]) -> int:
    """What downloads and an upload hold. Files are written one after the other."""
    uploads = [file.size for o in outputs if is_remote(o.url) for file in o.layout.files]
    downloads = any(map(is_remote, stated_inputs(context.job)))
    if not uploads and not downloads:
        return 0
    from warmstart._storage.objects import READ_MEMORY, upload_memory

    return READ_MEMORY + max(map(upload_memory, uploads), default=0)


def _fit(
    context: JobContext, work: Sequence[tuple[PlannedTensor, Limits]], limit: int, floor: int
) -> Schedules:
    budget = context.budget
    held = budget.limit - RESERVE - limit
    schedules = {tensor.name: tensor.step.schedule(limits) for tensor, limits in work}
    costs = {name: schedule.cost for name, schedule in schedules.items()}
    hungriest = max(costs, key=lambda name: costs[name].memory, default=None)
    memory = max(floor, costs[hungriest].memory if hungriest is not None else 0)
    if memory > limit:
        purpose = "to write the files" if hungriest is None else f"to write {hungriest!r}"
        raise budget.refusal(held + memory, purpose)
    scratch = max((cost.scratch for cost in costs.values()), default=0)
    if scratch and not context.settings.dask:
        context.scratch.require(scratch, "to reorder the rows")
    total = sum(math.prod(tensor.step.shape) * tensor.step.dtype.itemsize for tensor, _ in work)
    # Aligning is over, so its peak is known. The rest is projected.
    projected = max(budget.peak() + MIB, held + memory + RESERVE)
    scratch = max(context.scratch.peak_bytes, context.scratch.held_bytes + scratch)
    return Schedules(schedules, total, scratch, projected)
