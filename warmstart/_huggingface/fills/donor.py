"""A donor: another model, whose tables have rows for the tokens that are new to this one."""

from dataclasses import dataclass

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import ModelError, UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.row_map import MISSING
from warmstart._core.tensor import Tensor
from warmstart._fills.vectors import TokenVectors
from warmstart._huggingface.fills.estimate import Donation
from warmstart._huggingface.fills.fitted import FLOAT_TYPES
from warmstart._huggingface.folder import Folder
from warmstart._huggingface.known import Use
from warmstart._huggingface.model.tables import may_be_table, recognised_tables, stated_sizes
from warmstart._huggingface.model.weights import open_weights, read_config
from warmstart._huggingface.tokenizer.alignment import align
from warmstart._huggingface.tokenizer.files import has_tokenizer, read_tokenizer
from warmstart._huggingface.tokenizer.model import Tokenizer

_MAX_PADDING = 1024


@dataclass(frozen=True)
class Donor:
    folder: Folder
    embedding: Tensor
    head: Tensor

    @classmethod
    def open(cls, folder: Folder) -> "Donor":
        sizes = stated_sizes(read_config(folder))
        tensors = open_weights(folder, may_be_table).tensors
        by_use: dict[Use, Tensor] = {}
        for size in sizes:
            for name, table in recognised_tables(tensors, size).items():
                by_use.setdefault(table.use, tensors[name])
            if "embedding" in by_use:
                break
        else:
            raise ModelError(
                f"The donor {folder.label} has no token embedding of a known name and of the size "
                "that its config states. Choose another donor, or none."
            )
        donor = cls(folder, by_use["embedding"], by_use.get("head", by_use["embedding"]))
        for tensor in (donor.embedding, donor.head):
            if tensor.dtype.name not in FLOAT_TYPES:
                raise UnsupportedError(
                    f"The donor {folder.label} has a quantised table ({tensor.dtype.name}). "
                    "Use the model from before it was quantised."
                )
        return donor

    def rows_of(self, tokenizer: Tokenizer) -> Ids:
        """The donor's row for each id of `tokenizer`, or MISSING."""
        count = self.embedding.shape[0]
        if has_tokenizer(self.folder):
            rows = align(read_tokenizer(self.folder), tokenizer).old_ids
        elif 0 <= count - len(tokenizer) <= _MAX_PADDING:
            rows = np.arange(len(tokenizer))
            notice(
                f"The donor {self.folder.label} has no tokenizer, so its rows are taken to follow "
                "the new one."
            )
        else:
            raise ModelError(
                f"The donor {self.folder.label} has no tokenizer, and {count:,} rows for the "
                f"{len(tokenizer):,} new tokens. Save its tokenizer into its folder."
            )
        rows[rows >= count] = MISSING
        rows[list(tokenizer.specials)] = MISSING
        return rows

    def donation(self, use: Use, rows: Ids, old_ids: Ids) -> Donation:
        shared = (rows != MISSING) & (old_ids >= 0)
        table = TokenVectors(self.head if use == "head" else self.embedding, 0)
        return Donation(table, rows[old_ids == MISSING], old_ids[shared], rows[shared])
