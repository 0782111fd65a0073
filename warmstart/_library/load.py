"""Run a job into memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from warmstart._core.arrays import Array
from warmstart._core.errors import ArgumentError, JobError, UnknownTensorError
from warmstart._core.findings import notice
from warmstart._core.monitor import Monitor
from warmstart._core.phrases import suggest
from warmstart._engine.execution import Execution, make_array
from warmstart._engine.runner import ThreadRunner
from warmstart._engine.steps import CopyStep
from warmstart._job.report import Report
from warmstart._library.run import JobLike, PathLike, with_settings
from warmstart._planner.context import JobContext, job_context
from warmstart._planner.plan import Plan, make_plan
from warmstart._planner.reporting import planned_report
from warmstart._planner.scheduling import schedule_arrays
from warmstart._planner.vocabularies import AlignedRows
from warmstart._run.existing import prepare_destinations
from warmstart._run.job import expand, measured, write_plan


class Arrays(Mapping[str, Array]):
    """The new tensors by name, with the job's `report`. Tied names share one array."""

    def __init__(
        self, arrays: Mapping[str, Array], report: Report, vocabularies: Mapping[str, AlignedRows]
    ) -> None:
        self._arrays, self._vocabularies = arrays, vocabularies
        self.report = report

    def tokens(self, vocabulary: str) -> list[str | None]:
        """The token of each new row. Unnamed rows are None, and left off at the end."""
        if vocabulary not in self._vocabularies:
            known = ", ".join(map(repr, self._vocabularies)) or "none"
            raise ArgumentError(f"The job has no vocabulary {vocabulary!r}. It has {known}.")
        return self._vocabularies[vocabulary].tokens()

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            raise UnknownTensorError(f"The job makes no tensor {name!r}.{suggest(str(name), self)}")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"<Arrays {', '.join(f'{n}{list(a.shape)}' for n, a in self.items())}>"


def load(
    job: JobLike,
    *,
    roots: Sequence[PathLike] | None = None,
    monitor: Monitor | None = None,
    scratch: PathLike | None = None,
    threads: int | None = None,
) -> Arrays:
    """Run a job and return its tensors as numpy arrays. The arguments are those of `run`.

    A job with an `output` writes nothing. Without one, `save_vocab` and `save_map` are written.
    """
    job, settings = with_settings(job, roots, monitor, scratch, threads)
    if job.dry_run:
        raise JobError("warmstart.load cannot make a dry run. Call warmstart.run instead.")
    saves = any(v.save_vocab or v.save_map for v in job.vocabularies.values())
    # The arrays may still need the spilled vocabularies, so their scratch files stay open.
    with job_context(job, settings, keep_scratch=True) as context:
        save = saves and not job.output and not prepare_destinations(context)
        # Only tensors are returned, so the planner must not count on an output's other values.
        in_memory = replace(context, job=context.job.model_copy(update={"output": None}))
        plan = make_plan(in_memory, expand(in_memory))
        if saves and job.output:
            notice(
                "warmstart.load writes neither `output` nor the files that belong with it, so "
                "`save_vocab` and `save_map` were not written. Use the result's tokens()."
            )
        arrays, report = load_plan(context, plan)
        if save:
            write_plan(context, plan, ThreadRunner())
        return Arrays(arrays, measured(report, context), plan.vocabularies)


def load_plan(
    context: JobContext, plan: Plan, *, with_copies: bool = True
) -> tuple[dict[str, Array], Report]:
    listed = [t for t in plan.tensors if not plan.sources.is_bookkeeping(t.sources[0])]
    tensors = [tensor for tensor in listed if with_copies or tensor.action != "copied"]
    distinct = {tensor.values: tensor for tensor in reversed(tensors)}
    schedules = schedule_arrays(
        context, [t for t in distinct.values() if not t.step.dtype.hasobject]
    )
    report = planned_report(plan, schedules, {tensor.name for tensor in listed})
    context.findings.refuse_doubts()
    if context.job.dry_run:
        return {}, report.model_copy(update={"dry_run": True})
    made = {}
    with closing(ThreadRunner()) as runner:
        execution = Execution(runner, context.scratch, context.monitor, schedules.total_bytes)
        for values, tensor in reversed(distinct.items()):
            if isinstance(tensor.step, CopyStep) and tensor.step.dtype.hasobject:
                made[values] = tensor.step.source.read()
            else:
                made[values] = make_array(tensor.step, schedules.by_name[tensor.name], execution)
            context.budget.leave_out(made[values].nbytes)
    context.findings.refuse_doubts()
    return {tensor.name: made[tensor.values] for tensor in tensors}, report
