"""A header or a footer that was read as a token, and a token that was taken for something else."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Literal

from warmstart._vocab.batches.batch import quoted
from warmstart._vocab.doubts import words
from warmstart._vocab.doubts.clues import Clues
from warmstart._vocab.sides.side import Side

SkipKey = Literal["skip", "skip_last"]
KEYS: dict[SkipKey, str] = {"skip": "header", "skip_last": "footer"}

_MAX_LINES = 3
_SMALL_ID = 100
_AS_JSON = "If it is a token, save the vocabulary as JSON or parquet, which have no such lines."


def suspect_lines(own: Side, key: SkipKey) -> Iterator[list[bytes]]:
    """The lines at one end that `key` may have to leave out, from the outside in. Most first."""
    source, tokens, is_head = own.source, own.tokens, key == "skip"
    stated = getattr(source, key)
    is_window = source.limit is not None and (stated or not is_head)
    if not own.listing.has_lines or is_window or (is_head and tokens.ids):
        return
    # Below a title that `skip` leaves out, there may still be a header.
    has_header = own.listing.header is not None or any(map(words.is_header, tokens.skipped))
    lines = tokens.sample if is_head else tokens.sample[::-1]

    def is_suspect(index: int) -> bool:
        token = lines[index]
        if _is_label(own, key, token) and not (is_head and has_header):
            return True
        # New items mostly go last, and a footer is seldom one small word.
        is_item = not is_head and token[:1].islower() and b" " not in token
        is_known = is_item or stated or tokens.ids or own.is_confirmed
        return not is_known and words.breaks_shape(token, lines[index + 1 :])

    suspect = [is_suspect(index) for index in range(min(_MAX_LINES + 1, len(lines)))]
    for count in range(min(_MAX_LINES, len(lines) - 1), 0, -1):
        *outer, inner = lines[:count]
        is_title = [is_head and (b" " in line or line[:1].isupper()) for line in outer]
        is_whole = all(map(max, suspect, is_title)) and suspect[count - 1]
        if is_whole and (_is_label(own, key, inner) or not suspect[count]):
            yield lines[:count]


def _is_label(own: Side, key: SkipKey, token: bytes) -> bool:
    if key == "skip_last":
        return words.is_footer(token)
    if not token.strip().isdigit() or token != own.tokens.sample[0]:
        return words.is_header(token)
    # The number of the other lines, or pandas' name for a column, unless it is one of such numbers.
    count, numbers = own.tokens.count - 1, [int(x) for x in own.tokens.sample[1:] if x.isdigit()]
    if token.strip() == b"%d" % count:
        return 10 * sum(number <= 2 * count for number in numbers) < len(own.tokens.sample)
    is_position = token.decode() == str(own.source.column or 0)
    return is_position and all(number > 2 * count + _SMALL_ID for number in numbers)


def _is_unmistakable(own: Side, key: SkipKey, token: bytes, is_confirmed: bool) -> bool:
    """Evidence that does not need the other side to lack the token."""
    is_odd = words.breaks_shape(token, own.tokens.sample)
    if words.is_column_name(token):
        return key == "skip" and (is_odd or not (is_confirmed or _is_prose(own)))
    # Above other numbers, 0 is often the id of padding.
    is_padding = token == b"0" and any(map(bytes.isdigit, own.tokens.sample[1:]))
    is_number = token.isdigit() and not is_padding
    return not is_confirmed and _is_label(own, key, token) and (is_odd or is_number)


def _is_prose(own: Side) -> bool:
    """Among a language's words, or names of fields, one more usual header is no surprise."""
    found = own.find([word.encode() for word in (*words.NOUNS, "the", "and")])
    return len({*found, *filter(words.is_header, own.tokens.sample)}) > 2


