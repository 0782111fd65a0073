"""One run of the command: where results and failures go, and whether any job failed."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from warmstart._cli import start_up
from warmstart._cli.interrupts import Interrupted, Interrupts
from warmstart._cli.text import Line, Styled, render
from warmstart._core.errors import ArgumentError, CancelledError, CrashedError, WarmstartError

if TYPE_CHECKING:
    from warmstart._core.monitor import Monitor


class Session:
    def __init__(self, interrupts: Interrupts, *, as_json: bool) -> None:
        self.interrupts = interrupts
        self.as_json = as_json
        self.failures = 0
        self.stopped = False
        """Whether a signal has ended a job, so that no other should start."""
        self.hints: Mapping[str, str] = {}
        """Error code -> how to do with flags what its message asks of a job's keys."""

    def show(self, data: object, lines: Callable[[], Iterable[Line]]) -> None:
        """Print one result: `data` as a line of JSON, or else the lines for people."""
        if self.as_json:
            self._write(json.dumps(data), err=False)
        else:
            self.say(lines())

    def say(self, lines: Iterable[Line], *, err: bool = False) -> None:
        """Print what is only for people."""
        if not self.as_json and (rendered := [render(line) for line in lines]):
            self._write("\n".join(rendered), err=err)

    def warn(self, warnings: Iterable[str]) -> None:
        label = Styled("Warning: ", "yellow", bold=True)
        self.say(([label, warning] for warning in warnings), err=True)

    def show_wrong_usage(self, error: click.UsageError) -> None:
        context, message = error.ctx, error.format_message()
        if context is not None:
            self.say([[line] for line in context.get_usage().splitlines()], err=True)
            self.say([[f"Try '{context.command_path} --help' for help."], []], err=True)
        self._show_failure(ArgumentError(message))

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Report and count a failure of the block, instead of letting it end the command."""
        try:
            self.interrupts.deferred = False
            yield
        except click.UsageError:
            raise
        except (Exception, Interrupted) as error:
            self.interrupts.deferred = True
            self.stopped = self.interrupts.received is not None
            self.failures += 1
            self._explain(error)

    @contextmanager
    def monitor(self) -> Iterator["Monitor"]:
        """A monitor that stops the job on a signal, and draws a bar if stderr is a terminal."""
        start_up.after_imports()  # All long work is monitored.
        with ExitStack() as stack:
            draw = None
            if sys.stderr is not None and sys.stderr.isatty():
                from warmstart._cli.progress import progress_bar

                draw = stack.enter_context(progress_bar())
            yield _TerminalMonitor(self.interrupts, draw)

    def _explain(self, error: BaseException) -> None:
        # Whatever else was raised on the way out of an interrupted job is only its echo.
        if self.interrupts.received and not isinstance(error, WarmstartError):
            detail = f"Stopped by {self.interrupts.received.name}. Run the command again to finish."
            self._show_failure(CancelledError(detail))
        elif isinstance(error, WarmstartError):
            self._show_failure(error)
        elif isinstance(error, MemoryError):
            detail = "The machine has no memory left. Set a lower max_memory."
            self._show_failure(CrashedError(detail))
        else:
            import traceback

            trace = "".join(traceback.format_exception(error)).splitlines()
            self._write("\n".join(render([line]) for line in trace), err=True)
            detail = f"warmstart failed with {error!r}. This is a bug; please report it."
            self._show_failure(CrashedError(detail))

    def _show_failure(self, error: WarmstartError) -> None:
        if self.as_json:
            failure = {"code": error.code, "detail": str(error), "problems": error.problems}
            self._write(json.dumps(failure), err=False)
            return
        first, *rest = str(error).split("\n")
        # Indented, so that a name with a line break cannot pass for a line of our own.
        lines: list[Line] = [[Styled("Error: ", "red", bold=True), first]]
        lines += [["  ", line] for line in rest]
        hints = dict.fromkeys(self.hints.get(problem["code"]) for problem in error.problems)
        lines += [[Styled("Hint: ", bold=True), hint] for hint in hints if hint]
        self.say(lines, err=True)

    def _write(self, text: str, *, err: bool) -> None:
        try:
            click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)
        except OSError as error:
            # The jobs matter more than their account, so they go on. Without the new descriptor
            # Python would complain at exit about what it could not flush.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())
            if not err and not isinstance(error, BrokenPipeError):
                self.failures += 1
                self._write(f"Error: Cannot print the result: {error.strerror}.", err=True)


class _TerminalMonitor:
    def __init__(
        self, interrupts: Interrupts, draw: Callable[[str, int, int], None] | None
    ) -> None:
        self._interrupts = interrupts
        self._draw = draw

    def advance(self, phase: str, done: int, total: int) -> None:
        # The signal reached only the main thread. This stops the others.
        self._interrupts.check()
        if self._draw is not None:
            self._draw(phase, done, total)

    def before_commit(self) -> None:
        self._interrupts.check()
        self._interrupts.deferred = True
