"""A job's Dask cluster as the aligner sees it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from warmstart._core.monitor import Monitor
from warmstart._core.sizes import MIB
from warmstart._core.storage import Destinations
from warmstart._engine.dask.runner import DaskRunner
from warmstart._planner.context import JobContext
from warmstart._run.destinations import aligning_attempt
from warmstart._storage.scratch import Scratch
from warmstart._storage.staged import StagedScratch


@dataclass
class DaskCluster:
    """What the job writes is not known yet, so aligning has a transaction of its own.

    That is never committed. It ends with `cleanup`, and takes all that was staged with it.
    """

    context: JobContext
    runner: DaskRunner
    destinations: Destinations
    cleanup: ExitStack
    library_memory: int = 0
    _while_waiting: Callable[[], None] = lambda: None

    @cached_property
    def scratch(self) -> Scratch:
        context = self.context
        attempt = aligning_attempt(context.settings.attempt)
        transaction = context.storage.begin(self.destinations, attempt, False, context.monitor)
        self.cleanup.enter_context(closing(transaction))
        self.cleanup.callback(self.runner.close)  # First, so that no task writes there any more.
        self.runner.start(transaction.stage, lambda: self._while_waiting())
        return StagedScratch(transaction.stage, min(8 * MIB, context.job.max_memory // 64))

    @property
    def monitor(self) -> Monitor:
        return self.runner.task_monitor

    def run(self, tasks: Iterable[Any], while_waiting: Callable[[], None]) -> Iterator[Any]:
        self._while_waiting = while_waiting
        return self.runner.run(tasks, 1)
