"""Ids that were not read, an index that was taken for ids, and rows ahead of the tokens."""

import json
from collections.abc import Sequence

from warmstart._core.findings import notice
from warmstart._job.inline_tokens import token_text
from warmstart._vocab.batches.batch import quoted
from warmstart._vocab.doubts import words
from warmstart._vocab.formats.model import BY_POSITION
from warmstart._vocab.formats.numbering import Numbering
from warmstart._vocab.sides.side import Side


def check_ids(own: Side, old: Side) -> None:
    if own.source.id_column is not None:
        return
    index = own.listing.index
    if index and not index.counts_from(0):
        if _is_confirmed(index, old):
            return
        own.listing.doubt(
            f"has {_described(index)}, which may be left from before it was sorted or filtered. "
            f"If those are the ids, {index.answer}. {BY_POSITION}"
        )
    starts = [own.listed_rows.start - own.source.skip]
    # Numbers from 0 just count the lines, unless it is the format that puts rows ahead of them.
    if own.listing.before is None or own.source.before is not None:
        starts.append(0)
    for numbers in own.listing.numberings:
        is_refuted = own.is_confirmed and numbers.ascends and numbers.highest >= own.num_rows
        if numbers.could_be_ids() and not numbers.counts_from(*starts) and not is_refuted:
            own.listing.doubt(
                f"has {_described(numbers)}, which look like ids, but are not the rows that "
                f"position gives. If those are the ids, {numbers.answer}. {BY_POSITION}"
            )


def _described(numbers: Numbering) -> str:
    first = ", ".join(map(str, numbers.head[:4].tolist())) + ", ..." * (numbers.count > 4)
    return f"{numbers.what} ({first}; up to {numbers.highest:,} for {numbers.count:,} tokens)"


def _is_confirmed(index: Numbering, old: Side) -> bool:
    """Whether the tensor has the rows of the old index, and `index` is that one or starts alike."""
    known = old.listing.index
    # Spare rows would make any index fit, and a shuffled one fits like position.
    is_exact = old.is_confirmed and not old.source.padding
    if known is None or not is_exact or known.highest < known.count + old.front:
        return False
    return index is known or (known.counts_from(index.lowest) and index.counts_from(known.lowest))


def check_leading_rows(old: Side, new: Side) -> None:
    """Rows ahead of the tokens are often reserved, and without a name only match by position."""
    ours, theirs = (max(0, (x.tokens.first_id or 0) - x.front) for x in (old, new))
    facts = f"{ours:,} unnamed rows ahead of its first id"
    is_stated = new.source.before is not None or new.listing.before is not None
    if not is_stated and new.tokens.ids is None and 0 < len(new.before) < len(old.before):
        new.listing.doubt(
            "lists only some of the old `before` rows. If the others are ahead of its tokens, set "
            f"`before: {_listed(new.before)}`. If it lists every row, set `before: []`."
        )
    may_list_reserved = old.listing.may_list_reserved and old.source.before is None
    if may_list_reserved and new.source.before is None and not new.find(old.tokens.sample[:1]):
        old.listing.doubt(
            f"does not say which of its rows are reserved, and {new.label} lacks the first, "
            f"{quoted(old.tokens.sample[0])}. If they stay ahead of the tokens, name them in "
            "`before` of `new`. If it is a token that is dropped, set `before: []`."
        )
    if ours and new.tokens.ids is None and not is_stated:
        old.listing.doubt(
            f"has {facts}, and {new.label} has no ids, so its tokens would start in those "
            "rows. If the rows stay, name them all in `before` of `old`. If they go, give `new` "
            f"`before: {_listed(new.before)}`."
        )
    elif theirs > ours and not is_stated and (lost := _lost_names(old, new, theirs)):
        new.listing.doubt(
            f"has no token for its first {theirs:,} rows, where {old.label} has "
            f"{quoted(*lost)}. If those rows stay, set `before: {_listed(lost)}`. If they go, "
            "set `before: []`."
        )
    elif ours != theirs:
        notice(
            f"{old.label} has {facts}, and {new.label} has {theirs:,}. Such rows keep "
            "their values only where both sides have them, and new ones are zero."
        )


def _lost_names(old: Side, new: Side, count: int) -> list[bytes]:
    """The old file's first tokens, if they are such as `[UNK]` and `new` lacks them."""
    names = old.tokens.sample[:count]
    is_lost = old.listed_rows.start == 0 and any(map(words.is_reserved, names))
    return names if is_lost and not new.find(names) else []


def _listed(names: Sequence[bytes]) -> str:
    return json.dumps(list(map(token_text, names)))
