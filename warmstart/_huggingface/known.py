"""What is known of transformers' model types and tokenizer classes. `make sweep` measures it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from warmstart._huggingface.folder import Document

Use = Literal["embedding", "head", "bias"]
Trait = Literal[
    "rows_past_size",  # Ids from `vocab_size` on have rows too.
    "positions_follow_padding",  # Its table of positions starts at the padding id.
    "pools_at_highest_id_if_end_is_2",
    "pools_at_highest_id",
    "fixed_padding",  # It computes positions from the padding id, or has that id in its code.
    "fixed_ids",  # It hashes ids, or has others in its code.
    "fixed_size",
]


@dataclass(frozen=True)
class ModelType:
    """A field is named by its path from this type's config, such as `text_config.vocab_size`."""

    tokenizer: str | None = None
    forces_tokenizer: bool = False
    """Whether AutoTokenizer takes that class in place of the one that a folder states."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """The nested configs that have its vocabulary, and the type of each unless it states one."""
    text: str = ""
    """The path of the config that has the text's `vocab_size`."""
    ids: Mapping[str, Any] = field(default_factory=dict)
    """The fields that hold ids of tokens, with their defaults."""
    sizes: Mapping[str, int | None] = field(default_factory=dict)
    """The fields that count tokens or mark a place among them, with their defaults."""
    bounds: Sequence[str] = ()
    """Those of them that need not be the number of tokens. The rows behind one are special."""
    tables: Mapping[str, Use] = field(default_factory=dict)
    """The ends of the names of tensors with a row for each token."""
    other_tables: Sequence[str] = ()
    """Those of its other embeddings and heads."""
    traits: Sequence[Trait] = ()
    verdicts: Sequence[str] = ()
    """How the sweep's cases came out. There are none if it could not build the model."""


@dataclass(frozen=True)
class TokenizerClass:
    roles: Mapping[str, str]
    """The special tokens that it assumes where the files name none."""
    splitting: str | None = None
    """How it splits text, if it rebuilds that whatever tokenizer.json says."""
    frames: bool = False
    """Whether it also puts its own special tokens around a text."""
    pads_left: bool = False


@cache
def knowledge() -> Document:
    document: Document = json.loads(files(__package__).joinpath("known.json").read_bytes())
    return document


def model_type(name: object) -> ModelType:
    return ModelType(**knowledge()["model_types"].get(str(name), {}))


def tokenizer_class(name: str | None) -> TokenizerClass | None:
    facts = knowledge()["tokenizer_classes"].get((name or "").removesuffix("Fast"))
    return TokenizerClass(**facts) if facts else None


def name_end(tensor: str) -> str:
    """What a tensor's name has in common under every head and wrapper: `embed_tokens.*.weight`."""
    parts = ["*" if part.isdigit() else part for part in tensor.split(".")]
    named = [index for index, part in enumerate(parts) if part != "*"]
    return ".".join(parts[named[-2] :] if len(named) > 1 else parts)
