"""TensorFlow's GenerateVocabRemapping, less its quirks."""

import os
from contextlib import closing

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import ArgumentError, DuplicateTokenError, WindowError
from warmstart._core.row_map import MAX_ROWS
from warmstart._core.urls import resolve
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._library.align import library_workspace
from warmstart._vocab.align import read_both
from warmstart._vocab.join.hashed import join
from warmstart._vocab.sides.side import Side


def generate_vocab_remapping(
    new_vocab_file: str | os.PathLike[str],
    old_vocab_file: str | os.PathLike[str],
    new_vocab_offset: int = 0,
    num_new_vocab: int | None = None,
    old_vocab_size: int = -1,
) -> tuple[Ids, int]:
    """For each line of the new file its line in the old file or -1, and how many have one.

    Only `num_new_vocab` new lines from `new_vocab_offset` are mapped (None: all that remain),
    and only the first `old_vocab_size` old lines are used (-1: all).
    """
    offset = _count("new_vocab_offset", new_vocab_offset, 0)
    count = None if num_new_vocab is None else _count("num_new_vocab", num_new_vocab, 0)
    old_size = _count("old_vocab_size", old_vocab_size, -1)
    old = VocabularySource(
        path=_path("old_vocab_file", old_vocab_file),
        format="text",
        encoding="bytes",
        limit=None if old_size == -1 else old_size,
    )
    new = VocabularySource(
        path=_path("new_vocab_file", new_vocab_file),
        format="text",
        encoding="bytes",
        skip=offset,
        limit=count,
        duplicates="first",
    )
    space = library_workspace()
    with closing(space.scratch):
        try:
            tokens = read_both("vocabulary", old, new, space)
            found = join(Side(tokens[0]), Side(tokens[1]), space).old_ids
        except WindowError as error:
            raise WindowError(
                f"{error} Here `skip` is new_vocab_offset, and `limit` is num_new_vocab or "
                "old_vocab_size."
            ) from None
        except DuplicateTokenError as error:
            raise DuplicateTokenError(f"{error} `warmstart.align` takes that key.") from None
        remapping = found[:].astype(np.int64)
    return remapping, int(np.count_nonzero(remapping >= 0))


def _count(name: str, value: object, least: int) -> int:
    if isinstance(value, int | np.integer) and least <= int(value) <= MAX_ROWS:
        return int(value)
    raise ArgumentError(f"{name} is {value!r}. Give a whole number from {least} to {MAX_ROWS}.")


def _path(name: str, value: object) -> str:
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not 0 < len(path) < 2048 or "\0" in path:
        raise ArgumentError(
            f"{name} is {value!r:.60}. Give the path of a text file; `warmstart.align` takes lists."
        )
    return resolve(path)
