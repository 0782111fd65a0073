"""A short vocabulary as a plain list."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from warmstart._core.monitor import Unmonitored
from warmstart._core.sizes import GIB
from warmstart._core.storage import Storage
from warmstart._job.inline_tokens import token_bytes
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._storage.scratch import Scratch
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.doubts.checks import check_alone
from warmstart._vocab.doubts.fields import check_fields
from warmstart._vocab.doubts.headers import check_ends, check_unread
from warmstart._vocab.doubts.ids import check_ids
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import read_token_list


def read_tokens(
    source: VocabularySource, storage: Storage, *, are_rows: bool = True
) -> list[bytes]:
    """`before`, the listed tokens in row order, then `after`. Repeats are kept.

    Unless the tokens `are_rows`, an empty line moves nothing, and is passed over.
    """
    with short_workspace(storage) as space:
        side = Side(read_token_list(source, "The list of tokens", space, are_rows=are_rows))
        check_alone(side, are_rows=are_rows)
        return _tokens(side)


def read_numbered(source: VocabularySource, storage: Storage, known: list[str]) -> list[bytes]:
    """Tokens whose positions become their ids. None of those that are `known` is a header."""
    with short_workspace(storage) as space:
        tokens = read_token_list(source, "The list", space)
        side = Side(tokens, before=[*map(token_bytes, source.before or ())])
        other = None
        if known:
            other = Side(read_token_list(VocabularySource(tokens=known), "the model", space))
            check_unread(side, other)
        check_fields(side, other)
        check_ends(side, other)
        check_ids(side, side)
        if side.has_gaps:
            raise side.listing.error(
                f"gives {side.tokens.count:,} entries the ids {side.listed_rows[0]:,} to "
                f"{side.listed_rows[-1]:,}, which leaves some rows without a name. Name every id "
                "from 0 on, or set `id_column: false` to number the entries by their position."
            )
        return _tokens(side)


@contextmanager
def short_workspace(storage: Storage) -> Iterator[Workspace]:
    with closing(Scratch()) as scratch:
        yield Workspace(storage, scratch, Unmonitored(), GIB, threads=1)


def _tokens(side: Side) -> list[bytes]:
    source, listed = side.source, [token for batch in side.listed() for token in batch.tokens()]
    return [*map(token_bytes, source.before or ()), *listed, *map(token_bytes, source.after or ())]
