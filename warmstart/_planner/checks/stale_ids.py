"""Doubts about stored ids of special tokens, such as `pad_idx`, whose rows move."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import product

from warmstart._checkpoints.entries.model import Entry
from warmstart._core.errors import StaleEntryError
from warmstart._core.findings import doubt
from warmstart._core.phrases import first_few, pasted
from warmstart._job.model import Job
from warmstart._planner.checks.tensor_names import name_parts
from warmstart._planner.vocabularies import AlignedRows
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.stored.values import is_special

_SPECIAL_ID = re.compile(
    r"(.*_)?(pad|padding|unk|unknown|oov|mask|[bes]os|cls|sep|blank)_?(token|item)?_?"
    r"(id|idx|ix|index|token)|unknown_value",
    re.IGNORECASE,
)


def check_special_ids(
    job: Job, numbers: Mapping[str, Entry], moving: Mapping[str, AlignedRows]
) -> None:
    by_row: dict[int | None, list[str]] = defaultdict(list)
    for name in (name for name in numbers if _SPECIAL_ID.fullmatch(name_parts(name)[-1])):
        by_row[numbers[name].number()].append(name)
    for (row, names), (vocabulary, rows) in product(by_row.items(), moving.items()):
        row_map = rows.row_map
        if not isinstance(rows, Aligned) or row is None or not 0 <= row < row_map.num_old:
            continue
        new_rows = row_map.pairs(row, row + 1)[1].tolist()
        if row in new_rows or not _is_reserved(rows, row):
            continue
        fix = f"keep its token in row {row:,} of the new vocabulary"
        if row + row_map.num_new - row_map.num_old in new_rows:
            sizes = pasted("size_in", [*job.vocabularies[vocabulary].size_in, *names])
            fix = f"give the vocabulary {sizes}, since that row moves as the size does"
        fate = f"moves to {new_rows[0]:,}" if new_rows else "is dropped"
        doubt(
            StaleEntryError(
                f"The output would keep {first_few(names)} at {row:,}, a reserved row of "
                f"{vocabulary!r} that {fate}. If the trainer means that row, {fix}. If not, add "
                f"{pasted('unchanged', names)}."
            )
        )


def _is_reserved(rows: Aligned, row: int) -> bool:
    """An ordinary token there shows that the id is another vocabulary's."""
    old = rows.sides[0]
    token = old.token_in(row)
    if token is None or token in (*old.before, *old.after):
        return True
    return is_special(token) or token[:1] + token[-1:] in (b"<>", b"[]")
