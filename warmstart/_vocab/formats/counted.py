"""What formats with a token and a number on each line share."""

import re

from warmstart._vocab.batch import BLANK, Batch, quoted
from warmstart._vocab.formats.model import Listing


def parse_lines(listing: Listing, lines: Batch, pattern: re.Pattern[bytes], expected: str) -> Batch:
    """The first group of `pattern` on each line. `expected` describes a sound line."""
    tokens = []
    for index, line in enumerate(lines.tokens()):
        found = pattern.fullmatch(line)
        if line and not found:
            raise listing.error(
                f"has {quoted(line)} on line {lines.numbers[index]}, which is not {expected}. "
                "Correct the line, or `format`."
            )
        tokens.append(found[1] if found else b"")
    parsed = Batch.of(tokens, lines.numbers)
    parsed.lengths[parsed.lengths == 0] = BLANK
    return parsed
