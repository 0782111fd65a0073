"""Which doubts are looked for, and when."""

from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._vocab.doubts.fields import check_fields
from warmstart._vocab.doubts.headers import check_ends, check_middle, check_unread
from warmstart._vocab.doubts.ids import check_ids, check_leading_rows
from warmstart._vocab.doubts.spelling import check_marks, check_spelling
from warmstart._vocab.join.hashed import Matches
from warmstart._vocab.sides.side import Side


def check_sides(spec: Vocabulary, old: Side, new: Side) -> None:
    for own, other in ((old, new), (new, old)):
        if spec.spelling is None:
            check_fields(own, other)
        check_ends(own, other, is_append=spec.mode == "append")
        check_unread(own, other)
        check_ids(own, old)
    if spec.mode == "replace":
        check_leading_rows(old, new)


def check_matches(spec: Vocabulary, old: Side, new: Side, matches: Matches) -> None:
    """These need the tokens that only one side has."""
    check_middle(old, new, matches.lost)
    check_middle(new, old, matches.added)
    if spec.spelling is None:
        check_spelling(old, new, matches, has_aliases=True)
        check_marks(old, new, matches.added)


def check_alone(side: Side, related: Side | None = None, *, are_rows: bool = True) -> None:
    """For a list that is neither old nor new. `related` has tokens of the same kind."""
    check_fields(side, related)
    check_ends(side, None)
    if are_rows:
        check_ids(side, side)
