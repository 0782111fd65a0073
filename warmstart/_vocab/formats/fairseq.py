"""fairseq's dict.txt: a token, one space, then its count. Four specials come first, unlisted."""

import re
from collections.abc import Iterator

from warmstart._vocab.batch import Batch
from warmstart._vocab.formats.counted import parse_lines
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.formats.text import lines

_SPECIALS = [b"<s>", b"<pad>", b"</s>", b"<unk>"]
_LINE = re.compile(rb"(.*) -?\d+( #fairseq:overwrite)?\s*", re.DOTALL)


def read(listing: Listing) -> Iterator[Batch]:
    listing.before = list(_SPECIALS)
    for batch in lines(listing, spaces_are_blank=True):
        parsed = parse_lines(listing, batch, _LINE, "a token, a space and a count")
        if b"#fairseq:overwrite" in batch.data:
            matches = filter(None, map(_LINE.fullmatch, batch.tokens()))
            listing.redefined.update(match[1] for match in matches if match[2])
        yield parsed
