"""Time whole processes, each through a flush, taking turns so that noise falls on all alike."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


class BenchmarkError(Exception):
    """A command failed, or its output is wrong."""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[object]
    is_python: bool = True
    """The arguments follow `python`, and the peak memory is taken."""
    stdin: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    inputs: Sequence[Path] = ()
    """Files and folders that are read into the page cache before each run, off the clock."""
    uncached: Sequence[Path] = ()
    """Files that are dropped from it instead."""
    check: Callable[["Run"], None] | None = None
    """Raises if the output is wrong. Called in the last round, off the clock."""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak: int | None
    stdout: str
    cpu_seconds: float

    @property
    def report(self) -> dict[str, Any]:
        return json.loads(self.stdout)


@dataclass(frozen=True)
class Timing:
    runs: list[Run]

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def cpu_seconds(self) -> float:
        return statistics.median(run.cpu_seconds for run in self.runs)

    @property
    def peak(self) -> int:
        """The highest of the runs, since a budget must hold every time."""
        return max(run.peak or 0 for run in self.runs)


def warmstart(job: Mapping[str, object], *flags: str, **options: Any) -> Command:
    arguments = ["-m", "warmstart", "run", "-", "--json", *flags]
    return Command(arguments, stdin=json.dumps(job, default=str), **options)


def run_once(command: Command, *, flush: bool = True) -> Run:
    with tempfile.NamedTemporaryFile("r") as peak:
        launcher = [sys.executable, "-P", HERE / "peak.py", peak.name] if command.is_python else []
        started, spent = time.perf_counter(), _cpu_seconds()
        process = subprocess.run(
            [str(argument) for argument in (*launcher, *command.arguments)],
            input=command.stdin,
            env={**os.environ, **command.environment},
            capture_output=True,
            text=True,
        )
        if flush:
            os.sync()
        seconds = time.perf_counter() - started
        if process.returncode:
            words = " ".join(map(str, command.arguments))
            raise BenchmarkError(f"{words} failed:\n{process.stdout}{process.stderr[-2000:]}")
        memory = int(peak.read()) * 1024 if command.is_python else None
        return Run(seconds, memory, process.stdout, _cpu_seconds() - spent)


def _cpu_seconds() -> float:
    """User and system time of the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def _warm(inputs: Sequence[Path]) -> None:
    """Else a command that follows a hungry peer might start with a colder cache than the rest."""
    buffer = bytearray(1 << 20)
    for path in inputs:
        # A TensorFlow prefix is no file itself.
        for file in path.rglob("*") if path.is_dir() else path.parent.glob(f"{path.name}*"):
            if file.is_file():
                with file.open("rb", buffering=0) as reader:
                    while reader.readinto(buffer):
                        pass


def _evict(files: Sequence[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def race(
    commands: Mapping[str, Command], repeats: int, reset: Callable[[], None], *, flush: bool = True
) -> dict[str, Timing]:
    """Run the commands in turn, `repeats` times over. `reset` removes what one of them wrote."""
    timings = {name: Timing([]) for name in commands}
    for round_ in range(1, repeats + 1):
        for name, command in commands.items():
            reset()
            if flush:
                os.sync()
            _warm([path for path in command.inputs if path not in command.uncached])
            _evict(command.uncached)
            run = run_once(command, flush=flush)
            print(f"  {round_}/{repeats} {name}: {run.seconds:.2f} s", file=sys.stderr, flush=True)
            timings[name].runs.append(run)
            if round_ == repeats and command.check:
                command.check(run)
    reset()
    return timings
