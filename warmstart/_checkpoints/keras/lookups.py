"""The tokens of StringLookup, IntegerLookup and TextVectorization layers.

Tokens given to the constructor are in the config. Adapted ones are in an asset.
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from warmstart._checkpoints.entries.token_maps import (
    OOV_TOKENS,
    NewItems,
    NotRewritable,
    Reserved,
    exactly,
)
from warmstart._checkpoints.keras.archive import ASSETS, CONFIG, CONFIG_GROWTH, KerasArchive
from warmstart._checkpoints.keras.layers import Layer, ModelConfig, unwrapped
from warmstart._core.memory import require_memory

_ASSET = re.compile(rf"{ASSETS}(?:(.+)/)?vocabulary\.txt")
INNER_LOOKUP = "/_lookup_layer"
"""Where TextVectorization saves its tokens a second time."""
_TEXT_GROWTH = 8
_TOKEN_BYTES = 80
_PURPOSE = "to rewrite a lookup layer"


def parsing_memory(archive: KerasArchive) -> int:
    assets = [archive.size_of(name) or 0 for name in archive.names() if _ASSET.fullmatch(name)]
    return CONFIG_GROWTH * (archive.size_of(CONFIG) or 0) + _TEXT_GROWTH * max(assets, default=0)


def find_lookups(model: ModelConfig) -> list["Lookup"]:
    layers = [layer for layer in model.layers if layer.is_lookup]
    paths = {found[1] or "" for name in model.archive.names() if (found := _ASSET.fullmatch(name))}
    paths -= {f"{path}{INNER_LOOKUP}".lstrip("/") for path in paths}
    for path in sorted(paths - {layer.path for layer in layers}):
        name = model.tree().own_name(f"{path}/vars".lstrip("/")) or path
        owners = [layer for layer in layers if layer.name == name and layer.path not in paths]
        if len(owners) == 1:
            owners[0].path = path
        else:
            layers.append(Layer((name,), path))
    return [Lookup(model.archive, layer) for layer in layers]


@dataclass(frozen=True)
class NewTokens:
    """What a lookup layer's config and assets become."""

    settings: dict[str, Any]
    assets: dict[str, bytes | None]


