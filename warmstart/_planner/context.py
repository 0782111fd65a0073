"""What planning and running one job work with."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from warmstart._core.findings import Findings, collected
from warmstart._core.memory import Budget
from warmstart._core.monitor import Monitor
from warmstart._core.urls import is_remote, resolve
from warmstart._job.model import Job
from warmstart._job.paths import resolve_paths, stated_outputs
from warmstart._job.settings import Settings
from warmstart._planner.job_memory import job_memory
from warmstart._storage.local.storage import nearest_folder
from warmstart._storage.router import Router
from warmstart._storage.scratch import Scratch
from warmstart._vocab.batches.workspace import Cluster


@dataclass(frozen=True)
class _SamplingMonitor:
    """Notes the memory in use whenever the job reports progress."""

    monitor: Monitor
    budget: Budget

    def advance(self, phase: str, done: int, total: int) -> None:
        self.budget.sample()
        self.monitor.advance(phase, done, total)

    def before_commit(self) -> None:
        self.monitor.before_commit()


@dataclass(frozen=True)
class JobContext:
    job: Job
    """With its paths resolved."""
    settings: Settings
    storage: Router
    scratch: Scratch
    budget: Budget
    monitor: Monitor
    findings: Findings
    started: float = field(default_factory=time.monotonic)
    cluster: Cluster | None = None
    reads_ahead: bool = False
    """Whether this process is about to read the sources' rows."""

    def unrecorded_storage(self) -> Router:
        """A storage for looking at earlier outputs, which must not count as inputs."""
        return Router(self.settings.roots)


def located(job: Job, settings: Settings) -> tuple[Job, Router]:
    """The job with absolute paths, and the storage that it may use."""
    storage = Router(settings.roots)
    base = settings.base or (settings.roots[0] if settings.roots else None)
    return resolve_paths(job, base and resolve(base), storage), storage


@contextmanager
def job_context(
    job: Job, settings: Settings, *, keep_scratch: bool = False
) -> Iterator[JobContext]:
    """With `keep_scratch`, scratch files last as long as the objects that use them."""
    budget = Budget(job.max_memory, whole_process=settings.whole_process)
    job, storage = located(job, settings)
    scratch = Scratch(settings.scratch or _beside_output(job))
    try:
        if settings.scratch:
            scratch.require(0, "")  # A mistyped folder is refused even if it is not needed.
        monitor = _SamplingMonitor(settings.monitor, budget)
        with collected() as findings, budget.in_force(lambda: job_memory(job, storage)):
            yield JobContext(job, settings, storage, scratch, budget, monitor, findings)
    finally:
        storage.read_ahead([])
        if not keep_scratch:
            scratch.close()


def _beside_output(job: Job) -> str | None:
    """The output's disk is known to be large, and the system's temporary folder may be memory."""
    if job.dry_run or not (outputs := stated_outputs(job)) or is_remote(outputs[-1]):
        return None
    return nearest_folder(outputs[-1])
