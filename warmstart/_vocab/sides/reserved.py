"""Settles each side's reserved rows, buckets and padding, and holds the old side to its tensor."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from warmstart._core.errors import EmptyVocabularyError, LimitError, VocabSizeError, VocabularyError
from warmstart._core.findings import notice
from warmstart._job.binding import AXIS_KEYS
from warmstart._job.inline_tokens import token_bytes
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches.batch import quoted
from warmstart._vocab.doubts.headers import KEYS, suspect_lines
from warmstart._vocab.formats.text import check_token_size
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList

MAX_TABLE_ROWS = 2**32 - 1
MAX_STACKED = 16
"""The most rows a token that are likelier meant than chance."""
MAX_RESERVED = 2
"""The most unlisted rows that are likelier reserved than anything else: OOV and mask."""
_FREE_GAP_ROWS = 1 << 24
_GAP_ROWS_PER_TOKEN = 1000


@dataclass(frozen=True)
class IndexedAxis:
    """The axis of a tensor that the old vocabulary must fit."""

    tensor: str
    axis: int
    size: int
    times: int = 1
    """The axis has this many rows for each of `size`."""
    stacks: Callable[[int], str] = lambda num_rows: ""
    """For a side of that many rows: sentences about how else it could index the axis."""

    def described(self, unit: str) -> str:
        share = f", which is {self.times:,} times {self.size:,}" * (self.times > 1)
        return f"{self.times * self.size:,} {unit}{share}"


def old_side(tokens: TokenList, indexed: IndexedAxis | None) -> Side:
    """The side with its padding, as the tensor shows it to be meant."""
    source, rows = tokens.listing.source, indexed.size if indexed else None
    side = replace(_stated_or(Side(tokens)), is_old=True, tensor_rows=rows)
    _check_front(side, inherited=False)
    if indexed and source.limit is not None and not _fits(side, indexed):
        ahead = 0 if tokens.ids else source.skip
        behind = tokens.file_rows - (tokens.ids.stop if tokens.ids else ahead + tokens.count)
        whole_file = replace(side, unused_ahead=ahead, unused_behind=behind)
        side = whole_file if _fits(whole_file, indexed) else side
    side = _with_old_padding(side)
    if indexed and side.num_rows != indexed.size:
        raise _misfit(side, indexed)
    _check_size(side, rows or 0)
    return side


def _fits(side: Side, indexed: IndexedAxis) -> bool:
    return side.used_rows + (side.source.padding or 0) == indexed.size


def new_side(tokens: TokenList, old: Side) -> Side:
    """The new side without padding. It inherits what it neither states nor lists."""
    if tokens.listing.source.is_all_buckets and old.tokens.count:
        raise EmptyVocabularyError(
            f"{tokens.listing.label} has no tokens. Check that it is complete."
        )
    own = _stated_or(Side(tokens))
    listed = own.find([*old.before, *old.after])
    before, after = ([x for x in names if x not in listed] for names in (old.before, old.after))
    lists_oov = old.oov_buckets and old.listing.oov_token and own.find([old.listing.oov_token])
    buckets = 0 if lists_oov else old.oov_buckets
    side = _stated_or(Side(tokens, before, after, buckets, old.buckets_first))
    _check_front(side, inherited=side.front > own.front)
    _check_size(side, old.num_rows)
    return side


def padded(side: Side, source: VocabularySource, old: Side) -> Side:
    """The output's side, with the padding that `source` asks for or that `old` had."""
    multiple = source.pad_to_multiple or 1
    if source.num_rows is not None:
        _check_capacity(side, source.num_rows)
        if source.num_rows % multiple:
            raise VocabSizeError(
                f"{side.label} has `num_rows: {source.num_rows}`, which is no multiple of its "
                f"`pad_to_multiple: {multiple}`. Keep one of the two."
            )
        rows = source.num_rows
    elif source.pad_to_multiple is not None:
        rows = -(-side.used_rows // multiple) * multiple
    else:
        capacity = old.source.num_rows
        rows = max(side.used_rows, old.num_rows if old.padding or capacity else 0)
        if capacity is not None and rows > capacity:
            notice(
                f"The table grows to {rows:,} rows, past the old `num_rows: {capacity}`. "
                "Give `new` its own `num_rows` to fix the capacity."
            )
    side = replace(side, padding=rows - side.used_rows)
    _check_size(side, MAX_TABLE_ROWS)
    return side


def _stated_or(fallback: Side) -> Side:
    """A side with what the job states, else what the file implies, else what `fallback` has."""
    tokens, listing, source = fallback.tokens, fallback.listing, fallback.source
    if not (tokens.count or source.is_all_buckets):
        raise EmptyVocabularyError(
            f"`skip` and `limit` leave none of the tokens of {listing.label}. Widen the window."
        )
    names = [*(source.before or ()), *(source.after or ())]
    check_token_size(listing, max((len(token_bytes(name)) for name in names), default=0))
    before = listing.before if source.before is None else list(map(token_bytes, source.before))
    buckets = listing.oov_buckets if source.oov_buckets is None else source.oov_buckets
    position = source.oov_position or listing.oov_position
    return Side(
        tokens,
        before=fallback.before if before is None else before,
        after=fallback.after if source.after is None else list(map(token_bytes, source.after)),
        oov_buckets=fallback.oov_buckets if buckets is None else buckets,
        buckets_first=fallback.buckets_first if position is None else position == "before",
    )


def _check_front(side: Side, *, inherited: bool) -> None:
    ids = side.tokens.ids
    if ids is not None and side.front > ids.start:
        origin = "that it inherits from `old`" if inherited else "that the job gives it"
        raise VocabularyError(
            f"{side.label} states ids from {ids.start}, and those are its rows, so there is no "
            f"room ahead of them for the {side.front:,} reserved rows {origin}. "
            "Set `before: []` and `oov_buckets: 0` for it, or renumber the file."
            f"{side.listing.index_advice}"
        )


def _with_old_padding(side: Side) -> Side:
    source = side.source
    if source.num_rows is None:
        return replace(side, padding=source.padding or 0)
    _check_capacity(side, source.num_rows)
    spare = source.num_rows - side.used_rows
    if source.padding not in (None, spare):
        raise VocabSizeError(
            f"{_account(side)}, so `num_rows: {source.num_rows}` leaves {spare:,} spare, not the "
            f"{source.padding:,} of `padding`. Keep one of the two."
        )
    return replace(side, padding=spare)


def _check_capacity(side: Side, capacity: int) -> None:
    if side.used_rows > capacity:
        raise VocabSizeError(
            f"{_account(side)}, more than its `num_rows: {capacity}`{_past_end(side, capacity)}. "
            f"Raise `num_rows` to at least {side.used_rows}, or use fewer tokens with `limit`."
        )


def _check_size(side: Side, known_rows: int) -> None:
    """`known_rows` is a size that a real table has, so that it needs no more proof."""
    ids = side.tokens.ids
    plausible = max(known_rows, _FREE_GAP_ROWS + _GAP_ROWS_PER_TOKEN * side.tokens.count)
    if ids is not None and ids.stop > plausible and side.source.num_rows is None:
        token = side.first_from(ids[-1]).token(0)
        raise LimitError(
            f"{side.label} gives the token {quoted(token)} the id {ids[-1]}, though it has only "
            f"{side.tokens.count:,} tokens. Check that its ids are row numbers; if the table is "
            "really that large, confirm it with `num_rows`."
        )
    if side.num_rows > MAX_TABLE_ROWS:
        raise LimitError(f"{_account(side)}; the limit is {MAX_TABLE_ROWS:,}. Split the table.")


def _account(side: Side) -> str:
    count = side.tokens.count
    parts = {
        "tokens": count,
        "ids without a token": side.listed_rows.stop - side.front - count + side.unused_behind,
        "in `before`": len(side.before),
        "in `after`": len(side.after),
        "OOV buckets": side.oov_buckets,
        "of padding": side.padding,
    }
    if side.num_rows == count:
        return f"{side.label} has {count:,} tokens"
    detail = ", ".join(f"{number:,} {what}" for what, number in parts.items() if number)
    return f"{side.label} stands for {side.num_rows:,} rows ({detail})"


def _past_end(side: Side, size: int) -> str:
    if side.listed_rows.stop <= size or (batch := side.first_from(size)).rows[0] < size:
        return ""
    return f": the token {quoted(batch.token(0))} has the id {batch.rows[0]}, past the end"


def _misfit(side: Side, indexed: IndexedAxis) -> VocabSizeError:
    source, tokens = side.source, side.tokens
    unit = "columns" if indexed.axis else "rows"
    facts = f"{_account(side)}, but tensor {indexed.tensor!r} has {indexed.described(unit)}"
    spare = indexed.size - side.used_rows
    fixes = []
    if source.limit is None and tokens.ids is None and spare == source.skip > 0:
        fixes.append(f"`limit: {tokens.count}` if the skipped tokens have {unit} too")
    # If the other rows are tokens' too, new tokens would overwrite them as padding.
    stacks = indexed.stacks(side.num_rows)
    if spare >= 0 and not (stacks and indexed.size <= MAX_STACKED * side.num_rows):
        key = f"num_rows: {indexed.size}" if source.num_rows else f"padding: {spare}"
        fixes.append(f"`{key}` if the last {spare:,} {unit} are spare" if spare else f"`{key}`")
    extra = indexed.size - side.num_rows
    if side.oov_buckets + extra >= 0 and source.num_rows is None:
        fixes.append(f"`oov_buckets: {side.oov_buckets + extra}` if it has that many OOV buckets")
    if extra > 0:
        fixes.append(f"{extra:,} more names in `before` or `after` if they are reserved {unit}")
    elif -extra < tokens.count and tokens.ids is None:
        fixes.append(f"`skip: {source.skip - extra}` if the file starts with a header")
        fixes.append(f"`limit: {tokens.count + extra}` if only its first tokens were used")
    ends = {
        key: len(next(suspect_lines(side, key), [])) for key in KEYS if not source.states_none(key)
    }
    if extra < 0 and any(ends.values()):
        # Another key could make the sizes agree and leave the rows shifted.
        keys = (f"`{key}: {getattr(source, key) + n}`" for key, n in ends.items() if n)
        fixes = [f"{' and '.join(keys)} if those lines are no tokens"]
    if side.listing.index and not side.listing.index.counts_from(0):
        fixes = ["`id_column: false` if position is the row"]
    facts += _past_end(side, indexed.size)
    if source.skip or source.limit is not None:
        facts += f". Without `skip` and `limit` the file has {tokens.file_rows:,} rows"
    if not stacks and extra > MAX_RESERVED:
        stacks = (
            f"If the other {extra:,} {unit} are those of another vocabulary, add that to the job, "
            f"and list both in `{AXIS_KEYS[indexed.axis]}` in the tensor's order: as padding, new "
            "tokens would overwrite them. "
        )
    advice = f"{stacks}Otherwise check" if stacks else "Check"
    advice += " that `old` is the vocabulary that the checkpoint was trained with"
    if fixes:
        advice += f". If so, give `old` {', or '.join(fixes)}"
    return VocabSizeError(f"{facts}. {advice}.")
