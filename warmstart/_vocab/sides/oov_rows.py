"""Keras's `get_vocabulary()` lists its OOV token once for each OOV bucket, ahead of the tokens."""

from collections.abc import Iterator
from itertools import chain, takewhile

from warmstart._checkpoints.entries.token_maps import OOV_TOKENS, Reserved
from warmstart._job.inline_tokens import token_text
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.formats.model import Listing

_OOV_TOKENS = [token.encode() for token in OOV_TOKENS]


def without_oov_rows(listing: Listing, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Notes such a run, and a mask token ahead of it, on `listing`. Yields what follows it."""
    if (first := next(batches, None)) is None:
        return
    source, head = listing.source, first[:3].heads().tokens()
    start = next((at for at in (0, 1) for x in _OOV_TOKENS if head[at : at + 2] == [x, x]), None)
    is_stated = source.skip or source.limit or source.before is not None or source.oov_buckets
    if start is None or is_stated or source.duplicates != "error" or first.ids is not None:
        yield from chain([first], batches)
        return
    count = 0
    for batch in chain([first[start:]], batches):
        run = len([*takewhile(head[start].__eq__, batch.heads().tokens())])
        count += run
        if run < len(batch):
            break
    listing.imply(Reserved([*map(token_text, head[:start])], head[start].decode(), count))
    yield from chain(filter(len, [batch[run:]]), batches)
