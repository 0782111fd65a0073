"""Running a job: plan it, stage its files, and publish them with their manifest."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from warmstart._core.errors import JobError, OutputExistsError
from warmstart._core.storage import Destinations
from warmstart._engine.execution import Execution
from warmstart._engine.runner import Runner, ThreadRunner
from warmstart._engine.writing import write_layout
from warmstart._job.model import Job
from warmstart._job.paths import stated_inputs, stated_outputs
from warmstart._job.report import Report
from warmstart._job.settings import Settings
from warmstart._planner.context import JobContext, job_context, located
from warmstart._planner.outputs import Output, lay_out
from warmstart._planner.plan import Expansion, Plan, make_plan
from warmstart._planner.reading_ahead import spans_while_moving
from warmstart._planner.reporting import planned_report
from warmstart._planner.scheduling import Schedules, schedule_outputs
from warmstart._planner.sources import Sources
from warmstart._planner.vocabularies import AlignedRows
from warmstart._run.destinations import aligning_attempt, destinations_of, stated_destinations
from warmstart._run.existing import clear_way, once_published, prepare_destinations
from warmstart._run.manifest import manifest_url, read_manifest
from warmstart._run.provenance import input_fingerprints, make_manifest
from warmstart._run.replacing import refuse_inputs, refuse_other_files
from warmstart._run.reuse import reused_report

_BLOCK_ROWS = 1 << 13


def check_paths(job: Job, settings: Settings) -> None:
    """Refuse a job that states a path outside the roots. Reads nothing."""
    job, storage = located(job, settings)
    for url in stated_inputs(job):
        storage.check_inside_roots(url)
    for url in stated_outputs(job):
        storage.check_inside_roots(url, writing=True)


def clear_attempt(job: Job, settings: Settings) -> None:
    """Undo and remove what the dead attempt `settings.attempt` has staged."""
    job, storage = located(job, settings)
    if destinations := stated_destinations(job):
        storage.recover(destinations, settings.attempt)
        if settings.dask:
            storage.recover(destinations, aligning_attempt(settings.attempt))


def publishing_attempt(job: Job, settings: Settings) -> str | None:
    """The attempt of `settings.owner` that published the job's output, if one did."""
    job, storage = located(job, settings)
    destinations = stated_destinations(job)
    manifest = read_manifest(storage, destinations.output) if destinations else None
    return manifest.attempt if manifest and manifest.owner == settings.owner else None


def run_job(job: Job, settings: Settings) -> Report:
    if job.source and not job.output and not job.dry_run:
        raise JobError(
            "The job has a `source` but no `output`. Add one, or call warmstart.load for arrays."
        )
    with job_context(job, settings) as context, ExitStack() as cleanup:
        if report := prepare_destinations(context):
            return report
        context, runner = _with_runner(context, cleanup)
        context = replace(context, reads_ahead=_will_read_rows(context))
        plan = make_plan(context, expand(context))
        if settings.keep_tokens and not job.dry_run and not context.findings.doubts:
            for name, aligned in plan.vocabularies.items():
                settings.keep_tokens(name, _every_row(aligned))
        return write_plan(context, plan, runner)


def _every_row(aligned: AlignedRows) -> Iterator[Sequence[str | None]]:
    left = aligned.report.num_rows
    for block in aligned.token_blocks():
        left -= len(block)
        yield block
    for rest in range(left, 0, -_BLOCK_ROWS):
        yield [None] * min(rest, _BLOCK_ROWS)


def expand(context: JobContext) -> Expansion:
    if context.job.changes_model:
        from warmstart._huggingface.expand import expand_model

        return expand_model(context)
    return Expansion(Sources.open(context.job, context.storage))


def _with_runner(context: JobContext, cleanup: ExitStack) -> tuple[JobContext, Runner]:
    if not context.settings.dask or context.job.dry_run:
        return context, cleanup.enter_context(closing(ThreadRunner()))
    from warmstart._engine.dask.runner import DaskRunner
    from warmstart._run.cluster import DaskCluster

    runner = cleanup.enter_context(closing(DaskRunner(context.settings.dask, context.storage)))
    # Only an output shows which storage the workers share.
    stated = stated_destinations(context.job)
    cluster = DaskCluster(context, runner, stated, cleanup) if stated else None
    return replace(context, cluster=cluster), runner


def _will_read_rows(context: JobContext) -> bool:
    job, storage = context.job, context.unrecorded_storage()
    if not job.output or job.dry_run or context.settings.dask:
        return False
    # An output that is there will be reused, or is in the way.
    manifests = (storage.find(manifest_url(job.output, is_folder)) for is_folder in (True, False))
    return job.overwrite or not any(manifests)


def write_plan(context: JobContext, plan: Plan, runner: Runner) -> Report:
    """Lay the plan out, make the last checks, and unless it is a dry run, publish it."""
    job, outputs = context.job, lay_out(context, plan)
    destinations = destinations_of(outputs) if outputs else None
    reuse = partial(reused_report, context, plan, outputs)
    size = sum(output.layout.size for output in outputs)
    to_publish = 0
    if destinations:
        written = (*destinations.urls, destinations.manifest)
        inputs = [*input_fingerprints(context, plan), *context.settings.job_files]
        refuse_inputs(written, inputs, as_folders=True)
        if not context.findings.doubts:
            if finished := clear_way(context, destinations, reuse):
                return finished
            refuse_other_files(context, destinations, outputs)
            to_publish = context.storage.check_writable(destinations, size, job.overwrite)
    schedules = schedule_outputs(context, outputs, to_publish=to_publish)
    context.findings.refuse_doubts()
    held = {t.name for output in outputs for t in (output.tensors or {}).values()}
    report = planned_report(plan, schedules, held if job.output else {t.name for t in plan.tensors})
    report.output, report.dry_run = job.output, job.dry_run
    if destinations is None or job.dry_run:
        return measured(report, context)
    report.bytes_written = size
    try:
        return _publish(context, plan, outputs, destinations, schedules, runner, report)
    except OutputExistsError:
        if not job.overwrite and (finished := once_published(context, destinations, reuse)):
            return finished
        raise


def _publish(
    context: JobContext,
    plan: Plan,
    outputs: Sequence[Output],
    destinations: Destinations,
    schedules: Schedules,
    runner: Runner,
    report: Report,
) -> Report:
    attempt, monitor = context.settings.attempt, context.monitor
    if context.reads_ahead:
        context.storage.read_ahead(spans_while_moving(s for o in outputs for s in o.steps))
    transaction = context.storage.begin(destinations, attempt, context.job.overwrite, monitor)
    # The runner closes first, so that no task writes to a staging that is being removed.
    with closing(transaction), closing(runner):
        execution = Execution(
            runner, context.scratch, monitor, schedules.total_bytes, transaction.stage
        )
        runner.start(transaction.stage, execution.advance)
        execution.advance()
        receipts = [
            write_layout(output.layout, schedules.work_of(output), transaction, execution)
            for output in outputs
        ]
        context.findings.refuse_doubts()  # A fill may have found some in the values.
        monitor.advance("publish", 0, 1)
        transaction.flush()
        measured(report, context)
        manifest = make_manifest(context, plan, outputs, receipts, report)
        refuse_other_files(context, destinations, outputs)  # Some may have come meanwhile.
        transaction.commit(manifest.encode())
    return report


def measured(report: Report, context: JobContext) -> Report:
    """Enter what the job has used so far."""
    report.warnings = list(context.findings.notices)
    report.bytes_read = context.storage.bytes_read
    report.peak_memory = context.budget.peak()
    report.seconds = round(time.monotonic() - context.started, 3)
    return report
