"""Choose the fill of each table, and gather what it must know about the tokens."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Literal

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import InitError
from warmstart._core.findings import notice
from warmstart._core.row_map import MISSING
from warmstart._fills.vectors import TILE
from warmstart._huggingface.fills.donor import Donor
from warmstart._huggingface.fills.estimate import EXTENSION, SWAP, FitSamples, studied_among
from warmstart._huggingface.fills.fitted import TokenInitializer
from warmstart._huggingface.fills.pieces import Pieces, cut
from warmstart._huggingface.fills.starts import Starts
from warmstart._huggingface.fills.usage import Usage
from warmstart._huggingface.model.tables import TokenTable
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.model import Tokenizer


def token_initializers(
    kind: Literal["fitted", "pieces"],
    tables: Mapping[str, TokenTable],
    old: Tokenizer,
    change: Change,
    token_rows: Ids,
    old_ids: Ids,
    *,
    width: int,
    is_extension: bool,
    donor: Donor | None,
    advance: Callable[[], None],
) -> dict[str, TokenInitializer]:
    """`token_rows` are the old rows with a token; `old_ids` has an entry for each new token."""
    new, missing = change.tokenizer, np.flatnonzero(old_ids == MISSING).tolist()
    has_row = int(token_rows[-1]) + 1

    def spell(new_id: int, ids: list[int]) -> list[int]:
        if new_id % TILE == 0:
            advance()
        if (token := new.tokens[new_id] or "") in change.like:
            return [change.like[token]]
        return [id_ for id_ in ids if id_ < has_row]

    texts = [b"" if id_ in new.specials else new.bytes_of(id_) for id_ in missing]
    pieces = Pieces.of(map(spell, missing, cut(old, texts)))
    starts = Starts.of(pieces, [new.tokens[id_] in change.like for id_ in missing])
    rates = [change.rates.get(new.tokens[id_] or "") for id_ in missing]
    usage = Usage.of(rates) if any(rates) else None
    studied = studied_among(token_rows, len(missing), width)
    wholes = studied.tolist() if missing and kind == "fitted" else []
    cuts = ((*pair, id_) for id_ in wholes if (pair := old.halves(id_)))
    halves = np.fromiter(chain.from_iterable(cuts), np.int64).reshape(-1, 3)
    samples = FitSamples(token_rows, studied, halves[(halves < has_row).all(axis=1)])
    blend = None if kind == "pieces" else EXTENSION if is_extension else SWAP
    donor_rows = None
    if donor and missing:
        donor_rows = donor.rows_of(new)
        _check_coverage(donor, donor_rows, old_ids, new)
    return {
        name: TokenInitializer(
            table.axis,
            pieces,
            samples,
            blend,
            donor.donation(table.use, donor_rows, old_ids)
            if donor and donor_rows is not None
            else None,
            starts,
            usage,
        )
        for name, table in tables.items()
    }


def _check_coverage(donor: Donor, rows: Ids, old_ids: Ids, new: Tokenizer) -> None:
    is_wanted = old_ids == MISSING
    is_wanted[list(new.specials)] = False
    wanted, known = int(is_wanted.sum()), int((rows[is_wanted] != MISSING).sum())
    if wanted and not known:
        raise InitError(
            f"The donor {donor.folder.label} has none of the {wanted:,} new tokens. Name a model "
            "that was trained with the new tokenizer, or no donor."
        )
    if known < wanted:
        notice(
            f"The donor {donor.folder.label} has {known:,} of the {wanted:,} new tokens. The "
            "others start from their pieces alone."
        )
