"""What formats with a token and a number on each line share."""

import re

from warmstart._vocab.batch import BLANK, Batch, quoted
from warmstart._vocab.formats.model import Listing


def parse_lines(listing: Listing, lines: Batch, pattern: re.Pattern[bytes], expected: str) -> Batch:
    """The first group of `pattern` on each line. `expected` describes a sound line.

    Lines outside the window of `skip` and `limit` may hold anything.
    """
    skip, limit = listing.source.skip, listing.source.limit
    tokens = []
    for index, line in enumerate(lines.tokens()):
        found = pattern.fullmatch(line)
        number = lines.numbers[index] if line and not found else 0
        if number > skip and (limit is None or number <= skip + limit):
            raise listing.error(
                f"has {quoted(line)} on line {number}, which is not {expected}. "
                "Correct the line, pass over a title with `skip`, or set `format`: a list of "
                "tokens, as `save_vocab` writes, is `text`."
            )
        tokens.append(found[1] if found else b"")
    parsed = Batch.of(tokens, lines.numbers)
    parsed.lengths[parsed.lengths == 0] = BLANK
    return parsed
