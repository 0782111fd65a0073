"""The progress bar. Imported only when stderr is a terminal."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskProgressColumn,
    TextColumn,
)
from rich.text import Text

from warmstart._cli.text import printable
from warmstart._core.sizes import format_size

_LABELS = {
    "align": "Aligning",
    "read": "Reading",
    "learn": "Learning",
    "fit": "Fitting",
    "move": "Moving",
    "publish": "Publishing",
    "verify": "Verifying",
}


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Show one bar for the current phase. It is wiped at the end, to leave room for the summary."""
    progress = Progress(
        TextColumn("{task.description:<10}", style="bold", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        _Pace(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
    )
    task = progress.add_task("Planning", total=None)
    # Phase -> when it began and how much was done then, since phases can take turns.
    starts: dict[str, tuple[float, int]] = {}

    def draw(phase: str, done: int, total: int) -> None:
        is_new = phase not in starts
        if is_new or done < starts[phase][1]:
            starts[phase] = time.monotonic(), done
        progress.update(
            task,
            description=_LABELS.get(phase, printable(phase).capitalize()),
            completed=done,
            total=max(total, 1),
            start=starts[phase] if total else None,
            refresh=is_new or done == total,
        )

    with progress:
        yield draw


class _Pace(ProgressColumn):
    """Bytes done, the mean rate of this phase, and the time left at that rate."""

    def render(self, task: Task) -> Text:
        if not task.total or not task.fields.get("start"):
            return Text()
        began, done_then = task.fields["start"]
        text = f"{format_size(task.completed)} of {format_size(task.total)}"
        rate = (task.completed - done_then) / max(time.monotonic() - began, 1e-3)
        if rate > 0:
            minutes, seconds = divmod(round(max(0, task.total - task.completed) / rate), 60)
            text += f"  {format_size(rate)}/s  {minutes}:{seconds:02} left"
        return Text(text, no_wrap=True)
