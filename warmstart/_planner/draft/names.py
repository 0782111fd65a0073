"""What ties a table or a size to a vocabulary by name: a word, as in `item_emb`, or a number."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from warmstart._planner.checks.tensor_names import name_parts, telling_words, words_of

_MAP_WORDS = frozenset({
    "id", "idx", "ix", "index", "indice", "row", "to", "stoi", "ito", "i", "s", "map", "mapping",
    "inv", "inverse", "rev", "reverse", "vocab", "vocabulary", "lookup", "key", "list", "hyper",
    "parameter", "hparam", "arg", "config", "extra", "n", "num", "size", "attribute",
})  # fmt: skip
_UNTITLED = _MAP_WORDS | {
    "class", "encoder", "dict", "state", "model", "layer", "weight", "emb", "embedding", "table",
}  # fmt: skip
_ARROW = re.compile(r"(?<=[a-z])2(?=[a-zA-Z])")
_UNNAMED = re.compile(r"^Variable(_\d+)?$")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


@dataclass(frozen=True)
class Name:
    words: frozenset[str]
    title: str
    """What it is called without the words for maps and tables: `item` for `item2idx`."""
    key: str
    """Its last part, which tells a feature even if that is called `size` or `state`."""
    number: int | None = None
    numbers: frozenset[int] = frozenset()
    """Those of all that are named alike but for their number."""

    def shares_number(self, vocabulary: "Name") -> bool:
        """Unless the two count differently, as from 0 and from 1."""
        is_same = self.number is not None and self.number == vocabulary.number
        return is_same and vocabulary.numbers <= self.numbers

    def likeness(self, vocabulary: "Name") -> tuple[int, int]:
        """What they share, and then how little else the vocabulary is called."""
        shared = sum(any(_is_alike(word, own) for own in self.words) for word in vocabulary.words)
        is_namesake = self.title == vocabulary.title != "" or self.key == vocabulary.key
        is_namesake &= self.number is None
        return shared + is_namesake + self.shares_number(vocabulary), shared - len(vocabulary.words)


def _is_alike(first: str, second: str) -> bool:
    short, long = sorted((first, second), key=len)
    return short == long or (len(short) > 2 and long.startswith(short))


def names_of(names: Iterable[str], labels: Mapping[str, str]) -> dict[str, Name]:
    texts = {}
    for name in names:
        label = _UNNAMED.sub("", labels.get(name, ""))
        # Keras names a tensor after its layer's class, and numbers those as they come.
        is_keras = label and "/vars/" in name
        parts = [
            *name_parts("" if is_keras else re.sub(r"/vars/\d+$", "", name)),
            *name_parts(label),
        ]
        texts[name] = _ARROW.sub("_", ".".join(parts))
    numbers = {
        name: int(n[0][-9:]) for name, text in texts.items() if (n := _LAST_NUMBER.search(text))
    }
    alike: dict[str, set[int]] = defaultdict(set)
    for name, number in numbers.items():
        alike[_LAST_NUMBER.sub("#", texts[name])].add(number)
    families = {pattern: frozenset(own) for pattern, own in alike.items()}
    return {
        name: Name(
            frozenset(telling_words(text) - _MAP_WORDS),
            _title(text),
            text.rstrip(".").removesuffix(".weight").rpartition(".")[2],
            numbers.get(name),
            families.get(_LAST_NUMBER.sub("#", text), frozenset()),
        )
        for name, text in texts.items()
    }


def _title(text: str) -> str:
    numbers: list[str] = []
    for part in reversed(text.split(".")):
        pieces = re.split(r"[\W_]+", part)
        if part.isdigit():
            numbers.insert(0, part)
        elif telling := [x for x in pieces if words_of(x) - _UNTITLED or x.isdigit()]:
            return "_".join([*telling, *numbers])
    return "_".join(["tokens", *numbers]) if numbers else ""
