"""Bring config.json and generation_config.json into line with the new ids and size."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import UnsupportedError
from warmstart._core.findings import doubt, notice
from warmstart._core.row_map import MISSING
from warmstart._huggingface.folder import Document
from warmstart._huggingface.model.unexplained import settling
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.model import ROLES, Tokenizer

CONFIG = "config.json"
LAST_BEFORE_TIMESTAMPS = "no_timestamps_token_id"
_ROLE_OF = {f"{role}_token_id": role for role in ROLES} | {
    "forced_bos_token_id": "bos",
    "forced_eos_token_id": "eos",
}
# Fields whose token the model cannot do without.
_REQUIRED = re.compile(
    r"decoder_start_token_id|((image|video|audio|vision)(_start|_end)?|[be]o[ia])_token_(id|index)"
    rf"|{LAST_BEFORE_TIMESTAMPS}|prev_sot_token_id|(lang|task)_to_id"
)
_ID_LISTS = ("suppress_tokens", "begin_suppress_tokens")
_SEQUENCE_LISTS = ("bad_words_ids", "force_words_ids")
# Lists of pairs, and which side of a pair holds ids.
_PAIR_LISTS = {"sequence_bias": 0, "forced_decoder_ids": 1}
_MARKS = "bos|eos|eod|eot|sos|pad|padding|unk|mask|sep|cls|blank"
_LOOKS_LIKE_IDS = re.compile(
    r".*tok(en)?s?_?(ids?|idx|idxs|index|indices)|.*(?<!label)_to_id"
    rf"|(.*_)?({_MARKS}|words?|start|end|stop|newline|patch|image)_ids?"
    rf"|(.*_)?({_MARKS})_(idx|index|token)",
    re.IGNORECASE,
)
_LABEL_MAPS = ("id2label", "label2id")


def ids_in(value: Any) -> Iterator[int]:
    if type(value) is int:
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from ids_in(item)


def sections(
    config: Document, num_rows: int, path: str = ""
) -> Iterator[tuple[str, Document, bool]]:
    """A config and those nested in it, each with whether it is about this vocabulary."""
    yield path, config, True
    for key, value in list(config.items()):
        is_data = key in _LABEL_MAPS or "vocab" in key or _LOOKS_LIKE_IDS.fullmatch(key)
        if isinstance(value, dict) and not is_data:
            if type(size := value.get("vocab_size")) is int and size != num_rows:
                yield f"{path}{key}.", value, False
            else:
                yield from sections(value, num_rows, f"{path}{key}.")


def required_ids(config: Document, num_rows: int, id_keys: Set[str]) -> Iterator[tuple[str, int]]:
    """(key, id) for the tokens that a config gives a task, which trimming must keep."""
    for _, section, is_own in sections(config, num_rows):
        for key, value in section.items() if is_own else ():
            if key in _ROLE_OF or key in id_keys or _REQUIRED.fullmatch(key):
                yield from ((key, id_) for id_ in ids_in(value) if 0 <= id_ < num_rows)


def is_replaceable(key: str) -> bool:
    """Whether a field can do without its token, in a tokenizer that has others for that role."""
    return key in _ROLE_OF and key != "pad_token_id"


def drop_forced_end(old: Document, new: Document, file: str) -> None:
    def ends_at_once(config: Document) -> bool:
        return config.get("forced_bos_token_id") in list(ids_in(config.get("eos_token_id")))

    if ends_at_once(new) and not ends_at_once(old):
        new["forced_bos_token_id"] = None
        notice(
            f"`forced_bos_token_id` in {file} is now null. It would also be the end of text, and "
            "stop generation at its first token."
        )


@dataclass
class Renumbering:
    old: Tokenizer
    change: Change
    old_rows: int
    new_rows: int
    tail: range
    """The old rows that stay last."""
    id_keys: Set[str]
    """The fields that are known to hold ids in this type of model."""
    settled: Collection[str]
    """The fields of config.json that the job leaves unchanged."""
    is_swap: bool

    def rewrite(self, config: Document, file: str, *, stops_generation: bool) -> None:
        for path, section, is_own in sections(config, self.old_rows):
            for key, value in section.items():
                name, place = path + key, f"`{path}{key}` in {file}"
                if file == CONFIG and name in self.settled:
                    continue
                if not is_own:
                    # Such a part may still name tokens of the text, as Qwen Omni's talker does.
                    past = [id_ for id_ in ids_in(value) if id_ > 2 * section["vocab_size"]]
                    self._check_stay(past if _LOOKS_LIKE_IDS.fullmatch(key) else (), name, file)
                elif key == "eos_token_id" and (stops_generation or isinstance(value, list)):
                    section[key] = self._stops(value, place)
                else:
                    section[key] = self._field(name, value, file)

    def new_id(self, old_id: int) -> int | None:
        """Where a token is now. An id that was no token's, such as -1, stays while it is none."""
        if self.tail and old_id >= max(self.tail.start, len(self.old)):
            return old_id + self.new_rows - self.old_rows
        if 0 <= old_id < min(len(self.old), max(self.old_rows, self.tail.stop)):
            return None if self._new_ids[old_id] == MISSING else int(self._new_ids[old_id])
        is_spare = len(self.change.tokenizer) <= old_id and (
            old_id < self.new_rows or old_id >= self.old_rows
        )
        is_same = (
            self.change.tokenizer.tokens[old_id : old_id + 1]
            == self.old.tokens[old_id : old_id + 1]
            != []
        )
        if old_id < 0 or is_spare or is_same:
            return old_id
        # A placeholder behind the table, as some models have for images, stays behind it.
        is_behind = old_id >= max(self.old_rows, len(self.old))
        return old_id + self.new_rows - self.old_rows if is_behind else None

    @cached_property
    def _new_ids(self) -> Ids:
        return self.change.heirs(self.old)

    def _field(self, name: str, value: Any, file: str) -> Any:
        key, place = name.rpartition(".")[2], f"`{name}` in {file}"
        if "vocab" in key and key != "type_vocab_size" and type(value) is int:
            sizes = {len(self.old): len(self.change.tokenizer), self.old_rows: self.new_rows}
            return sizes.get(value, value)
        if not any(True for _ in ids_in(value)):
            return value
        if key in _ROLE_OF:
            return self._role(_ROLE_OF[key], value, place)
        if isinstance(value, list) and key in (*_ID_LISTS, *_SEQUENCE_LISTS, *_PAIR_LISTS):
            entries = [self._entry(entry, _PAIR_LISTS.get(key)) for entry in value]
            kept = [entry for entry in entries if entry is not None]
            if lost := len(value) - len(kept):
                notice(
                    f"{place} loses {lost:,} of its {len(value):,} entries, whose tokens the new "
                    "tokenizer lacks."
                )
            return kept or None
        if key in self.id_keys or _REQUIRED.fullmatch(key):
            if gone := [id_ for id_ in ids_in(value) if self.new_id(id_) is None]:
                raise UnsupportedError(
                    f"{place} names {self._show(gone[0])}, which the model needs and the new "
                    "tokenizer lacks. Add it to that tokenizer as a special token."
                )
            return self._moved(value)
        is_list = isinstance(value, list) and re.fullmatch(r"(?!num_|max_).*_tokens?", key)
        if is_list or _LOOKS_LIKE_IDS.fullmatch(key):
            self._check_stay(ids_in(value), name, file)
        return value

    def _check_stay(self, old_ids: Iterable[int], name: str, file: str) -> None:
        for old_id in old_ids:
            if (new_id := self.new_id(old_id)) != old_id:
                fate = "the new tokenizer lacks" if new_id is None else f"would move to id {new_id}"
                doubt(
                    UnsupportedError(
                        f"`{name}` in {file} names {self._show(old_id)}, which {fate}, and what "
                        "the model does with that field is not known. If it is an id, remove it "
                        "from a copy of the model, and set it again in the output. "
                        f"{settling(name) if file == CONFIG else ''}".rstrip()
                    )
                )
                return

    def _stops(self, value: Any, place: str) -> Any:
        """Every token with the row of an old stop token is as likely, and must stop too."""
        result = self._role("eos", value, place) if [*ids_in(value)] else value
        alike = np.flatnonzero(np.isin(self.change.old_ids, [i for i in ids_in(value) if i >= 0]))
        stops = [*dict.fromkeys([*ids_in(result), *alike.tolist()])]
        return stops if len(stops) > len([*ids_in(result)]) else result

    def _role(self, role: str, value: Any, place: str) -> Any:
        """An id follows the role if it was the role's token, and otherwise its own token."""
        new, heir = self.change.tokenizer, self.change.tokenizer.id_of_role(role)
        ids: dict[int, None] = {}
        lost = []
        for old_id in ids_in(value):
            held_role = old_id == self.old.id_of_role(role)
            # A classifier finds a text's end by the id that its tokenizer pads with.
            stood_in = role == "pad" and old_id >= 0
            stood_in &= self.is_swap or self.old.roles.get(role) is None
            follows_role = (held_role or stood_in) and role in new.roles
            new_id = new.roles[role] if follows_role else self.new_id(old_id)
            if (new_id := heir if new_id is None and held_role else new_id) is None:
                lost.append(old_id)
            else:
                ids[new_id] = None
        kept = list(ids) or ([] if heir is None else [heir])
        result = (kept if isinstance(value, list) else kept[0]) if kept else None
        if lost:
            notice(
                f"{place} named {self._show(lost[0])}, which the new tokenizer lacks. It is now "
                f"{json.dumps(result)}."
            )
        return result

    def _entry(self, entry: Any, side: int | None) -> Any:
        """An entry of a list with its ids moved, or None if one of its tokens is gone."""
        if side is not None and isinstance(entry, list) and len(entry) == 2:
            if entry[side] is None:
                return entry
            moved = self._entry(entry[side], None)
            return None if moved is None else [*entry[:side], moved, *entry[side + 1 :]]
        return None if any(self.new_id(i) is None for i in ids_in(entry)) else self._moved(entry)

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._moved(item) for item in value]
        return self.new_id(value) if type(value) is int else value

    def _show(self, old_id: int) -> str:
        token = self.old.tokens[old_id] if 0 <= old_id < len(self.old) else None
        return f"the id {old_id}" if token is None else f"the token {token!r} (id {old_id})"
