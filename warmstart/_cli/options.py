"""Flags that several commands share, and values that are more than a word."""

import os
from collections.abc import Callable
from typing import Any

import click

from warmstart._core.errors import WarmstartError

Option = Callable[[Callable[..., None]], Callable[..., None]]


class WordOrMapping(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A word or a path, or else the job's longer form as an inline YAML or JSON mapping."""

    name = "keys"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not value.lstrip().startswith("{") or os.path.exists(value):
            return value
        from warmstart._job.files import read_inline

        try:
            return read_inline(value)
        except WarmstartError as error:
            self.fail(str(error), param, ctx)


def vocabulary(flag: str, help: str, *, required: bool = False) -> Option:
    return click.option(flag, type=WordOrMapping(), metavar="FILE", required=required, help=help)


def corpus(flag: str, help: str) -> Option:
    return click.option(flag, type=WordOrMapping(), multiple=True, metavar="PATH", help=help)


def init(help: str) -> Option:
    return click.option("--init", type=WordOrMapping(), metavar="KIND", help=help)


def tensor(help: str) -> Option:
    return click.option("--tensor", "tensors", multiple=True, metavar="NAME", help=help)


# The entry point has already seen this flag.
as_json = click.option(
    "--json", is_flag=True, expose_value=False, help="Print one line of JSON per job."
)
unchanged = click.option(
    "--unchanged",
    multiple=True,
    metavar="NAME",
    help="A name or glob that no vocabulary indexes, whatever its size. Repeatable.",
)
mode = click.option(
    "--mode",
    type=click.Choice(["replace", "append", "stable"]),
    help="With append and stable, old tokens keep their ids; stable reuses the rows of dropped "
    "ones.  [default: replace]",
)
keep_absent = click.option(
    "--keep-absent",
    type=click.IntRange(0),
    metavar="N",
    help="With stable, a token keeps its row through N absences.",
)
aliases = click.option(
    "--aliases",
    type=WordOrMapping(),
    metavar="FILE",
    help="Renames: a table with the columns old and new.",
)
reset = vocabulary("--reset", "Tokens that start afresh though they match.")
spelling = click.option(
    "--spelling",
    type=click.Choice(["exact"]),
    help="With exact, tokens such as 7 and 007 are different, and raise no doubt.",
)
save_vocab = click.option("--save-vocab", metavar="FILE", help="Write the output's tokens here.")
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Seeds random fills.  [default: 0]"
)
max_memory = click.option(
    "--max-memory", metavar="SIZE", help="Cap on peak memory, as in 512MiB.  [default: 1GiB]"
)
dry_run = click.option("--dry-run", is_flag=True, help="Check and plan, but write nothing.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
threads = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="Threads to use.  [default: all cores]"
)
scratch = click.option("--scratch", metavar="DIR", help="Folder for temporary files.")
