"""`reset`: tokens that start afresh though they match."""

import numpy as np

from warmstart._core.findings import notice
from warmstart._core.row_map import MISSING
from warmstart._job.model import Vocabulary
from warmstart._vocab.batches.batch import quoted
from warmstart._vocab.batches.integers import Integers
from warmstart._vocab.batches.spill import Column, blocks
from warmstart._vocab.changes.lists import read_list, respellings
from warmstart._vocab.doubts.fields import check_fields
from warmstart._vocab.doubts.headers import check_unread
from warmstart._vocab.doubts.spelling import IF_DIFFERENT
from warmstart._vocab.join.lookup import narrowed, rows_in
from warmstart._vocab.sides.editing import part_of, where
from warmstart._vocab.sides.side import Side


def reset_rows(name: str, spec: Vocabulary, output: Side, old_ids: Column) -> int:
    """Make the rows of the listed tokens MISSING. Returns how many tokens had an old row."""
    space = output.space
    listed = spec.reset and read_list(spec.reset, f"`reset` of vocabulary {name!r}", space)
    if not listed:
        return 0
    check_fields(listed, output)
    check_unread(listed, output)
    near = narrowed(output, listed).allowing_repeats()
    with Integers(space) as columns:
        places = columns.held(rows_in(listed, near))
        count = columns.count(columns.least(old_ids, places, listed.num_rows))
        for block in blocks(range(output.num_rows), space.batch_rows):
            old_ids[block] = np.where(places[block] >= 0, MISSING, old_ids[block])
        rows = columns.held(rows_in(near, listed))
        unknown = part_of(listed, where(listed, rows, lambda found: found < 0))
        if unknown.num_tokens:
            notice(
                f"{unknown.num_tokens:,} of the tokens in `reset` of {name!r} are not in the "
                f"output, such as {quoted(unknown.tokens.sample[0])}."
            )
        for (plain,) in respellings(unknown) if spec.spelling is None else ():
            found = columns.held(rows_in(narrowed(output, plain).allowing_repeats(), plain))
            for place in (int(x[0]) for x in columns.found(columns.take(old_ids, found))):
                given, known = (quoted(x.first_from(place).token(0)) for x in (unknown, plain))
                listed.listing.doubt(
                    f"has {given} ({listed.place_of(place)}) where the output has {known}. If they "
                    f"are the same, spell them alike, or the row is not reset. {IF_DIFFERENT}"
                )
                return count
    return count
