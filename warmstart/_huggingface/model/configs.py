"""A model's config.json and generation configs, before and after a change of tokenizer."""

import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from warmstart._core.arrays import Ids
from warmstart._core.errors import UnsupportedError
from warmstart._core.findings import doubt
from warmstart._core.phrases import first_few
from warmstart._huggingface.folder import Document, Folder
from warmstart._huggingface.model import id_order
from warmstart._huggingface.model.architecture import Architecture
from warmstart._huggingface.model.tables import stated_sizes
from warmstart._huggingface.model.token_ids import (
    CONFIG,
    Renumbering,
    drop_forced_end,
    is_replaceable,
    required_ids,
)
from warmstart._huggingface.model.unexplained import check_fields
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.model import Tokenizer

# BART also ships generation_config_for_summarization.json.
_GENERATION_CONFIG = re.compile(r"[^/.]*generation_config[^/]*\.json")


@dataclass(frozen=True)
class Configs:
    architecture: Architecture
    documents: Mapping[str, Document]
    """By the names of their files."""
    num_rows: int
    settled: Collection[str]
    """The fields of config.json that the job leaves unchanged."""

    @classmethod
    def read(
        cls, folder: Folder, architecture: Architecture, num_rows: int, settled: Collection[str]
    ) -> "Configs":
        names = filter(_GENERATION_CONFIG.fullmatch, folder.names())
        documents = {name: folder.read_document(name) or {} for name in names}
        return cls(architecture, {CONFIG: architecture.config, **documents}, num_rows, settled)

    @property
    def generates(self) -> bool:
        classes = str(self.architecture.config.get("architectures"))
        return re.search("CausalLM|LMHead|Generation", classes) is not None

    def needed_ids(self, old: Tokenizer, *, is_swap: bool) -> list[int]:
        """The tokens that have a task. In a swap, the new tokenizer's take over most roles."""
        keys = self.architecture.id_keys()
        found = (p for d in self.documents.values() for p in required_ids(d, self.num_rows, keys))
        masks = [old.roles["mask"]] if "mask" in old.roles and not self.generates else []
        return [*masks, *(id_ for key, id_ in found if not (is_swap and is_replaceable(key)))]

    def rewritten(
        self, old: Tokenizer, change: Change, tail: range, old_ids: Ids, *, is_swap: bool
    ) -> dict[str, Document]:
        """`old_ids` is the row map of the longest table."""
        architecture, new = self.architecture, change.tokenizer
        growth = len(old_ids) - tail.stop
        size, keys = self.num_rows + growth, architecture.id_keys()
        ids = Renumbering(old, change, self.num_rows, size, tail, keys, self.settled, is_swap)
        documents = copy.deepcopy(dict(self.documents))
        for name, document in documents.items():
            stops = name != CONFIG or (self.generates and "generation_config.json" not in documents)
            ids.rewrite(document, name, stops_generation=stops)
            drop_forced_end(self.documents[name], document, name)
            id_order.state_languages(document, change)
        config = documents[CONFIG]
        id_order.shift_bounds(architecture, config, tail, growth)
        id_order.state_real_end(architecture, config, old, new)
        id_order.check_order(architecture, tail, old_ids, new)
        if "tokenizer_class" in config:
            config["tokenizer_class"] = new.config["tokenizer_class"]
        if growth:
            self._state_size(config, size)
        if new.tokens != old.tokens:
            moves = id_order.ids_move(old_ids, tail.stop)
            check_fields(architecture, config, self.settled, ids_move=moves)
        return documents

    def _state_size(self, config: Document, size: int) -> None:
        """The config of an unknown type may leave the size to a default."""
        if isinstance(config.get("text_config"), dict):
            config["text_config"].setdefault("vocab_size", size)
        elif not stated_sizes(self.architecture.config):
            fields = [key for key, value in config.items() if value == self.num_rows]
            config["vocab_size"] = size
            if fields:
                doubt(
                    UnsupportedError(
                        f"{CONFIG} has no `vocab_size`, but {first_few(fields)} of "
                        f"{self.num_rows:,}, the old number of rows. In a copy of the model, add "
                        f"`vocab_size: {self.num_rows}`. If that field counts the tokens, set it "
                        f"to {size} in the output."
                    )
                )
