"""`reset`: tokens that start afresh though they match."""

import numpy as np

from warmstart._core.findings import notice
from warmstart._core.row_map import MISSING
from warmstart._job.vocabulary_keys import Vocabulary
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


def reset_rows(
    name: str, spec: Vocabulary, output: Side, old_ids: Column, num_old: int
) -> tuple[int, Column | None]:
    """Make the rows of the listed tokens MISSING.

    Returns how many tokens had an old row, and for each old row the one that no longer takes it.
    """
    space = output.space
    listed = spec.reset and read_list(spec.reset, f"`reset` of vocabulary {name!r}", space)
    if not listed:
        return 0, None
    check_fields(listed, output)
    check_unread(listed, output)
    near = narrowed(output, listed).allowing_repeats()
    with Integers(space) as columns:
        places = columns.held(rows_in(listed, near))
        rows = columns.each(lambda row, place: np.where(place < 0, -1, row), places)
        restarted = columns.released(columns.least(rows, old_ids, num_old))
        for block in blocks(range(output.num_rows), space.batch_rows):
            old_ids[block] = np.where(places[block] >= 0, MISSING, old_ids[block])
        found = columns.held(rows_in(near, listed))
        unknown = part_of(listed, where(listed, found, lambda rows: rows < 0))
        if unknown.num_tokens:
            notice(
                f"{unknown.num_tokens:,} of the tokens in `reset` of {name!r} are not in the "
                f"output, such as {quoted(unknown.tokens.sample[0])}."
            )
        if spec.spelling is None:
            _check_spelling(unknown, output, old_ids, columns)
        return columns.count(restarted), restarted


def _check_spelling(unknown: Side, output: Side, old_ids: Column, columns: Integers) -> None:
    for (plain,) in respellings(unknown):
        rows = columns.held(rows_in(narrowed(output, plain).allowing_repeats(), plain))
        for places in columns.found(columns.take(old_ids, rows)):
            given, known = (quoted(x.first_from(places[0]).token(0)) for x in (unknown, plain))
            unknown.listing.doubt(
                f"has {given} ({unknown.place_of(places[0])}) where the output has {known}. If "
                f"they are the same, spell them alike, or the row is not reset. {IF_DIFFERENT}"
            )
            return