def check_ends(own: Side, other: Side | None, *, is_append: bool = False) -> None:
    is_confirmed = own.is_confirmed or (other is not None and other.is_confirmed)
    # It may mean nothing that the other side lacks a line.
    is_alone = other is None or (is_append and own.is_confirmed)

    def is_evident(key: SkipKey, lines: list[bytes]) -> bool:
        inner, shared = lines[-1], other.find(lines) if other else {}
        is_name = words.is_column_name(inner) or (other is None and inner == b"token")
        if is_alone and not (is_name or _is_unmistakable(own, key, inner, is_confirmed)):
            return False
        if other is None or not shared:
            return True
        # The other side vouches for a token, unless it may have the same header.
        theirs = [] if other.source.states_none(key) else next(suspect_lines(other, key), [])
        is_too_long = other.tensor_rows is not None and other.tensor_rows < other.num_rows
        return all(
            x in theirs and (is_too_long or _is_unmistakable(own, key, x, is_confirmed))
            for x in shared
        )

    problem = own.listing.unless_known
    if problem and not own.is_confirmed and not (other and other.find(own.tokens.sample[:1])):
        own.listing.doubt(problem)
    for key, kind in KEYS.items():
        stated = getattr(own.source, key)
        suspects = () if own.source.states_none(key) else suspect_lines(own, key)
        if lines := next((lines for lines in suspects if is_evident(key, lines)), None):
            where = (
                f"starts with {quoted(*lines)}"
                if key == "skip"
                else f"ends in {quoted(*lines[::-1])}"
            )
            if_token = _AS_JSON if stated else f"If it is a token, set `{key}: 0`."
            own.listing.doubt(
                f"{where}, which looks like a {kind}, and would get a row. If it is a {kind}, set "
                f"`{key}: {stated + len(lines)}`. {if_token}"
            )


def check_middle(own: Side, other: Side, clues: Clues) -> None:
    """Where files were joined, a header or a footer stands among the tokens."""
    source, tokens = own.source, own.tokens
    is_whole = not source.skip and source.limit is None
    if not own.listing.has_lines or tokens.ids or (own.is_confirmed and is_whole):
        return
    headers = [own.listing.header] if own.listing.header else tokens.skipped[-1:]
    again = own.find([*headers, *(BOM_UTF8 + header for header in headers)])
    found = {row: x for row, x in clues.labels if words.is_label(x)}
    found |= {row: token for token, row in again.items()}
    for row, token in sorted(found.items()):
        key: SkipKey = "skip_last" if words.is_footer(token) else "skip"
        at_end = [line for lines in suspect_lines(own, key) for line in lines]
        # A stated 0 is about the line at the end, if that is suspect.
        if (
            row not in own.listed_rows
            or token in at_end
            or (source.states_none(key) and not at_end)
        ):
            continue
        is_total = key == "skip_last" and not token.islower()
        is_name = token in again or is_total or words.is_column_name(token)
        is_new = is_name and not own.is_old and not other.find([token])
        if words.breaks_shape(token, tokens.sample) or (is_new and not _is_prose(own)):
            is_spent = at_end or getattr(source, key)
            if_token = _AS_JSON if is_spent else f"If it is a token, set `{key}: 0`."
            own.listing.doubt(
                f"has {quoted(token)} at {own.place_of(row)}, which looks like the {KEYS[key]} of "
                f"a file that was joined to another, and moves every later token. If it is a "
                f"{KEYS[key]}, remove that line. {if_token}"
            )
            return


def check_unread(own: Side, other: Side) -> None:
    """Text that was given no row, and may have been a token."""
    listing, source, skipped = own.listing, own.source, own.tokens.skipped
    if own.is_confirmed:
        return
    theirs = other.find([token for tokens, _, _ in listing.unread for token in tokens])
    ours = own.find([*theirs])
    for tokens, problem, within in listing.unread:
        rows = [theirs[token] for token in tokens if token in theirs and token not in ours]
        if rows and min(rows) < other.listed_rows.start + within:
            listing.doubt(problem)
            break
    is_for_title = listing.title_lines and 0 < source.skip <= listing.title_lines + 1
    if is_for_title and source.limit is None and not own.find(skipped):
        listing.doubt(
            f"has its header on line {listing.title_lines + 1}, and `skip` leaves out the tokens "
            f"{quoted(*skipped)} below it. If it is meant for the title, set `skip: 0`. If those "
            "are no tokens, remove them or the title from the file."
        )
