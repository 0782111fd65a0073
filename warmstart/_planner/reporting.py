"""The report of a plan, which accounts for every tensor of the source."""

from collections.abc import Collection

from warmstart._engine.execution import Step
from warmstart._engine.steps import RemapStep
from warmstart._fills.features.predicted import Predicted
from warmstart._job.report import Report, StrategyName, TensorReport, VocabularyReport
from warmstart._planner.plan import Plan
from warmstart._planner.scheduling import Schedules
from warmstart._planner.stacks.lanes import ByLane
from warmstart._planner.tensors import PlannedTensor


def planned_report(plan: Plan, schedules: Schedules, written: Collection[str]) -> Report:
    """`written` names the tensors that the output holds."""
    costs = {
        planned.values: schedules.by_name[planned.name].cost
        for planned in plan.tensors
        if planned.name in schedules.by_name
    }
    tensors = [planned for planned in plan.tensors if planned.name in written]
    reports = [
        _made(planned, costs[planned.values].strategy if planned.values in costs else "copy")
        for planned in tensors
    ]
    used, excluded = {name for planned in tensors for name in planned.sources}, set(plan.excluded)
    reports += [
        TensorReport(
            name=name,
            sources=[name],
            action="excluded" if name in excluded else "dropped",
            old_shape=list(tensor.shape),
            shape=None,
            dtype=tensor.dtype.name,
            strategy=None,
            note=plan.dropped.get(name),
        )
        for name, tensor in plan.sources.tensors.items()
        if name not in used
    ]
    return Report(
        vocabularies={name: _vocabulary(plan, name) for name in plan.vocabularies},
        tensors=reports,
        scratch_bytes=schedules.scratch_bytes,
        projected_memory=schedules.projected_memory,
    )


def _vocabulary(plan: Plan, name: str) -> VocabularyReport:
    own = [rewrite for rewrite in plan.rewrites if rewrite.vocabulary == name]
    entries = {
        "stored_in": [rewrite.name for rewrite in own if rewrite.number is None],
        "sizes": {rewrite.name: rewrite.number for rewrite in own if rewrite.number is not None},
    }
    return plan.vocabularies[name].report.model_copy(update=entries)


def _predicted(step: Step) -> list[Predicted]:
    fill = step.initializer if isinstance(step, RemapStep) else None
    fills = [lane.inputs.initializer for lane in fill.lanes] if isinstance(fill, ByLane) else [fill]
    return [fill for fill in fills if isinstance(fill, Predicted)]


def _made(planned: PlannedTensor, strategy: StrategyName) -> TensorReport:
    note, explained = planned.note, None
    if fills := _predicted(planned.step):
        count = sum(fill.count for fill in fills)
        explained = round(sum(fill.count * fill.explained for fill in fills) / count, 4)
        note = note or (
            f"Predicted {count:,} new row{'s' * (count > 1)} from features, which "
            f"explain {explained:.0%} of held-out rows' variance."
        )
    return TensorReport(
        name=planned.name,
        sources=list(planned.sources),
        action=planned.action,
        old_shape=None if planned.old_shape is None else list(planned.old_shape),
        shape=list(planned.step.shape),
        dtype=planned.step.dtype.name,
        strategy=strategy,
        note=note,
        explained_variance=explained,
    )
