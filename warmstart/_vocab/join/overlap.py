"""Judges whether two vocabularies belong together, and counts what changes."""

from warmstart._core.errors import DroppedError, OverlapError
from warmstart._core.findings import notice
from warmstart._job.report import VocabularyReport
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._vocab.batches.batch import escaped, quoted
from warmstart._vocab.join.hashed import Matches
from warmstart._vocab.sides.side import Side

_DEFAULT_MIN_OVERLAP = {"replace": 0.01, "stable": 0.01, "append": 0.0}
_SHOWN = 5


def check_overlap(name: str, spec: Vocabulary, old: Side, new: Side, matches: Matches) -> None:
    least = _DEFAULT_MIN_OVERLAP[spec.mode] if spec.min_overlap is None else spec.min_overlap
    # Rows that are reserved on both sides match whatever the files hold, so they prove nothing.
    given = len({*old.before, *old.after} & {*new.before, *new.after})
    shared, smaller = matches.num_shared - given, min(matches.num_old, matches.num_new) - given
    if smaller and shared / smaller < least:
        raise OverlapError(
            f"Vocabulary {name!r} has too little overlap: {shared:,} of {smaller:,} tokens match "
            f"({shared / smaller:.2%}), and `min_overlap` is {least:g}. Only {old.label} has "
            f"{quoted(*matches.lost.sample[:_SHOWN])}; only {new.label} has "
            f"{quoted(*matches.added.sample[:_SHOWN])}. Check the paths and their `format`, "
            "`column` and `encoding`, or lower `min_overlap`."
        )


def check_dropped(name: str, spec: Vocabulary, matches: Matches) -> None:
    dropped = matches.num_old - matches.num_shared
    share = dropped / max(1, matches.num_old)
    loss = (
        f"Vocabulary {name!r} drops {dropped:,} of its {matches.num_old:,} old tokens "
        f"({share:.1%}), such as {quoted(*matches.lost.sample[:_SHOWN])}"
    )
    if spec.max_dropped is not None and share > spec.max_dropped:
        raise DroppedError(
            f"{loss}, and `max_dropped` is {spec.max_dropped:g}. Check that `new` is complete, "
            "raise `max_dropped`, or keep them with "
            f"`{'keep_absent' if spec.mode == 'stable' else 'mode: append'}`."
        )
    if spec.max_dropped is None and share > 0.5:
        notice(f"{loss}. A cut-off file looks like that; if it is meant, set `max_dropped`.")


def vocabulary_report(
    matches: Matches, num_rows: int, num_aliased: int, num_reset: int
) -> VocabularyReport:
    """`matches` is between the old side and the output."""
    return VocabularyReport(
        num_old=matches.num_old,
        num_new=matches.num_new,
        num_present=matches.num_shared,
        num_missing=matches.num_new - matches.num_shared,
        num_dropped=matches.num_old - matches.num_shared,
        num_aliased=num_aliased,
        num_reset=num_reset,
        num_rows=num_rows,
        missing_sample=[escaped(token) for token in matches.added.sample],
        dropped_sample=[escaped(token) for token in matches.lost.sample],
    )
