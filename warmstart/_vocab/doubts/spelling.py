"""Tokens that were dropped and added again in another spelling.

The plain forms of the unmatched tokens are joined like two vocabularies, so one pair among
millions is found within the same memory.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from warmstart._core.row_map import MISSING, PADDING
from warmstart._vocab.batches.batch import Batch, quoted
from warmstart._vocab.batches.spill import Column, Spool, blocks, discard, values_at
from warmstart._vocab.batches.store import new_store
from warmstart._vocab.doubts import words
from warmstart._vocab.doubts.clues import Clues, may_be_respelled
from warmstart._vocab.join.hashed import Matches, join
from warmstart._vocab.join.lookup import copied_rows
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList

IF_DIFFERENT = (
    "If they are different tokens, give the vocabulary `spelling: exact` (--spelling exact)."
)


def check_spelling(old: Side, new: Side, matches: Matches, *, has_aliases: bool = False) -> None:
    lost, added = matches.lost, matches.added
    # Zeros that pad all numbers to one width respell nothing.
    has_zeros = (lost.has_zeros or added.has_zeros) and len(lost.widths | added.widths) > 1
    is_odd = lost.is_odd or added.is_odd or has_zeros
    if not is_odd or matches.num_shared == min(matches.num_old, matches.num_new):
        return
    copied, store = copied_rows(old, matches.old_ids), new_store(old.space)
    # Where a side has as many tokens in both spellings, as `the` and ` the`, that kind is meant.
    for undo in (words.plain, *words.RESPELLINGS):
        ours = _forms(old, store, _where(old, copied, PADDING), undo)
        theirs = _forms(new, store, _where(new, matches.old_ids, MISSING), undo)
        count, pair = _shared(ours, theirs)
        if count and all(_num_twins(side, store, undo) < count for side in (old, new)):
            token, other = old.first_from(pair[0]).token(0), new.first_from(pair[1]).token(0)
            more = f", and {count - 1:,} more tokens differ only in that way" * (count > 1)
            fix = "spell them alike" + " or pair them in `aliases`" * has_aliases
            old.listing.doubt(
                f"has {quoted(token)} where {new.label} has {quoted(other)} "
                f"({new.place_of(pair[1])}){more}. If they are the same, {fix}, or the "
                f"trained row is lost. {IF_DIFFERENT}"
            )
            break
        if not count and undo is words.plain:
            break
    discard(copied)
    store.close()


def check_marks(old: Side, new: Side, added: Clues) -> None:
    """A byte order mark ahead of a token that neither side has without it."""
    marked = [x for x in added.labels if x[1].startswith(BOM_UTF8) and not words.is_label(x[1])]
    bare = [words.plain(token) for _, token in marked]
    if bare and new.listing.has_lines and not new.find(bare) and not old.find(bare):
        row, token = marked[0]
        new.listing.doubt(
            f"has {quoted(token)} at {new.place_of(row)}, with a byte order mark, as where two "
            f"files were joined. If it is {quoted(bare[0])}, remove the mark. {IF_DIFFERENT}"
        )


def _where(side: Side, column: Column, value: int) -> Iterator[Batch]:
    """The tokens of the rows that have `value`, numbered by those rows."""
    for batch in side.listed():
        chosen = batch[values_at(column, batch.rows, side.space.batch_rows) == value]
        yield replace(chosen, numbers=chosen.rows)


def _forms(
    side: Side,
    store: Spool,
    batches: Iterable[Batch],
    undo: words.Respelling,
    *,
    changed: bool = False,
) -> Side:
    """The tokens with a respelling undone, or only those that this has `changed`."""
    tokens = TokenList(side.listing)
    for batch in batches:
        side.space.advance()
        is_odd = may_be_respelled(batch)
        odd = batch[is_odd]
        forms = Batch.of(list(map(undo, odd.tokens())), odd.numbers)
        parts = [forms[forms.lengths != odd.lengths]] if changed else [forms, batch[~is_odd]]
        for part in filter(len, parts):
            tokens.add(store, replace(part.compacted(), ids=None))
    return Side(tokens).allowing_repeats()


def _shared(old: Side, new: Side) -> tuple[int, list[int]]:
    """How many tokens both have, and the two numbers of one of them."""
    if not (old.tokens.count and new.tokens.count):
        return 0, []
    matches, pair = join(old, new, old.space), []
    for block in blocks(range(new.num_rows), old.space.batch_rows):
        if len(found := np.flatnonzero((ids := matches.old_ids[block]) >= 0)):
            rows = (old, ids[found[0]]), (new, block.start + found[0])
            pair = [int(side.first_from(row).numbers[0]) for side, row in rows]
            break
    discard(matches.old_ids)
    return matches.num_shared, pair


def _num_twins(side: Side, store: Spool, undo: words.Respelling) -> int:
    """How many tokens the side has both in their plain form and in another."""
    forms = _forms(side, store, side.listed(), undo, changed=True)
    return _shared(side.allowing_repeats(), forms)[0]
