"""Choose the tokens that a corpus needs, or the most useful ones up to a size."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import VocabSizeError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._huggingface.corpus.counting import Scan, count_tokens
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.spelling import fallback_token
from warmstart._huggingface.tokenizer.trimming import completed, merge_parents, with_ancestors

_SHARED_SCRIPTS = ".\u0301"
"""A sign and an accent: every language writes with these two scripts."""
_STRAY = 1e-3
"""A script with a smaller share of the letters gives way if the size is too small for it."""
_PLACEHOLDER = re.compile(r"[\[<]unused_?\d+[\]>]")


def corpus_ids(
    old: Tokenizer, scan: Scan, essential: set[int], size: int | None
) -> tuple[set[int], float]:
    """The ids to keep, and the share of the corpus's tokens that are among them."""
    counts, by_line = count_tokens(scan, old)
    used = np.flatnonzero(counts + by_line).tolist()
    scripts = _Scripts(old, counts + by_line)
    if size is None:
        kept = completed(old, [*essential, *scripts.alphabet(0), *used])
    else:
        kept = _smallest(old, essential, scripts, size)
        parents = merge_parents(old)
        is_enough = len(kept.union(with_ancestors(used, parents))) <= size
        spare = sorted(set(old.ordinary_ids()).difference(used), key=scripts.rank)
        worth = _worth(old, counts, parents)
        ranked = sorted([*used, *spare], key=lambda id_: -worth[id_])
        for id_ in with_ancestors([*used, *ranked] if is_enough else ranked, parents):
            if len(kept) < size:
                kept.add(id_)
    if (unknown := old.unknown_id) is not None and counts[unknown]:
        notice(
            f"{counts[unknown]:,} of the corpus's {counts.sum():,} tokens are unknown to the "
            "tokenizer already. `extend` (--extend-from) adds the letters that it lacks."
        )
    return kept, float(counts[list(kept)].sum() / max(1, counts.sum()))


def _smallest(old: Tokenizer, essential: set[int], scripts: "_Scripts", size: int) -> set[int]:
    if size > (count := len(old) - old.tokens.count(None)):
        raise VocabSizeError(
            f"The tokenizer of {old.label} has {count:,} tokens, so {size:,} cannot be retained. "
            "Give fewer, or learn more with `extend` (--extend-from)."
        )
    for least_share in (0, _STRAY):
        kept = completed(old, [*essential, *scripts.alphabet(least_share)])
        if len(kept) <= size:
            if least_share:
                strays = [s for s, share in scripts.shares.items() if share < least_share]
                notice(
                    f"The corpus has hardly any text in the scripts of {first_few(strays)}. To fit "
                    f"{size:,} tokens, only those of their letters are kept that occur in it."
                )
            return kept
    raise VocabSizeError(
        f"{size:,} tokens cannot hold the special tokens and the letters of the corpus's scripts, "
        f"without which text would be lost. Set `num_tokens` (--num-tokens) to {len(kept)} or more."
    )


def _worth(old: Tokenizer, counts: Ids, parents: Mapping[int, Sequence[int]]) -> list[int]:
    """A token's own occurrences, and those of the tokens that would fall apart into it."""
    worth: list[int] = counts.tolist()
    for id_ in sorted(old.ordinary_ids(), key=lambda id_: -len(old.tokens[id_] or "")):
        if worth[id_]:
            for part in set(parents.get(id_) or old.halves(id_) or ()):
                worth[part] += worth[id_]
    return worth


class _Scripts:
    """The scripts that a corpus is written in, each named by one of its letters."""

    def __init__(self, old: Tokenizer, counts: Ids) -> None:
        from tokenizers.pre_tokenizers import UnicodeScripts

        self._old, self._counts = old, counts
        self._split = UnicodeScripts().pre_tokenize_str
        self._names = list(_SHARED_SCRIPTS)
        self._script_of = cache(self._find)
        totals: dict[str, int] = {}
        for id_ in np.flatnonzero(counts).tolist():
            for letter in self._letters(id_):
                script = self._script_of(letter)
                totals[script] = totals.get(script, 0) + int(counts[id_])
        total = sum(totals.values())
        self.shares = {script: count / total for script, count in totals.items()}
        self.shares |= dict.fromkeys(_SHARED_SCRIPTS, 1.0)

    def _find(self, letter: str) -> str:
        for name in self._names:
            if len(self._split(name + letter)) == 1:
                return name
        self._names.append(letter)
        return letter

    def _letters(self, id_: int) -> str:
        if id_ in self._old.literals:
            return ""
        return self._old.bytes_of(id_).decode(errors="ignore").replace(" ", "")

    def _share(self, id_: int) -> float:
        """Of its rarest script, or -1 if the corpus lacks one of them."""
        return min((self.shares.get(self._script_of(c), -1) for c in self._letters(id_)), default=1)

    def rank(self, id_: int) -> tuple[bool, int]:
        """For tokens that the corpus lacks. Vocabularies list the frequent ones first."""
        is_placeholder = _PLACEHOLDER.fullmatch(self._old.tokens[id_] or "") is not None
        return is_placeholder or self._share(id_) < 0, id_

    def alphabet(self, least_share: float) -> Iterator[int]:
        """The tokens without which some text in these scripts would be unknown."""
        old = self._old
        has_bytes = old.spelling.byte_fallback and fallback_token(0x80) in old.vocabulary
        if has_bytes or old.spelling.byte_level or old.kind == "WordLevel":
            return
        seen = {c for id_ in np.flatnonzero(self._counts).tolist() for c in self._letters(id_)}
        for token, id_ in old.vocabulary.items():
            letters = old.spelling.letters_of(token)
            is_last_resort = len(letters) == 1 or not all(map(old.vocabulary.__contains__, letters))
            if is_last_resort and (
                self._share(id_) >= least_share or seen.issuperset(self._letters(id_))
            ):
                yield id_
