"""Doubts about stored ids of special tokens, such as `pad_idx`, whose rows move."""

import re
from collections.abc import Mapping

from warmstart._checkpoints.entries import Entry
from warmstart._core.errors import StaleEntryError
from warmstart._core.findings import doubt
from warmstart._core.phrases import pasted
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
    for name in (name for name in numbers if _SPECIAL_ID.fullmatch(name_parts(name)[-1])):
        row = numbers[name].number()
        for vocabulary, rows in moving.items():
            row_map = rows.row_map
            if not isinstance(rows, Aligned) or row is None or not 0 <= row < row_map.num_old:
                continue
            new_rows = row_map.pairs(row, row + 1)[1].tolist()
            if row in new_rows or not _is_reserved(rows, row):
                continue
            fix = f"keep its token in row {row:,} of the new vocabulary"
            if row + row_map.num_new - row_map.num_old in new_rows:
                sizes = pasted("size_in", [*job.vocabularies[vocabulary].size_in, name])
                fix = f"give the vocabulary {sizes}, since that row moves as the size does"
            fate = f"moves to {new_rows[0]:,}" if new_rows else "is dropped"
            doubt(
                StaleEntryError(
                    f"The output would keep {name!r} at {row:,}, a reserved row of {vocabulary!r} "
                    f"that {fate}. If the trainer takes it for that row, {fix}. If not, add "
                    f"{pasted('unchanged', [name])}."
                )
            )


def _is_reserved(rows: Aligned, row: int) -> bool:
    """An ordinary token there shows that the id is another vocabulary's."""
    old = rows.sides[0]
    token = old.token_in(row)
    return token is None or is_special(token) or token in (*old.before, *old.after)
