"""Commands that are short for a job: `remap`, `align` and `transplant`."""

from collections.abc import Sequence
from typing import Any

import click

from warmstart._cli.running import run_here
from warmstart._cli.session import Session
from warmstart._cli.tokenizer_flags import tokenizer_keys
from warmstart._core.errors import (
    AmbiguousTensorError,
    JobError,
    OverlapError,
    VocabSizeError,
    VocabularyError,
)
from warmstart._core.findings import set_aside
from warmstart._job.huggingface_keys import LABELS_VOCABULARY, TOKENIZER_VOCABULARY
from warmstart._job.model import Job
from warmstart._job.settings import Settings

VOCABULARY = "vocab"

_VOCABULARY_FLAGS = ("mode", "keep_absent", "aliases", "reset", "spelling", "save_vocab")
_TENSOR_FLAGS = "--tensor NAME adds to `tensors`, and --unchanged NAME to `unchanged`."
_KEYS_IN_FLAG = "A vocabulary's keys go in its flag, as in --old-vocab '{path: old.txt, skip: 1}'."
_LABEL_KEYS = (
    "The keys of `labels` go in its flag, as in --labels '{new: {path: labels.txt, skip: 1}, "
    "aliases: {OLD: NEW}}'."
)
_REMAP_HINTS = {
    AmbiguousTensorError.code: f"{_TENSOR_FLAGS} --axis both gives `rows` and `cols`, and "
    "--one-axis sets the other to false. For other keys, write a job file and call `warmstart "
    "run`.",
    VocabSizeError.code: f"{_KEYS_IN_FLAG} A tensor's keys need a job file and `warmstart run`.",
    VocabularyError.code: _KEYS_IN_FLAG,
}


def remap(
    session: Session,
    *,
    old_vocab: object,
    new_vocab: object,
    tensors: Sequence[str],
    axis: str,
    one_axis: bool,
    init: object,
    threads: int | None,
    scratch: str | None,
    **keys: Any,
) -> None:
    session.hints = _REMAP_HINTS
    vocabulary = {"old": old_vocab, "new": new_vocab} | {
        key: keys.pop(key) for key in _VOCABULARY_FLAGS
    }
    other = False if one_axis else None
    rule = {
        "rows": other if axis == "1" else VOCABULARY,
        "cols": other if axis == "0" else VOCABULARY,
        "init": init,
    }

    def job_for(names: Sequence[str]) -> Job:
        rules = [{"name": name, **rule} for name in dict.fromkeys(names)]
        return _job(vocabularies={VOCABULARY: vocabulary}, tensors=rules, **keys)

    job = job_for(tensors or ["*"])
    if not tensors:
        from warmstart._cli.candidates import only_fitting_tensor

        # The job reads the same files again, and reports what is found in them.
        with session.monitor() as monitor, set_aside():
            settings = Settings(monitor=monitor, scratch=scratch, whole_process=True)
            job = job_for([only_fitting_tensor(job, VOCABULARY, int(axis == "1"), settings)])
    run_here(session, job, threads=threads, scratch=scratch)


def align(
    session: Session,
    *,
    max_memory: str | None,
    overwrite: bool,
    scratch: str | None,
    **vocabulary: Any,
) -> None:
    job = _job(vocabularies={VOCABULARY: vocabulary}, max_memory=max_memory, overwrite=overwrite)
    run_here(session, job, scratch=scratch)
    saved = filter(None, (vocabulary["save_vocab"], vocabulary["save_map"]))
    session.say([f"Saved {path}"] for path in saved)


def transplant(
    session: Session,
    *,
    model: str,
    tensors: Sequence[str],
    threads: int | None,
    scratch: str | None,
    **keys: Any,
) -> None:
    session.hints = {AmbiguousTensorError.code: _TENSOR_FLAGS}
    if keys["labels"]:
        session.hints |= dict.fromkeys((OverlapError.code, VocabularyError.code), _LABEL_KEYS)
    change = tokenizer_keys(keys)
    if not (change or keys["labels"]):
        click.get_current_context().fail(
            "Give --tokenizer, --labels, or a change to the model's own tokens, such as "
            "--extend-from, --retain-from or --add-tokens."
        )
    rows = TOKENIZER_VOCABULARY if change else LABELS_VOCABULARY
    rules = [{"name": name, "rows": rows} for name in dict.fromkeys(tensors)]
    job = _job(
        source=model,
        tokenizer=change or None,
        tensors=rules or None,
        **keys,
    )
    run_here(session, job, threads=threads, scratch=scratch)


def _job(**keys: Any) -> Job:
    """The job that the flags spell. If it is malformed, so is the command line."""
    try:
        return Job(
            **{key: value for key, value in keys.items() if value is not False and value != ()}
        )
    except JobError as error:
        click.get_current_context().fail(str(error))
