"""Start and end of the process: streams, signals and the exit status."""

import io
import sys
from collections.abc import Sequence

import click

from warmstart._cli import start_up
from warmstart._cli.commands import warmstart
from warmstart._cli.interrupts import Interrupts
from warmstart._cli.session import Session

WRONG_USAGE = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with 0 (done), 1 (refused or failed) or 2 (wrong usage)."""
    if arguments is None:
        start_up.before_imports()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Known before parsing, so that wrong usage is reported as JSON too.
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    with Interrupts() as interrupts:
        session = Session(interrupts, as_json="--json" in options)
        try:
            with session.reporting_failure():
                warmstart.main(arguments, "warmstart", standalone_mode=False, obj=session)
        except click.UsageError as error:
            session.show_wrong_usage(error)
            sys.exit(WRONG_USAGE)
    sys.exit(1 if session.failures else 0)
