"""Aliases between two short lists of names, as plain values."""

from collections.abc import Iterable, Mapping, Sequence

from warmstart._core.storage import Storage
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches.integers import Integers
from warmstart._vocab.changes.aliases import check_table, resolve_aliases
from warmstart._vocab.changes.lists import alias_columns, read_table
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import read_token_list
from warmstart._vocab.tokens import short_workspace

Pairs = Sequence[tuple[str, str]]
"""(old name, new name), in the order in which they are listed."""


def resolve_names(
    aliases: Mapping[str, str] | str | None,
    old: Iterable[str],
    new: Iterable[str],
    storage: Storage,
) -> tuple[dict[str, str], Pairs]:
    """The old name of each new one that takes another's row, and the pairs that do not apply.

    Unlike a token, a class may be split in two.
    """
    with short_workspace(storage) as space, Integers(space) as columns:
        table = read_table(alias_columns(aliases), "`aliases` of `labels`", space)
        if table is None:
            return {}, []
        check_table(table, columns, may_split=True)
        known, wanted = (VocabularySource(tokens=list(names)) for names in (old, new))
        sides = [Side(read_token_list(x, "The labels", space)) for x in (known, wanted)]
        aliased = resolve_aliases(table, sides[0], sides[1], columns)
        names, olds, news = (
            [text for batch in side.listed() for text in batch.texts()]
            for side in (sides[0], *table)
        )
        rows, unused = aliased.inherited[:], aliased.unused[:]
    old_of = {name: names[row] for name, row in zip(news, rows, strict=True) if row >= 0}
    return old_of, [(olds[pair], news[pair]) for pair in range(len(olds)) if unused[pair] >= 0]
