"""Reads `aliases` and `reset`. On most nights they list nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from warmstart._core.errors import BlankTokenError, EmptyVocabularyError, VocabularyError
from warmstart._core.findings import set_aside
from warmstart._job.vocabulary_keys import Vocabulary, VocabularySource
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.doubts import words
from warmstart._vocab.doubts.clues import may_be_respelled
from warmstart._vocab.sides.editing import part_of
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import read_token_list

Table = tuple[Side, Side]
"""The old and the new token of each pair of aliases. The rows number the pairs."""


def alias_columns(
    aliases: Mapping[str, str] | str | None, encoding: str | None = None
) -> list[VocabularySource]:
    if isinstance(aliases, str):
        keys = {"path": aliases, "id_column": False, "encoding": encoding}
        return [VocabularySource.model_validate({**keys, "column": x}) for x in ("old", "new")]
    columns = (aliases.keys(), aliases.values()) if aliases else ()
    return [VocabularySource(tokens=list(column)) for column in columns]


def listed_sources(spec: Vocabulary) -> list[VocabularySource]:
    """What a vocabulary reads besides its sides."""
    return [*alias_columns(spec.aliases), *filter(None, [spec.reset])]


def read_table(columns: list[VocabularySource], label: str, space: Workspace) -> Table | None:
    try:
        with set_aside() as found:
            sides = [Side(read_token_list(column, label, space)) for column in columns]
        for error in (error for error in found.doubts if "`encoding" in str(error)):
            raise error
    except EmptyVocabularyError:
        return None
    except VocabularyError as error:  # Its advice names keys that `aliases` does not take.
        cause = str(error).partition(". ")[0]
        fix = (
            "Give each pair both of its tokens, or remove it."
            if isinstance(error, BlankTokenError)
            else "Save the aliases as CSV, TSV or parquet, in UTF-8, with text or integers in "
            "the columns `old` and `new`."
        )
        raise type(error)(f"{cause}. {fix}") from None
    found.hand_on()
    return (sides[0].allowing_repeats(), sides[1].allowing_repeats()) if sides else None


def read_list(source: VocabularySource, label: str, space: Workspace) -> Side | None:
    if source.path:
        source = source.model_copy(update={"id_column": False})
    try:
        return Side(read_token_list(source, label, space, are_rows=False)).allowing_repeats()
    except EmptyVocabularyError:
        return None


def respellings(*lists: Side) -> Iterator[list[Side]]:
    """The lists with one kind of respelling undone, for each kind that they show."""
    for undo in (*words.RESPELLINGS, words.plain):
        batches = (batch for side in lists for batch in side.listed())
        if any(undo(x) != x for batch in batches for x in batch[may_be_respelled(batch)].tokens()):
            yield [part_of(side, _undone(side, undo)) for side in lists]


def _undone(side: Side, undo: words.Respelling) -> Iterator[Batch]:
    for batch in side.listed():
        yield replace(Batch.of(list(map(undo, batch.tokens())), batch.numbers), ids=batch.rows)
