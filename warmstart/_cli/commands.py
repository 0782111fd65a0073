"""The commands and their flags. Each imports its work only once it is called."""

from typing import Any

import click

from warmstart import __version__
from warmstart._cli import options
from warmstart._cli.session import Session
from warmstart._core.formats import OUTPUT_FORMATS


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@options.as_json
@click.pass_context
def warmstart(context: click.Context) -> None:
    """Move a checkpoint's trained rows to a new vocabulary, exactly and within a memory budget."""
    if context.invoked_subcommand is None:
        context.fail(f"Give a command: {', '.join(warmstart.commands)}.")


@warmstart.command(short_help="Move a checkpoint from one vocabulary to another.")
@click.argument("source")
@click.argument("output")
@options.vocabulary("--old-vocab", "The vocabulary that SOURCE was trained with.", required=True)
@options.vocabulary("--new-vocab", "The vocabulary that OUTPUT is for.", required=True)
@options.tensor("A name or glob to remap. Repeatable.  [default: the only tensor that fits]")
@options.unchanged
@click.option(
    "--axis", type=click.Choice(["0", "1", "both"]), default="0", help="0 for rows, 1 for columns."
)
@click.option("--one-axis", is_flag=True, help="No vocabulary indexes a square table's other axis.")
@options.init("How new rows start: mean, zeros, normal, ... or a mapping.  [default: mean]")
@options.mode
@options.keep_absent
@options.aliases
@options.reset
@options.spelling
@options.save_vocab
@click.option(
    "--format",
    type=click.Choice(OUTPUT_FORMATS),
    help="Of OUTPUT.  [default: by its suffix, else as SOURCE]",
)
@options.seed
@options.max_memory
@click.option(
    "--max-rows-in-memory",
    type=click.IntRange(1),
    metavar="N",
    help="Cap on old rows held at once.",
)
@options.dry_run
@options.overwrite
@options.threads
@options.scratch
@options.as_json
@click.pass_obj
def remap(session: Session, /, **flags: Any) -> None:
    """Write SOURCE to OUTPUT with each surviving token's row in its new place.

    A vocabulary or --init may also be a mapping with a job's keys:

    \b
      --old-vocab '{path: old.txt, before: ["<pad>"], oov_buckets: 2}'
      --init '{kind: normal, std: 0.01}'
    """
    from warmstart._cli import flag_jobs

    flag_jobs.remap(session, **flags)


@warmstart.command(short_help="Run job files, here or on a server.")
@click.argument("paths", metavar="JOB...", nargs=-1, required=True)
@click.option("--server", metavar="URL", help="Submit the jobs to this service, and wait.")
@options.scratch
@options.threads
@click.option("--dask", metavar="ADDRESS", help="Align and move the rows on this Dask cluster.")
@options.dry_run
@options.overwrite
@options.as_json
@click.pass_obj
def run(session: Session, /, **flags: Any) -> None:
    """Run each job in YAML, JSON or JSON Lines files, or with - from standard input.

    Relative paths start at the job file's folder, or on a server at its first root.
    A failed job does not stop the others. A server's token is taken from WARMSTART_TOKEN.
    """
    for name in ("scratch", "threads", "dask"):
        if flags["server"] is not None and flags[name] is not None:
            click.get_current_context().fail(
                f"--{name} does not go with --server, whose operator chooses it."
            )
    from warmstart._cli import running

    running.run_files(session, **flags)


@warmstart.command(short_help="Compare two vocabularies.")
@click.argument("old", type=options.WordOrMapping())
@click.argument("new", type=options.WordOrMapping())
@click.option(
    "--save-map", metavar="MAP.npy", help="Write each new row's old row, or -1, as int64."
)
@options.mode
@options.keep_absent
@options.aliases
@options.reset
@options.spelling
@options.save_vocab
@options.max_memory
@options.overwrite
@options.scratch
@options.as_json
@click.pass_obj
def align(session: Session, /, **flags: Any) -> None:
    """Count the tokens that are kept, added and dropped from OLD to NEW."""
    from warmstart._cli import flag_jobs

    flag_jobs.align(session, **flags)


@warmstart.command(short_help="List a checkpoint's contents, and draft its job.")
@click.argument("checkpoint")
@options.as_json
@click.pass_obj
def inspect(session: Session, checkpoint: str) -> None:
    """List the tensors and entries of CHECKPOINT.

    If it holds a vocabulary, or is a SavedModel that names one, also print a job to edit.
    """
    from warmstart._cli import inspection

    inspection.inspect(session, checkpoint)


@warmstart.command(short_help="Check an output against its manifest and its source.")
@click.argument("output")
@options.as_json
@click.pass_obj
def verify(session: Session, output: str) -> None:
    """Check the checksums of OUTPUT, and compare its copied rows with the source."""
    from warmstart._cli import verification

    verification.verify_output(session, output)


@warmstart.command(short_help="Give a Hugging Face model a new tokenizer or new labels.")
@click.argument("model")
@click.argument("output")
@click.option("--tokenizer", metavar="T", help="The new tokenizer: a folder, a file or a name.")
@options.vocabulary("--add-tokens", "Keep the tokenizer, and add these tokens.")
@options.vocabulary("--retain-tokens", "Trim the tokenizer to these tokens and what they need.")
@options.corpus("--extend-from", "Learn more tokens from a file, a folder or a glob. Repeatable.")
@options.corpus("--retain-from", "Trim the tokenizer to what this text needs. Repeatable.")
@click.option(
    "--num-tokens",
    type=click.IntRange(1),
    metavar="N",
    help="How many tokens --extend-from learns, or else how many --retain-from keeps.",
)
@click.option("--add-special", multiple=True, metavar="TOKEN", help="A special token. Repeatable.")
@click.option("--eos", metavar="TOKEN", help="End texts with this token, new or old.")
@click.option("--pad", metavar="TOKEN", help="Pad with this token, new or old.")
@click.option("--chat-template", metavar="FILE", help="The chat template, in Jinja.")
@options.vocabulary("--labels", "A classifier's new classes, in the order of their ids.")
@click.option("--donor", metavar="MODEL", help="A model already trained with the new tokenizer.")
@options.init("How new rows start: fitted, pieces, mean, ...  [default: the best for the case]")
@options.tensor("A name or glob with a row per token, if it is not found. Repeatable.")
@options.unchanged
@options.seed
@options.max_memory
@options.dry_run
@options.overwrite
@options.threads
@options.scratch
@options.as_json
@click.pass_obj
def transplant(session: Session, /, **flags: Any) -> None:
    """Write MODEL, a folder or a Hugging Face name, to OUTPUT with other tokens or labels.

    For an adapter, --tokenizer names its transplanted base. --labels also takes a job's keys:

    \b
      --labels '{new: labels.txt, aliases: {POSITIVE: good}}'
    """
    from warmstart._cli import flag_jobs

    flag_jobs.transplant(session, **flags)
