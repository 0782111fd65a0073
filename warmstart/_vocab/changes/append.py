"""`mode: append`: the old tokens keep their rows, and the unseen ones follow them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from warmstart._core.errors import VocabularyError
from warmstart._core.row_map import MISSING, PADDING
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._vocab.batches.batch import Batch, quoted
from warmstart._vocab.batches.spill import Column, discard, fill, values_at
from warmstart._vocab.batches.store import new_store
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.doubts.clues import Clues
from warmstart._vocab.join.hashed import Matches
from warmstart._vocab.join.scratch_map import map_column
from warmstart._vocab.sides.reserved import padded
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList


def appended(
    spec: Vocabulary, old: Side, new: Side, matches: Matches
) -> tuple[Side, Matches, bool]:
    """The output's side, how it matches `old`, and whether its rows differ from those of `new`."""
    space, found = old.space, matches.old_ids
    check_front(old, new, found, spec.mode)
    tokens = replace(
        old.tokens,
        listing=replace(old.listing, label=f"{old.label} with {new.label} appended"),
        stored=old.tokens.stored.copy(),
        census=old.tokens.census.copy(),
    )
    spool = new_store(space)
    for batch in unseen(new, found):
        ids = None if tokens.ids is None else tokens.ids.stop + np.arange(len(batch))
        tokens.add(spool, replace(batch, ids=ids))
    output = padded(with_tokens(old, new, found, tokens), spec.new, old)
    reordered = _is_reordered(old, new, output, found, space)
    discard(found)
    counts = (
        matches.num_old,
        matches.num_old + matches.num_new - matches.num_shared,
        matches.num_old,
    )
    return (
        output,
        Matches(appended_old_ids(old, output, space), *counts, Clues(), matches.added),
        reordered,
    )


def unseen(new: Side, found: Column) -> Iterator[Batch]:
    """The listed tokens that have no old row. `found` is the join of the two sides."""
    for batch in new.listed():
        if chosen := batch[values_at(found, batch.rows, new.space.batch_rows) == MISSING]:
            yield chosen.compacted()
        new.space.advance()


def with_tokens(old: Side, new: Side, found: Column, tokens: TokenList) -> Side:
    """The output's side, without padding: `tokens` among the reserved rows of both sides."""
    stated = zip(new.after, found[new.after_rows.start : new.after_rows.stop], strict=True)
    after = [name for name, row in stated if row == MISSING or name in old.after]
    after += [name for name in old.after if name not in after]
    return replace(
        old,
        tokens=tokens,
        after=after,
        oov_buckets=new.oov_buckets,
        buckets_first=new.buckets_first,
        padding=0,
        unused_behind=0,
    )


def check_front(old: Side, new: Side, found: Column, mode: str) -> None:
    added = [
        n for n, row in zip(new.before, found[: len(new.before)], strict=True) if row == MISSING
    ]
    if added:
        change = f"puts {quoted(*added[:5])} in `before`"
    elif old.front - len(old.before) != new.front - len(new.before):
        change = "changes the OOV buckets ahead of the tokens"
    else:
        return
    raise VocabularyError(
        f"{new.label} {change}, which would move the old tokens, and `mode: {mode}` keeps their "
        "ids. Put new reserved rows and buckets behind the tokens, or use `mode: replace`."
    )


def appended_old_ids(old: Side, output: Side, space: Workspace) -> Column:
    old_ids = map_column(space, old.num_rows, output.num_rows)
    kept = old.listed_rows.stop
    fill(old_ids, range(kept), 0, space, step=1)
    fill(old_ids, range(kept, output.after_rows.stop), MISSING, space)
    fill(old_ids, range(output.after_rows.stop, output.num_rows), PADDING, space)
    old_after = dict(zip(old.after, old.after_rows, strict=True))
    moved = np.array([old_after.get(name, MISSING) for name in output.after], np.int64)
    old_ids[output.after_rows.start : output.after_rows.stop] = moved
    return old_ids


def _is_reordered(old: Side, new: Side, output: Side, found: Column, space: Workspace) -> bool:
    """Whether `new` gives some token or bucket another row than the output does."""
    next_unseen = old.listed_rows.stop
    for rows in (batch.rows for batch in new.listed()):
        places = values_at(found, rows, space.batch_rows).astype(np.int64)
        for index in np.flatnonzero(places >= old.after_rows.start):
            name = old.after[places[index] - old.after_rows.start]
            places[index] = output.after_rows[output.after.index(name)]
        added = np.flatnonzero(places == MISSING)
        places[added] = next_unseen + np.arange(len(added))
        next_unseen += len(added)
        if not np.array_equal(places, rows):
            return True
        space.advance()
    if new.oov_buckets and new.bucket_rows != output.bucket_rows:
        return True
    names = [*new.before, *new.after]
    rows_in_new = [*range(len(new.before)), *new.after_rows]
    return output.find(names) != dict(zip(names, rows_in_new, strict=True))
