"""Doubts about stored sizes, such as `n_items`, from which a trainer would build the old model."""

import re
from collections.abc import Collection, Iterator, Mapping, Set
from itertools import chain

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.entries.tensors import entry_of_tensor
from warmstart._core.errors import StaleEntryError
from warmstart._core.findings import doubt
from warmstart._core.phrases import first_few, pasted
from warmstart._core.tensor import Tensor
from warmstart._job.model import Job
from warmstart._planner.binding import Bound
from warmstart._planner.checks.stale_ids import check_special_ids
from warmstart._planner.checks.tensor_names import name_parts, telling_words, words_of
from warmstart._planner.vocabularies import AlignedRows

_COUNT_WORDS = {"n", "nb", "num", "number", "count", "cnt", "cardinality"}
_SIZE_WORDS = {"size", "len", "length", "dim"}
_VOCABULARY_WORDS = {"vocab", "vocabulary", "dict", "dictionary", "catalog", "catalogue", "field"}
_RUN_TOGETHER = re.compile(r"(?:num|n)(token|word|item|user|class|vocab|label|tag)|(\w{3,})num")
_SETTING = re.compile(
    r"layer|head|hidden|block|expert|group|channel|filter|kernel|unit|factor|latent|rank|interest"
    r"|work|thread|proc|gpu|device|node|shard|epoch|step|iter|update|batch|warmup|fold|cycle|bad"
    r"|neg|sample|neighbo|candidate|beam|top|window|seq|context|bucket|min|seen|wait|call"
)


def is_setting(name: str, own_words: Set[str]) -> bool:
    words = set[str]().union(*map(words_of, name_parts(name)[-2:]))
    return any(map(_SETTING.match, words - own_words))


def size_words(name: str, own_words: Set[str]) -> set[str] | None:
    """What `name` says that it counts, if that may be the tokens which `own_words` describe."""
    parts = name_parts(name)
    words = words_of(parts[-1])
    marks = _COUNT_WORDS | _SIZE_WORDS | {"vocab"}
    if len(parts) > 1 and words.isdisjoint(marks):  # As in `vocab_sizes.item`.
        words |= words_of(parts[-2]) if words_of(parts[-2]) & marks else set()
    if found := next(filter(None, map(_RUN_TOGETHER.fullmatch, words)), None):
        words = {"num", found[1] or found[2]}
    counted = words - _COUNT_WORDS - _SIZE_WORDS
    if any(map(_SETTING.match, counted - own_words)):
        return None
    is_of_tokens = counted and counted <= own_words | _VOCABULARY_WORDS
    is_size = words & _VOCABULARY_WORDS or (is_of_tokens and "dim" not in words)
    return counted if words & _COUNT_WORDS or (words & marks and is_size) else None


def stated_sizes(
    entries: Mapping[str, Entry], tensors: Mapping[str, Tensor], names: Collection[str]
) -> Iterator[tuple[str, Entry]]:
    """The entries that `size_in` could name, and those of the tensors in `names`."""
    single = (n for n in names if tensors[n].dtype.kind in "iu" and tensors[n].shape in ((), (1,)))
    for name, entry in chain(entries.items(), ((n, entry_of_tensor(tensors, n)) for n in single)):
        if entry.resized and not entry.is_kept_true:
            yield name, entry


def check_sizes(
    job: Job,
    entries: Mapping[str, Entry],
    tensors: Mapping[str, Tensor],
    bound: Bound,
    moving: Mapping[str, AlignedRows],
) -> None:
    sizes = dict(stated_sizes(entries, tensors, bound.unaccounted))
    check_special_ids(job, sizes, {n: rows for n, rows in moving.items() if n in job.vocabularies})
    for vocabulary, rows in moving.items():
        change = rows.row_map.num_new - rows.row_map.num_old
        if not (change and sizes and (spec := job.vocabularies.get(vocabulary))):
            continue
        tables = {n for n, b in bound.bindings.items() if vocabulary in b.vocabularies.values()}
        own = set[str]().union(*map(telling_words, [vocabulary, *tables, *spec.stored_in]))
        old_sizes = rows.old_sizes
        rivals = (n for n, t in tensors.items() if t.shape[:1] and t.shape[0] in old_sizes)
        others = set[str]().union(*(telling_words(n) for n in rivals if n not in tables)) - own
        stale = [
            name
            for name, entry in sizes.items()
            if (words := size_words(name, own)) is not None
            and words.isdisjoint(others)
            and entry.number() in old_sizes
        ]
        if stale:
            it = "it" if len(stale) == 1 else "them"
            doubt(
                StaleEntryError(
                    f"The output would keep {first_few(stale)} at the old size of {vocabulary!r}, "
                    f"whose rows change by {change:+,}. If the model is built from {it}, give the "
                    f"vocabulary {pasted('size_in', [*spec.size_in, *stale])}. If not, add "
                    f"{pasted('unchanged', stale)}."
                )
            )