@dataclass(frozen=True)
class Lookup:
    archive: KerasArchive
    layer: Layer

    @property
    def _assets(self) -> list[str]:
        paths = (f"{self.layer.path}{inner}/vocabulary.txt" for inner in ("", INNER_LOOKUP))
        names = [ASSETS + path.lstrip("/") for path in paths if self.layer.path is not None]
        return names if "standardize" in self.layer.config else self._saved(names) or names[:1]

    def _saved(self, names: list[str]) -> list[str]:
        return [name for name in names if self.archive.size_of(name) is not None]

    def read(self, as_utf8: Callable[[bytes], bytes] = bytes) -> tuple[Reserved | None, list[Any]]:
        """The rows ahead of the tokens, if they can be told, and the tokens."""
        tokens, config = self._listed(as_utf8), self.layer.config
        masks, oov, count = self._front(tokens)
        listed = [str(token) for token in tokens[: len(masks) + (count or 1024)]]
        if count is None:
            count = [*(token == oov for token in listed[len(masks) :]), False].index(False)
        front = len(masks) + count
        # A list given to the constructor may leave the reserved tokens out.
        if listed[: len(masks)] == masks and listed[len(masks) : front].count(oov) == count:
            del tokens[:front]
        if (stated := config.get("vocabulary_size")) not in (None, front + len(tokens)):
            raise NotRewritable(
                f"lists {front + len(tokens):,} rows but had {stated!r:.20}: a token "
                "holds a line break, or the vocabulary was set again later. Save "
                "`layer.get_vocabulary()` as JSON, and name that file."
            )
        is_fixed = config.get("output_mode") == "int" or config.get("pad_to_max_tokens")
        reserved = Reserved(masks, oov, count, config.get("max_tokens") if is_fixed else None)
        return reserved if config or count else None, tokens

    def _listed(self, as_utf8: Callable[[bytes], bytes], limit: int | None = None) -> list[Any]:
        given = unwrapped(self.layer.config.get("vocabulary"))
        if isinstance(given, list):
            return list(map(_token, islice(given, limit)))
        if given is not None or not (saved := self._saved(self._assets)):
            place = f"only the path {given!r:.200}" if given else "no tokens"
            raise NotRewritable(
                f"holds {place}. Name the file of its tokens instead, with its mask and OOV rows "
                "in `before`."
            )
        text = as_utf8(self.archive.read(saved[0])).decode(errors="surrogateescape")
        if text.count("\n") == text.count("\r\n"):  # Saved on Windows.
            text = text.replace("\r\n", "\n")
        count = limit or text.count("\n") + 1
        require_memory(_TOKEN_BYTES * count + sys.getsizeof(text), f"to parse {self.archive.url}")
        # Keras ends the last line with nothing, so a final line break starts an empty token.
        return text.split("\n", count)[:count]

    def _front(self, tokens: list[Any]) -> tuple[list[str], str, int | None]:
        """The mask token if it has a row, the OOV token, and its number of rows if stated."""
        config = self.layer.config
        if not config:
            places = (at for at, token in enumerate(tokens[:2]) if token in OOV_TOKENS)
            return next(((tokens[:at], tokens[at], None) for at in places), ([], "", 0))
        mask = config.get("mask_token", "")  # TextVectorization states none of these three.
        oov, count = config.get("oov_token"), config.get("num_oov_indices", 1)
        if type(count) is not int or count < 0:
            raise NotRewritable(f"states {count!r:.20} OOV rows.")
        has_mask = mask is not None and config.get("output_mode") == "int"
        masks = [str(_token(mask))] if has_mask else []
        return masks, OOV_TOKENS[0] if oov is None else str(_token(oov)), count

    def rewritten(self, items: NewItems) -> NewTokens:
        config = self.layer.config
        masks, oov, count = self._front(self._listed(bytes, 2))
        new_count = items.rows_ahead - len(masks)
        settings: dict[str, Any] = {"vocabulary_size": items.rows_ahead + items.length}
        if "num_oov_indices" in config:
            settings["num_oov_indices"] = new_count
        elif new_count != count and count is not None:
            raise NotRewritable("has a fixed number of OOV rows. Remove `oov_buckets` from `new`.")
        if type(limit := config.get("max_tokens")) is int:
            is_width = config.get("pad_to_max_tokens") and config.get("output_mode") != "int"
            settings["max_tokens"] = items.num_rows if is_width else max(limit, items.num_rows)
        is_integer = "int" in str(config.get("vocabulary_dtype")) or (not config and oov == "-1")

        def blocks() -> Iterator[list[Any]]:
            for (block,) in items.blocks():
                yield (_integers if is_integer else _texts)([*map(str, block)])

        texts = () if is_integer else (token for block in blocks() for token in block)
        misfit = next((token for token in texts if token.splitlines() != [token]), None)
        # The config's own `idf_weights` would go stale, so such a layer is saved as if adapted.
        can_list = bool(config) and config.get("output_mode") != "tf_idf"
        if can_list and (misfit is not None or config["vocabulary"] or not self._assets):
            require_memory(_TOKEN_BYTES * items.length + 4 * items.size, _PURPOSE)
            values = [value for block in blocks() for value in block]
            return NewTokens(settings | {"vocabulary": values}, dict.fromkeys(self._assets))
        if misfit is not None or not self._assets:
            raise NotRewritable(
                f"saves a token a line, so it cannot hold {misfit!r:.60}. Remove that from `new`."
            )
        require_memory(2 * (items.size + items.length), _PURPOSE)
        lines = filter(None, chain([[*masks, *[oov] * new_count]], blocks()))
        text = b"\n".join("\n".join(map(str, block)).encode() for block in lines)
        settings |= {"vocabulary": None, "idf_weights": None}
        return NewTokens(settings if config else {}, dict.fromkeys(self._assets, text))


def _texts(tokens: list[str]) -> list[str]:
    try:
        "".join(tokens).encode()
    except UnicodeError:
        raise NotRewritable("holds text, and a new token is not UTF-8. Correct `new`.") from None
    return tokens


def _integers(tokens: list[str]) -> list[int]:
    for token in (token for token in tokens if not re.fullmatch(r"0|-?[1-9][0-9]{0,19}", token)):
        raise NotRewritable(f"holds integers, and the new token {token!r:.60} is none. Correct it.")
    return list(exactly(list(map(int, tokens)), np.dtype(np.int64)).tolist())


def _token(value: object) -> object:
    token = unwrapped(value)
    if type(token) not in (str, int):
        raise NotRewritable(f"has the token {value!r:.60}, which is neither text nor an integer.")
    return token
