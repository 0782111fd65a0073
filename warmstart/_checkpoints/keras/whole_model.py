"""What a `.keras` archive holds beside its weights: as entries, and as they are written again."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from warmstart._checkpoints.entries.model import Content, Entry, listed
from warmstart._checkpoints.entries.token_maps import (
    NewItems,
    NotRewritable,
    Replacement,
    TokenMap,
    column_of,
)
from warmstart._checkpoints.files.zip_writer import Part, zip_segments
from warmstart._checkpoints.keras.archive import CONFIG, WEIGHTS, KerasArchive
from warmstart._checkpoints.keras.hdf5 import Hdf5Tree
from warmstart._checkpoints.keras.layers import ModelConfig
from warmstart._checkpoints.keras.lookups import Lookup, NewTokens, find_lookups, parsing_memory
from warmstart._checkpoints.keras.sizes import Size, find_sizes, follow_weights
from warmstart._checkpoints.keras.values import Value, find_values
from warmstart._checkpoints.keras.widths import Widths, tables_behind
from warmstart._checkpoints.model import OutputRequest
from warmstart._core.boxes import Shape
from warmstart._core.errors import OutputFormatError
from warmstart._core.layout import Segment
from warmstart._core.memory import require_memory
from warmstart._core.phrases import first_few

SUFFIX = ".keras"
_REWRITING_GROWTH = 3
_KEPT_TRUE = ("vocabulary_size", "max_tokens", "num_oov_indices")
"""A lookup layer's sizes, which change with its tokens."""


@dataclass(frozen=True)
class WholeModel:
    archive: KerasArchive
    tree: Hdf5Tree

    def _config(self) -> ModelConfig:
        size = parsing_memory(self.archive)
        # While its entries are held, it is parsed again for the output, and rewritten.
        require_memory(size, f"to parse {self.archive.url}", later=lambda: 2 * size)
        return ModelConfig(self.archive, lambda: self.tree)

    @property
    def _shapes(self) -> dict[str, Shape]:
        """Of the layers' weights."""
        states = ("optimizer", "metrics", "_metrics", "_compile_metrics")
        datasets = self.tree.datasets.items()
        return {n: d.shape or () for n, d in datasets if n.partition("/")[0] not in states}

    def entries(self) -> dict[str, Entry]:
        if self.archive.size_of(CONFIG) is None:
            return {}
        model, shapes, entries = self._config(), self._shapes, {}
        for lookup in find_lookups(model):
            label = model.label(lookup.layer)
            tables = {n: shapes[n] for n in tables_behind(model, lookup.layer) if shapes.get(n)}
            token_map = partial(_token_map, lookup, tables)
            entry = Entry(token_map=token_map, place=label, is_removable=False)
            entries["/".join(lookup.layer.names) or label] = entry
            entries[label] = replace(entry, contents=partial(_contents, lookup))
        entries |= {name: value.entry() for name, value in find_values(model).items()}
        sizes = find_sizes(model, shapes)
        return entries | {name: _size_entry(size) for name, size in sizes.items()}

    def segments(self, request: OutputRequest, weights: Sequence[Part]) -> list[Segment]:
        """The archive around `weights`, with the config and the assets that fit them."""
        old, new = self._shapes, {tensor.name: tensor.shape for tensor in request.tensors}
        if lacking := [name for name in old if name not in new]:
            raise OutputFormatError(
                f"{request.url} would lack {first_few(lacking)}, which its layers load. Keep them "
                "under their names, or write a .weights.h5 file for a model that you build."
            )
        model = self._config()
        sizes, widths = find_sizes(model, old), Widths(model, old, new)
        stated = {n for n in sizes if {n, n.partition(".")[0]} & {*request.unchanged}}
        places: dict[str, Size | Value] = {**find_values(model), **sizes}
        follow_weights(model, sizes, old, new, stated | request.replacements.keys())
        assets = _replace(model, places, request.replacements)
        widths.follow()
        members: dict[str, Sequence[Part]] = {}
        for name in dict.fromkeys([*self.archive.names(), *assets]):
            if name == WEIGHTS:
                members[name] = weights
            elif name == CONFIG:
                members[name] = [json.dumps(model.root).encode()]
            elif name not in assets:
                require_memory(2 * (self.archive.size_of(name) or 0), f"to copy {name}")
                members[name] = [self.archive.read(name)]
            elif (text := assets[name]) is not None:
                members[name] = [text]
        return zip_segments(members)


def _replace(
    model: ModelConfig, places: Mapping[str, Size | Value], replacements: Mapping[str, Replacement]
) -> dict[str, bytes | None]:
    """Changes the config, and returns the assets that change with it."""
    lookups = {
        name: lookup.layer
        for lookup in find_lookups(model)
        for name in ("/".join(lookup.layer.names), model.label(lookup.layer))
    }
    assets: dict[str, bytes | None] = {}
    for name, replacement in replacements.items():
        if isinstance(replacement.value, NewTokens):
            lookups[name].config.update(replacement.value.settings)
            assets |= replacement.value.assets
        elif name in places:
            places[name].holder[places[name].key] = replacement.value
    return assets


def _contents(lookup: Lookup) -> Iterator[Content]:
    try:
        yield listed("lookup table", lookup.read()[1])
    except NotRewritable:
        return


def _token_map(lookup: Lookup, tables: Mapping[str, Shape]) -> TokenMap:
    def rebuild(items: NewItems) -> Replacement:
        memory = _REWRITING_GROWTH * (items.size + 4 * items.length)
        return Replacement(lookup.rewritten(items), memory=memory)

    reserved, tokens = lookup.read()
    num_rows = min((shape[0] for shape in tables.values()), default=0)
    if reserved and num_rows > reserved.num_rows + len(tokens):  # No id reaches the others.
        reserved = replace(reserved, capacity=num_rows)
    return TokenMap(
        "lookup layer",
        len(tokens),
        [column_of(tokens)],
        rebuild,
        followers=(*tables,),
        reserved=reserved,
    )


def _size_entry(size: Size) -> Entry:
    is_of_lookup = size.layer.is_lookup and size.key in _KEPT_TRUE
    return Entry(
        number=lambda: int(size.holder[size.key]),
        resized=Replacement,
        is_removable=False,
        is_kept_true=bool(size.axes)
        or is_of_lookup
        or size.layer.kind in ("InputLayer", "Reshape"),
    )
