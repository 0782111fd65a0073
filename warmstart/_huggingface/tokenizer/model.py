"""A tokenizer as data: its tokens by id, their roles, and the documents that describe it."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from warmstart._huggingface.folder import Document
from warmstart._huggingface.tokenizer.spelling import Spelling, steps

ROLES = ("eos", "bos", "sep", "cls", "mask", "unk", "pad")
"""Strongest first: a token that holds several roles is matched by the first."""
KINDRED_ROLE = {"eos": "sep", "sep": "eos", "bos": "cls", "cls": "bos"}
"""Encoders and decoders have different words for the ends of a text."""
MAX_TOKEN_BYTES = 512
"""Cutting a token takes quadratic time, so longer ones are not cut whole."""


@dataclass
class Tokenizer:
    label: str
    document: Document
    """The content of tokenizer.json. Its `added_tokens` are complete."""
    config: Document
    """The content of tokenizer_config.json, with the class and every role written out."""
    kind: str
    """BPE, Unigram, WordPiece or WordLevel."""
    vocabulary: Mapping[str, int]
    """The tokens of the model proper, by spelling."""
    tokens: list[str | None]
    """By id, added tokens included. None is an id that no token has."""
    templates: Mapping[str, bytes] = field(default_factory=dict)
    """Chat templates that are files of their own."""

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling.of(self.document, self.kind)

    @cached_property
    def added(self) -> dict[str, int]:
        return {entry["content"]: entry["id"] for entry in self.document["added_tokens"]}

    @cached_property
    def roles(self) -> dict[str, int]:
        named = {role: self.id_of(content_of(self.config.get(f"{role}_token"))) for role in ROLES}
        return {role: id_ for role, id_ in named.items() if id_ is not None}

    @cached_property
    def specials(self) -> frozenset[int]:
        """The tokens that stand for no text."""
        flagged = (entry["id"] for entry in self.document["added_tokens"] if entry["special"])
        named = (self.id_of(content) for content in named_specials(self.config))
        return frozenset(id_ for id_ in (*flagged, *named) if id_ is not None)

    @cached_property
    def literals(self) -> frozenset[int]:
        """Tokens that were added as plain text, outside the vocabulary's spelling."""
        own = (id_ for text, id_ in self.added.items() if self.vocabulary.get(text) != id_)
        return self.specials.union(own)

    @cached_property
    def unknown_id(self) -> int | None:
        """What the model proper gives for text that it cannot spell."""
        model = self.document["model"]
        id_ = model.get("unk_id", self.id_of(content_of(model.get("unk_token"))))
        return id_ if isinstance(id_, int) else None

    def id_of(self, token: str | None) -> int | None:
        return None if token is None else self.added.get(token, self.vocabulary.get(token))

    def id_of_role(self, role: str) -> int | None:
        return self.roles.get(role, self.roles.get(KINDRED_ROLE.get(role, role)))

    def bytes_of(self, id_: int) -> bytes:
        token = self.tokens[id_] or ""
        if id_ not in self.literals:
            return self.spelling.to_bytes(token)
        # Where a missing mark starts a word, an added token is a word of its own.
        starts_word = self.spelling.continuation and id_ not in self.specials
        return (f" {token.lstrip()}" if starts_word else token).encode()

    def ordinary_ids(self) -> Iterator[int]:
        specials = self.specials
        return (i for i, token in enumerate(self.tokens) if token is not None and i not in specials)

    def merges(self) -> Iterator[tuple[str, str]]:
        for merge in self.document["model"].get("merges") or ():
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            yield left, right

    def merged(self, left: str, right: str) -> str:
        return left + right.removeprefix(self.spelling.continuation or "")

    def halves(self, id_: int) -> tuple[int, int] | None:
        """The cut of a token into two tokens whose larger id is smallest."""
        token, find = self.tokens[id_], self.vocabulary.get
        if token is None or id_ in self.literals or len(token) > MAX_TOKEN_BYTES:
            return None
        mark = self.spelling.continuation or ""
        best, lowest = None, len(self)
        for at in range(1 + len(mark) * token.startswith(mark), len(token)):
            left = find(token[:at], lowest)
            right = find(mark + token[at:], lowest) if left < lowest else lowest
            if right < lowest and self.specials.isdisjoint((left, right)):
                best, lowest = (left, right), max(left, right)
        return best

    def fold_case(self, text: str) -> str:
        """`text` less the case and accents that this tokenizer never sees."""
        lowers, strips = self._folding
        if strips:
            letters = unicodedata.normalize("NFD", text)
            text = "".join(letter for letter in letters if unicodedata.category(letter) != "Mn")
        return text.lower() if lowers else text

    @cached_property
    def _folding(self) -> tuple[bool, bool]:
        lowers = strips = False
        for step in steps(self.document.get("normalizer")):
            lowers |= step.get("type") == "Lowercase" or step.get("lowercase") is True
            stated = step.get("strip_accents")
            strips |= step.get("type") == "StripAccents"
            strips |= bool(step.get("lowercase") if stated is None else stated)
        return lowers, strips


def content_of(token: object) -> str | None:
    """The text of a token in a config, which is a string or an object with `content`."""
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def named_specials(config: Document) -> Iterator[str]:
    """The special tokens that a tokenizer's config names, those with a role first."""
    stated = [config.get(f"{role}_token") for role in ROLES]
    stated += [token for key, token in config.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = config.get(key)
        stated += (
            more.values() if isinstance(more, dict) else more if isinstance(more, list) else ()
        )
    return (content for content in map(content_of, stated) if content)


def added_token(id_: int, content: str, *, special: bool) -> Document:
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    return {"id": id_, "content": content, **flags, "special": special}
