"""The model that an adapter was trained on, and the transplant of it that it moves to."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import (
    BudgetError,
    MissingFileError,
    ModelError,
    OutsideRootsError,
    WarmstartError,
)
from warmstart._core.findings import doubt
from warmstart._core.tensor import ArrayTensor, Tensor
from warmstart._core.urls import is_remote, resolve
from warmstart._fills.vectors import TokenVectors
from warmstart._huggingface.folder import Document, Folder, is_hub_name, open_folder
from warmstart._huggingface.known import Use
from warmstart._huggingface.model.tables import (
    TokenTable,
    may_be_table,
    recognised_tables,
    stated_sizes,
)
from warmstart._huggingface.model.weights import open_weights, read_config
from warmstart._huggingface.tokenizer.files import has_tokenizer
from warmstart._job.paths import HUB_NAME
from warmstart._planner.context import JobContext

BASE_KEY = "base_model_name_or_path"
_SAMPLE_ROWS = 64
_LEAST_LIKENESS = 0.5


@dataclass(frozen=True)
class Base:
    folder: Folder
    config: Document
    tensors: Mapping[str, Tensor]
    tables: Mapping[str, TokenTable]
    num_rows: int

    @classmethod
    def open(cls, folder: Folder) -> "Base":
        config = read_config(folder)
        tensors = open_weights(folder, may_be_table if folder.repository else None).tensors
        for size in stated_sizes(config):
            tables = recognised_tables(tensors, size)
            if any(table.use == "embedding" for table in tables.values()):
                return cls(folder, config, tensors, tables, size)
        raise ModelError(
            f"{folder.label} has no token embedding of its `vocab_size` under a known name. Merge "
            "the adapter with PEFT's `merge_and_unload`, and transplant the result."
        )

    def namesake(self, name: str) -> str | None:
        """Its tensor for a parameter of the model. Either name may lack the other's prefix."""
        parts = name.split(".")
        names = (".".join(parts[start:]) for start in range(min(2, len(parts) - 1)))
        found = next((name for name in names if name in self.tensors), None)
        return found or next((other for other in self.tables if other.endswith(f".{name}")), None)

    def tied_table(self, name: str) -> str | None:
        """Its table for a parameter that it ties to another, or that is renamed on loading."""
        shape = (self.num_rows,) if name.endswith("bias") else (self.num_rows, 0)
        found = recognised_tables({name: ArrayTensor(np.empty(shape))}, self.num_rows)
        return self._table(found[name].use) if found else None

    def _table(self, use: Use) -> str | None:
        names = [name for name, table in self.tables.items() if table.use == use]
        if not names and use == "head":
            return self._table("embedding")
        return min(names, key=lambda name: self.tensors[name].nbytes, default=None)

    @property
    def embedding(self) -> TokenVectors:
        return TokenVectors(self.tensors[self._table("embedding") or ""], 0)


def open_new_base(context: JobContext, location: str) -> Base:
    is_file = not is_hub_name(location) and context.storage.find(location)
    folder = None if is_file else open_folder(context, location, "base model")
    if folder is None or not folder.has("config.json"):
        raise ModelError(
            f"For an adapter, `new` (--tokenizer) names its transplanted base, but {location} is "
            "no model's folder. Transplant the base model first, and name that output."
        )
    return Base.open(folder)


def has_own_tokenizer(adapter: Folder) -> bool:
    """One that cannot be read must not pass for the base's."""
    return has_tokenizer(adapter) or adapter.has("tokenizer_config.json")


def open_old_base(context: JobContext, adapter: Folder, config: Document) -> Folder | None:
    """Beside an adapter with a tokenizer of its own, it only serves checks, and may be gone."""
    stated, revision = config.get(BASE_KEY), config.get("revision")
    try:
        if not isinstance(stated, str) or not stated:
            raise MissingFileError("It is empty.")
        location = _locate(context, adapter, stated)
        folder = open_folder(context, location, "base model", str(revision or "") or None)
        if not has_tokenizer(folder):
            raise ModelError(f"{folder.label} holds no tokenizer.")
        return folder
    except BudgetError:
        raise
    except WarmstartError as error:
        if has_own_tokenizer(adapter):
            return None
        raise type(error)(
            f"{adapter.label} has no tokenizer, so it needs that of its `{BASE_KEY}`. {error} Or "
            "save the tokenizer that the adapter was trained with into its folder."
        ) from None


def _locate(context: JobContext, adapter: Folder, stated: str) -> str:
    """A relative path started where the training ran: here, or most likely above the adapter."""
    settings = context.settings
    starts = [settings.base or (settings.roots[0] if settings.roots else None)]
    if not (adapter.repository or is_remote(adapter.url)):
        starts += map(str, PurePosixPath(adapter.url).parents)
    urls = [resolve(stated, start and resolve(start)) for start in starts]
    for url in urls:
        with suppress(OutsideRootsError):
            if context.storage.is_folder(url):
                return url
    return stated if HUB_NAME.fullmatch(stated) else urls[0]


def check_descent(old: Folder, new: Base, old_ids: Ids) -> None:
    """Doubt a base that only has the wanted tokenizer. Weights are not downloaded for this."""
    kinds = (old.read_document("config.json") or {}).get("model_type"), new.config.get("model_type")
    cause = f"it is a {kinds[1]} model, not {kinds[0]}" if kinds[0] not in (None, kinds[1]) else ""
    if not cause and not old.repository:
        with suppress(ModelError):
            if _likeness(Base.open(old), new, old_ids) < _LEAST_LIKENESS:
                cause = "the tokens that both have do not have the same rows"
    if cause:
        doubt(not_transplanted(new, f"{cause}, compared with {old.label}"))


def not_transplanted(new: Base, cause: str) -> ModelError:
    return ModelError(
        f"{new.folder.label} is no transplant of the adapter's base: {cause}. Transplant the base "
        "model first, and name that output as `new` (--tokenizer)."
    )


def _likeness(old: Base, new: Base, old_ids: Ids) -> float:
    """A correlation, since the new base may have been trained a little since."""
    kept = np.flatnonzero((old_ids >= 0) & (old_ids < old.num_rows))
    kept = kept[:: max(1, len(kept) // _SAMPLE_ROWS)]
    if old.embedding.width != new.embedding.width or not len(kept):
        return 0.0
    before, after = old.embedding.take(old_ids[kept]), new.embedding.take(kept)
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    scale = float(np.linalg.norm(before) * np.linalg.norm(after))
    return float(np.vdot(before, after)) / scale if scale else 1.0
