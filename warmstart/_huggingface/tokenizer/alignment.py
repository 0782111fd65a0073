"""Match the tokens of two tokenizers: text by its bytes, special tokens by role, then by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.errors import UnsupportedError
from warmstart._core.row_map import MISSING
from warmstart._huggingface.tokenizer.model import KINDRED_ROLE, ROLES, Tokenizer


@dataclass(frozen=True)
class Change:
    """A new tokenizer, and where its tokens were in the old one."""

    tokenizer: Tokenizer
    old_ids: Ids
    """For each new id, an old id or MISSING."""
    by_role: frozenset[int]
    by_name: frozenset[int]
    """The new ids that match as special tokens. All others match by their bytes."""
    like: Mapping[str, int] = field(default_factory=dict)
    """For some new tokens, the old id whose row they start from."""
    rates: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """A learned token's count in the corpus, over its first piece's and over that of all tokens."""
    coverage: float | None = None
    tokens_saved: float | None = None
    """For the report, where there is a corpus."""

    @classmethod
    def within_tokenizer(cls, tokenizer: Tokenizer, old_ids: Ids) -> "Change":
        """A tokenizer made from the old one, whose tokens are therefore known to be the same."""
        by_role = frozenset(tokenizer.roles.values())
        return cls(tokenizer, old_ids, by_role, tokenizer.specials - by_role)

    def heirs(self, old: Tokenizer) -> Ids:
        """For each old id, the new one in which its token lives on, or MISSING."""
        new, copied = self.tokenizer, np.flatnonzero(self.old_ids != MISSING)
        found = np.unique(self.old_ids[copied], return_index=True, return_counts=True)
        sources, firsts, counts = found
        heirs = np.full(len(old), MISSING, np.int64)
        heirs[sources] = copied[firsts]
        # Of several that take its row, its namesake, else the one with the strongest role.
        for old_id in sources[counts > 1].tolist():
            rivals = (new.id_of(old.tokens[old_id]), *new.roles.values(), heirs[old_id])
            heirs[old_id] = next(r for r in rivals if r is not None and self.old_ids[r] == old_id)
        return heirs

    def count_matches(self, is_present: NDArray[np.bool_]) -> dict[str, int]:
        role, name = (int(is_present[list(ids)].sum()) for ids in (self.by_role, self.by_name))
        return {"bytes": int(is_present.sum()) - role - name, "role": role, "name": name}


def align(old: Tokenizer, new: Tokenizer, given: Mapping[int, int] = {}) -> Change:
    """`given` has the old ids of some new special tokens."""
    if bool(old.spelling.word_end) != bool(new.spelling.word_end):
        marking, other = (old, new) if old.spelling.word_end else (new, old)
        raise UnsupportedError(
            f"The tokenizer of {marking.label} marks the ends of words, with "
            f"{marking.spelling.word_end!r}, and that of {other.label} does not, so the same "
            "bytes would not mean the same. Choose a tokenizer of the same kind."
        )
    old_ids = np.full(len(new), MISSING, np.int64)
    by_role: set[int] = set()
    by_name: set[int] = set()
    by_bytes = index_by_bytes(old)
    for new_id, token in enumerate(new.tokens):
        if token is None:
            continue
        data, namesake = new.bytes_of(new_id), old.id_of(token)
        found = by_bytes.get(data)
        if new_id in given:
            found = given[new_id]
            (by_role if new_id in new.roles.values() else by_name).add(new_id)
        elif new_id in new.specials and (heir := _by_role(old, new, new_id)) is not None:
            found = heir
            by_role.add(new_id)
        elif namesake in old.specials:
            if new_id in new.literals:
                found = namesake
                by_name.add(new_id)
        elif namesake is not None and old.bytes_of(namesake) == data:
            # Several old tokens can have these bytes, as `A` and `<0x41>` do.
            found = new_id if old.tokens[new_id : new_id + 1] == [token] else namesake
        if found is not None:
            old_ids[new_id] = found
    return Change(new, old_ids, frozenset(by_role), frozenset(by_name))


def index_by_bytes(tokenizer: Tokenizer) -> dict[bytes, int]:
    """Among tokens with the same bytes: an added one, else a whole one, else the fallback."""
    index: dict[bytes, int] = {}
    for id_ in tokenizer.ordinary_ids():
        data = tokenizer.bytes_of(id_)
        rival = index.setdefault(data, id_)
        if rival != id_ and (
            id_ in tokenizer.literals
            or tokenizer.spelling.is_fallback(tokenizer.tokens[rival] or "")
        ):
            index[data] = id_
    return index


def _by_role(old: Tokenizer, new: Tokenizer, new_id: int) -> int | None:
    ends = {old.roles.get(role) for role in KINDRED_ROLE}
    for role in ROLES:
        old_id = old.id_of_role(role) if new.roles.get(role) == new_id else None
        # An end of text that stands in for `unk` or `pad` was trained as an end of text only.
        if old_id is not None and (role in KINDRED_ROLE or old_id not in ends):
            return old_id
    return None
