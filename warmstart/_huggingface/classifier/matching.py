"""Match a classifier's new labels to its old ones: by name, or by an alias."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import DuplicateTokenError, OverlapError, VocabularyError
from warmstart._core.findings import doubt, notice
from warmstart._core.phrases import first_few, pasted_mapping, suggest
from warmstart._core.row_map import MISSING
from warmstart._core.storage import Storage
from warmstart._huggingface.classifier.label_names import unnamed
from warmstart._vocab.changes.labels import Pairs, resolve_names


def match_labels(
    old: Sequence[str],
    new: Sequence[str],
    aliases: Mapping[str, str] | str | None,
    storage: Storage,
) -> tuple[Ids, dict[str, str]]:
    """The old id of each new label, and the old label of each that an alias matched."""
    ids: dict[str, list[int]] = defaultdict(list)
    for id_, label in enumerate(old):
        ids[label].append(id_)
    counts = Counter(new)
    # ImageNet has two cranes. They match in order, or else an alias names one by its id.
    shared = {label: ids.pop(label) for label in [*ids] if 1 < len(ids[label]) != counts[label]}
    names = {unnamed(id_): [id_] for group in shared.values() for id_ in group} | ids
    if repeated := [label for label, count in counts.items() if 1 < count != len(ids[label])]:
        raise DuplicateTokenError(
            f"The new labels have {first_few(repeated)} more than once, and the model does not "
            "have as many. Give each class a name of its own."
        )
    old_of, unused = resolve_names(aliases, [x for x in names if names[x]], counts, storage)
    sources = {label: names[source][:1] for label, source in old_of.items()}
    queues = {label: iter(sources.get(label) or names.get(label, [MISSING])) for label in counts}
    old_ids = np.array([next(queues[label]) for label in new], np.int64)
    fresh = [new[id_] for id_ in np.flatnonzero(old_ids == MISSING).tolist()]
    dropped = [old[id_] for id_ in np.setdiff1d(range(len(old)), old_ids).tolist()]
    suspicions = [*_suspicions(fresh, dropped, shared, unused)]
    for sentence in suspicions:
        doubt(VocabularyError(sentence))
    renames_none = aliases == {} or (unused and all(label == heir for label, heir in unused))
    if len(fresh) == len(new) and not (suspicions or renames_none):
        doubt(
            OverlapError(
                f"The new labels ({first_few(fresh, 4)}) have none of the model's "
                f"({first_few(dropped, 4)}), so its whole head would start afresh. If classes are "
                "renamed, add them to `labels`, as in `aliases: {OLD: NEW}`. If all are new, set "
                "`aliases: {}`."
            )
        )
    if idle := [f"{label} -> {heir}" for label, heir in unused if label != heir]:
        notice(
            f"{len(idle):,} of the aliases do not apply: {first_few(idle)}. One applies if only "
            "the model has its old label, and only the new labels have its new one."
        )
    return old_ids, {label: old[id_] for label, (id_,) in sources.items()}


def _suspicions(
    fresh: list[str], dropped: list[str], shared: Mapping[str, list[int]], unused: Pairs
) -> Iterator[str]:
    """Signs that a trained class would start afresh."""
    meant = {label for label, heir in unused if label == heir}
    lost = dict.fromkeys(x for x in dropped if x not in shared and x not in meant)
    by_spelling = {_folded(label): label for label in lost}
    if alike := {by_spelling[key]: x for x in fresh if (key := _folded(x)) in by_spelling}:
        yield (
            f"The model's {first_few(alike)} would be dropped, and {first_few([*alike.values()])} "
            "would start afresh. If they are the same classes, add "
            f"{pasted_mapping('aliases', alike)} to `labels`. If not, add "
            f"{pasted_mapping('aliases', {x: x for x in alike})}."
        )
    is_fresh = set(fresh)
    for label, heir in [*unused, *((label, label) for label in shared)]:
        if heir in is_fresh and label in shared:
            yield (
                f"The model has {len(shared[label])} classes called {label!r}, with the ids "
                f"{shared[label][:8]}. Say which one {heir!r} is, as in "
                f"{pasted_mapping('aliases', {unnamed(shared[label][0]): heir})}."
            )
        elif label != heir and (
            hint := (heir in is_fresh and suggest(label, lost))
            or (label in lost and suggest(heir, fresh))
        ):
            yield (
                f"The alias of {label!r} to {heir!r} does not apply, and may be misspelled.{hint} "
                "Correct that pair, or remove it."
            )


def _folded(label: str) -> str:
    return re.sub(r"[\s_\-\ufeff\"']+", " ", label).strip().casefold()
