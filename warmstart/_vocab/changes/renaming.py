"""A vocabulary's `aliases`. Old tokens get their new names first, and are then matched as usual."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from warmstart._core.errors import VocabularyError
from warmstart._core.findings import notice
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._vocab.batches.batch import Batch, quoted
from warmstart._vocab.batches.integers import Integers
from warmstart._vocab.batches.spill import Column, values_at
from warmstart._vocab.changes.aliases import check_table, resolve_aliases
from warmstart._vocab.changes.lists import Table, alias_columns, read_table, respellings
from warmstart._vocab.doubts.spelling import IF_DIFFERENT
from warmstart._vocab.formats.model import RAW_BYTES
from warmstart._vocab.join.lookup import narrowed, rows_in
from warmstart._vocab.sides.editing import overlaid, relisted, where
from warmstart._vocab.sides.id_order import in_id_order
from warmstart._vocab.sides.side import Side


@dataclass(frozen=True)
class Renaming:
    old: Side
    """With the new names."""
    count: int = 0
    _mergers: tuple[Side, Column, Column] | None = None
    """The pairs' new tokens, `leaving` and `heir`, if some old token's row is not inherited."""

    def merged_into(self, output: Side) -> Column | None:
        """For each old row, the output's row of the token that its aliases lead to."""
        if self._mergers is None:
            return None
        names, leaving, heir = self._mergers
        with Integers(output.space) as columns:
            rows = columns.held(rows_in(narrowed(output, names).allowing_repeats(), names))
            rows = columns.take(rows, columns.held(heir))
            return columns.released(columns.least(rows, columns.held(leaving), self.old.num_rows))


def renamed(name: str, spec: Vocabulary, old: Side, new: Side) -> Renaming:
    encoding = RAW_BYTES if RAW_BYTES in (spec.old.encoding, spec.new.encoding) else None
    label = f"`aliases` of vocabulary {name!r}"
    table = read_table(alias_columns(spec.aliases, encoding), label, old.space)
    if table is None:
        return Renaming(old)
    with Integers(old.space) as columns:
        check_table(table, columns)
    with Integers(old.space) as columns:
        aliased = resolve_aliases(table, old, new, columns)
        if count := columns.count(aliased.inherited):
            old = _with_names(old, table[1], aliased.inherited)
        mergers = None
        if columns.count(aliased.leaving) > count:
            mergers = table[1], columns.released(aliased.leaving), columns.released(aliased.heir)
        if unused := columns.count(aliased.unused):
            pair = int(next(columns.found(aliased.unused))[0])
            example = " -> ".join(quoted(side.first_from(pair).token(0)) for side in table)
            notice(
                f"{unused:,} of the {table[0].num_rows:,} aliases of {name!r} do not apply, such "
                f"as {example}. One moves a row if only `old` has its old token, and only `new` "
                "has its new one."
            )
    if unused and spec.spelling is None:
        _check_spelling(table, old, new)
    return Renaming(old, count, mergers)


def _with_names(old: Side, names: Side, rows: Column) -> Side:
    """`old`, with each of `names` in the row that `rows` gives it."""
    placed = (
        replace(batch, ids=values_at(rows, batch.rows, old.space.batch_rows)).compacted()
        for batch in where(names, rows, lambda found: found >= 0)
    )
    reserved: dict[int, bytes] = {}

    def listed() -> Iterator[Batch]:
        for batch in in_id_order(names.listing, placed):
            inside = (batch.rows >= old.listed_rows.start) & (batch.rows < old.listed_rows.stop)
            reserved.update(batch[~inside].by_row())
            yield batch[inside]

    def changed(known: Sequence[bytes], start: int) -> list[bytes]:
        return [reserved.get(row, name) for row, name in enumerate(known, start)]

    batches = overlaid(old.listed(), listed())
    tokens = relisted(old.tokens, (x if old.tokens.ids else replace(x, ids=None) for x in batches))
    tokens.ids = old.tokens.ids
    before, after = changed(old.before, 0), changed(old.after, old.after_rows.start)
    return replace(old, tokens=tokens, before=before, after=after)


def _check_spelling(table: Table, old: Side, new: Side) -> None:
    """A pair that would apply but for a space behind the comma, or `7.0` for `7`."""
    for olds, news in respellings(*table):
        with Integers(old.space) as columns, suppress(VocabularyError):
            aliased = resolve_aliases((olds, news), old, new, columns)
            if (pairs := next(columns.found(aliased.inherited), None)) is not None:
                given, plain = (
                    " -> ".join(quoted(side.first_from(pairs[0]).token(0)) for side in sides)
                    for sides in (table, (olds, news))
                )
                olds.listing.doubt(
                    f"has {given} ({olds.place_of(pairs[0])}), and a row is lost that would move "
                    f"if the pairs were spelled as in {plain}. Spell them as the vocabularies do. "
                    f"{IF_DIFFERENT}"
                )
                return
