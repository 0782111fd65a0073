"""Tables and config fields that may follow the vocabulary in a way that is not known."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.model import Checkpoint
from warmstart._core.errors import AmbiguousTensorError, UnsupportedError
from warmstart._core.findings import doubt
from warmstart._core.tensor import Tensor
from warmstart._huggingface.folder import Document
from warmstart._huggingface.model.architecture import Architecture
from warmstart._huggingface.model.tables import is_another_size, may_be_embedding

FIELD_PREFIX = "config.json:"
"""Starts the name of a config's field in `unchanged`."""
_ABOUT_VOCABULARY = re.compile(
    r"vocab|(tok|token|id)s?_offset|(^|_)(n|num)_(tokens|words|symbols|embeddings)$", re.IGNORECASE
)
_HARMLESS = re.compile(r"type_vocab_size|multiple|divisible")


def check_tables(architecture: Architecture, tensors: Mapping[str, Tensor], num_rows: int) -> None:
    """`tensors` are those that are neither known to follow the vocabulary nor known not to."""
    found = []
    for name, tensor in tensors.items():
        if len(tensor.shape) != 2 or architecture.is_other_table(name):
            continue
        rows = tensor.shape[0]
        is_named, is_long = may_be_embedding(name), 2 * rows >= num_rows
        if architecture.is_known:
            is_odd = is_named and is_long and not is_another_size(architecture.config, rows)
        elif is_named:
            is_odd = rows > 1 and (is_long or not is_another_size(architecture.config, rows))
        else:
            is_odd = is_long and rows > 1024 and not _in_layer(name)
            is_odd = is_odd and not is_another_size(architecture.config, rows)
        if is_odd:
            found.append(f"{name!r} {list(tensor.shape)}")
    if found:
        doubt(
            AmbiguousTensorError(
                f"{', '.join(found[:20])} may be indexed by token id, in some way that is not "
                f"known for this model ({architecture.name}), which has {num_rows:,} rows for "
                "tokens. List a tensor in `unchanged` if it has nothing to do with them. "
                "Otherwise the model's tokenizer cannot be changed."
            )
        )


def check_fields(
    architecture: Architecture, new: Document, settled: Collection[str], *, ids_move: bool
) -> None:
    """`new` is the config of the output, in which whatever is understood has changed."""
    after, bounds = dict(_fields(new)), architecture.bounds()
    for name, value in _fields(architecture.config):
        key = name.rpartition(".")[2]
        if not _ABOUT_VOCABULARY.search(key) or _HARMLESS.search(key) or key == "vocab_size":
            continue
        if isinstance(value, list | dict):  # Such as Chameleon's map of all tokens.
            is_odd = bool(value) and ids_move
        else:
            is_odd = type(value) is int and value > 0 and value == after.get(name)
            is_odd = is_odd and not architecture.is_known and name not in bounds
            is_odd = is_odd and value != after.get(name.removesuffix(key) + "vocab_size")
        if is_odd and name not in settled:
            doubt(
                UnsupportedError(
                    f"`{name}` in config.json ({value!s:.40}) may count or list tokens, and what "
                    f"this model ({architecture.name}) does with it is not known. {settling(name)}"
                )
            )


def named_fields(config: Document, unchanged: Collection[str]) -> list[str]:
    return [name for name, _ in _fields(config) if FIELD_PREFIX + name in unchanged]


def with_fields(weights: Checkpoint, config: Document, unchanged: Collection[str]) -> Checkpoint:
    """The planner takes the fields that `unchanged` names for entries of the checkpoint."""
    named = {FIELD_PREFIX + name: Entry() for name in named_fields(config, unchanged)}
    return replace(weights, entries=lambda: {**weights.entries(), **named})


def settling(field: str) -> str:
    return f"If it does not depend on the tokenizer, list '{FIELD_PREFIX}{field}' in `unchanged`."


def _in_layer(name: str) -> bool:
    return re.search(r"\.\d+\.", name) is not None


def _fields(config: Document, path: str = "") -> Iterator[tuple[str, object]]:
    for key, value in config.items():
        yield path + key, value
        is_data = key in ("id2label", "label2id") or _ABOUT_VOCABULARY.search(key)
        if isinstance(value, dict) and not is_data:
            yield from _fields(value, f"{path}{key}.")
