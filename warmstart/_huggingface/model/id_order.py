"""Models that read a meaning into the size of an id.

Most of them want some rows to stay last, in their order: Whisper its special tokens and
timestamps, Gemma 3n its ranges for images and sound, Mllama its extra rows, and OWL-ViT its end of
text. That *tail* is kept whole, and all other tokens go ahead of it.
"""

import re
from collections.abc import Iterable

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import UnsupportedError
from warmstart._core.findings import doubt, notice
from warmstart._core.phrases import first_few
from warmstart._core.row_map import MISSING
from warmstart._huggingface.folder import Document
from warmstart._huggingface.model.architecture import Architecture, field_at, value_at
from warmstart._huggingface.model.tables import TokenTables
from warmstart._huggingface.model.token_ids import LAST_BEFORE_TIMESTAMPS
from warmstart._huggingface.tokenizer.adding import with_added
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.reordering import reordered

_LANGUAGE = re.compile(r"<\|[a-z]{2,3}([-_]\w+)?\|>")
_LANGUAGES = "lang_to_id"
_SECONDS_PER_TIMESTAMP = 0.02


def with_timestamps(old: Tokenizer, configs: Iterable[Document], num_rows: int) -> Tokenizer:
    """Whisper's older tokenizers leave out the timestamps, whose rows would then look spare."""
    last = _last_before_timestamps(old, configs)
    if last is None or len(old) >= num_rows:
        return old
    moments = (_SECONDS_PER_TIMESTAMP * (id_ - last - 1) for id_ in range(len(old), num_rows))
    return with_added(old, [f"<|{moment:.2f}|>" for moment in moments], special=False)


def find_tail(
    architecture: Architecture, configs: Iterable[Document], old: Tokenizer, tables: TokenTables
) -> range:
    """The old rows that must stay last. Most models have none."""
    starts = [tables.num_rows, *architecture.bounds().values()]
    stop = max(tables.num_rows, *(table.num_rows for table in tables.found.values()))
    if stop == tables.num_rows and architecture.with_trait("rows_past_size"):
        stop = max(stop, len(old))  # They are in a table of their own.
    if (start := _last_before_timestamps(old, configs)) is not None:
        while start - 1 in old.specials:
            start -= 1
        starts.append(start)
    if architecture.with_trait("pools_at_highest_id") and (end := _final_end(old)) is not None:
        starts.append(end)
    return range(min(starts), stop)


def keep_last(old: Tokenizer, change: Change, tail: range, configs: Iterable[Document]) -> Change:
    new, heirs = change.tokenizer, change.heirs(old)
    last = heirs[tail.start : tail.stop].tolist()
    if MISSING in last:
        lost = [old.tokens[id_] or str(id_) for id_ in tail[: len(last)] if heirs[id_] == MISSING]
        raise UnsupportedError(
            f"The model tells its ids from {tail.start:,} on by their place, and the new tokenizer "
            f"lacks {first_few(lost)} of those. Add them to it."
        )
    if not last:
        return change
    stated = [id_ for c in configs for id_ in _languages(c).values() if id_ in tail[: len(last)]]
    if stated:
        place = max(stated) - tail.start + 1
        last[place:place] = _new_languages(change, last[place - 1])
    if last == [*range(len(new) - len(last), len(new))]:
        return change
    notice(
        f"The model needs {first_few([new.tokens[id_] or '' for id_ in last])} to have the highest "
        "ids, so the other tokens are numbered ahead of them. Encode your data again."
    )
    placed = set(last)
    ahead = (i for i, token in enumerate(new.tokens) if token is not None and i not in placed)
    return reordered(change, [*ahead, *last])


def state_languages(config: Document, change: Change) -> None:
    """List in Whisper's config the new tokens that follow its languages."""
    if languages := _languages(config):
        new = change.tokenizer
        languages |= {
            new.tokens[i] or "": i for i in _new_languages(change, max(languages.values()))
        }


def shift_bounds(architecture: Architecture, config: Document, tail: range, by: int) -> None:
    for name, value in architecture.bounds().items():
        section, key = field_at(config, name)
        if section and value <= tail.stop:
            section[key] = value + by


def state_real_end(
    architecture: Architecture, config: Document, old: Tokenizer, new: Tokenizer
) -> None:
    """With its former default of 2, CLIP takes a text's highest id for its end, whatever it is."""
    for part in architecture.with_trait("pools_at_highest_id_if_end_is_2"):
        name = f"{part.text_path}eos_token_id"
        section, key = field_at(config, name)
        if section is None or "eos" not in new.roles or new.tokens == old.tokens:
            continue
        if value_at(architecture.config, name) == 2:
            section[key] = new.roles["eos"]
        elif section.get(key) == 2 and len(new) > 3:
            doubt(
                UnsupportedError(
                    f"If its end of text has id 2, a {part.name} model pools at a text's highest "
                    "id instead. Use a tokenizer that gives it another id."
                )
            )


def check_order(architecture: Architecture, tail: range, old_ids: Ids, new: Tokenizer) -> None:
    """Refuse a map that this type of model cannot follow."""
    kept, num_rows = old_ids[old_ids != MISSING], tail.stop
    if tail:
        ends_highest = new.id_of_role("eos") == len(old_ids) - len(tail)
    else:
        ends_highest = len(kept) == len(old_ids) and (np.diff(kept) >= 0).all()
    name = architecture.name
    if architecture.with_trait("fixed_size") and len(old_ids) != num_rows:
        cause = "computes with its number of tokens, which therefore cannot change"
    elif architecture.with_trait("fixed_ids", "fixed_size") and ids_move(old_ids, num_rows):
        cause = "reads ids in other ways than by a table, so every token must keep its id"
        can_grow = not (tail or architecture.with_trait("fixed_size"))
        cause += ". Tokens can only be added" * can_grow
    elif architecture.with_trait("pools_at_highest_id") and not ends_highest:
        cause = "pools at a text's highest id, and that would not be its end of text"
    else:
        return
    doubt(UnsupportedError(f"This model ({name}) {cause}."))


def ids_move(old_ids: Ids, num_rows: int) -> bool:
    own = old_ids[:num_rows]
    return len(own) < num_rows or bool(((own != np.arange(num_rows)) & (own != MISSING)).any())


def _final_end(old: Tokenizer) -> int | None:
    """The end of text, if only added tokens follow it."""
    end = old.id_of_role("eos")
    is_final = end is not None and all(token in old.added for token in old.tokens[end:])
    return end if is_final else None


def _last_before_timestamps(old: Tokenizer, configs: Iterable[Document]) -> int | None:
    """Whisper takes the n-th id after `<|notimestamps|>` for the n-th moment."""
    for config in configs:
        last = config.get(LAST_BEFORE_TIMESTAMPS)
        if last is None and config.get("model_type") == "whisper":
            last = old.id_of("<|notimestamps|>")
        if type(last) is int and 0 <= last < len(old):
            return last
    return None


def _languages(config: Document) -> dict[str, int]:
    stated = config.get(_LANGUAGES)
    is_sound = isinstance(stated, dict) and all(type(id_) is int for id_ in stated.values())
    return config[_LANGUAGES] if is_sound else {}


def _new_languages(change: Change, last: int) -> list[int]:
    """The new special tokens that follow the language `last`, and those spelled like a language."""
    new, found = change.tokenizer, []
    for id_ in np.flatnonzero(change.old_ids == MISSING).tolist():
        follows = id_ == last + 1 and id_ in new.specials
        last += follows
        if follows or _LANGUAGE.fullmatch(new.tokens[id_] or ""):
            found.append(id_)
    return found
