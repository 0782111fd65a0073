"""What every case is given: a place to work, the sizes to use, and the sheet for its figures."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Command, Timing
from benchmarks.tables import Table

MIB = 1 << 20


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """As Markdown, which also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)


@dataclass
class Bench:
    folder: Path
    repeats: int
    scale: float
    baseline: Path | None = None
    """A checkout of another version, to compare CPU time with."""
    verdicts: list[tuple[str, str, str, str]] = field(default_factory=list)

    @property
    def out(self) -> Path:
        """Where commands write. It is emptied before each."""
        return self.folder / "out"

    def table(self, rows: int = 4_000_000, columns: int = 128) -> Table:
        """Kept to the end of the run, for other cases to share."""
        rows = max(20, round(rows * self.scale))
        return Table(self.folder / f"{rows}x{columns}", rows, columns)

    @contextmanager
    def passing_table(self, rows: int, columns: int) -> Iterator[Table]:
        """Removed after use, unless it is the shared one."""
        table = self.table(rows, columns)
        try:
            yield table
        finally:
            if table != self.table():
                shutil.rmtree(table.folder, ignore_errors=True)

    def race(self, commands: Mapping[str, Command], repeats: int = 0) -> dict[str, Timing]:
        return measuring.race(commands, repeats or self.repeats, lambda: measuring.empty(self.out))

    def show(self, title: str, timings: Mapping[str, Timing]) -> None:
        rows = [
            (
                name,
                f"{timing.seconds:.2f}",
                " ".join(f"{run.seconds:.2f}" for run in timing.runs),
                f"{timing.cpu_seconds:.2f}",
                f"{timing.peak / MIB:,.0f}" if timing.peak else "",
            )
            for name, timing in timings.items()
        ]
        print_table((title, "Median, s", "Each run, s", "CPU, s", "Peak RSS, MiB"), rows)

    def verdict(self, figure: str, measured: str, target: str, passed: bool) -> None:
        self.verdicts.append((figure, measured, target, "pass" if passed else "MISS"))

    def at_most(self, figure: str, value: float, limit: float) -> None:
        self.verdict(figure, f"{value:,.2f}", f"at most {limit:g}", value <= limit)

    def at_least(self, figure: str, value: float, limit: float) -> None:
        self.verdict(figure, f"{value:,.2f}", f"at least {limit:g}", value >= limit)

    def within_budget(self, name: str, timing: Timing, budget: int) -> None:
        self.at_most(f"{name}: peak RSS, MiB", timing.peak / MIB, budget / MIB)
