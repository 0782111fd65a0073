"""From a job's `init` to an initializer: tokens become ids, and paths become tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warmstart._checkpoints.registry import read_checkpoint
from warmstart._core.arrays import Ids
from warmstart._core.boxes import ranges
from warmstart._core.errors import InitError
from warmstart._core.fill import Initializer
from warmstart._core.findings import doubt, notice, set_aside
from warmstart._core.phrases import first_few
from warmstart._core.row_map import MISSING, RowMap
from warmstart._core.tensor import Tensor
from warmstart._fills.casting import holds_whole_numbers, is_real_float
from warmstart._fills.constant import Constant
from warmstart._fills.features.attributes import AttributeTable
from warmstart._fills.given import Values, Weighted
from warmstart._fills.random import ColumnNormal, GlorotUniform, Random
from warmstart._fills.statistical import Mean
from warmstart._job.tensor_keys import InitOptions
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._planner.context import JobContext
from warmstart._planner.vocabularies import AlignedRows

AttributeTables = dict[tuple[int, str], AttributeTable | None]
"""The tables of `features`. Each is read once, however many tensors it fills."""

DEFAULT_STD = 0.02
DEFAULT_UNIFORM_LIMIT = 0.05


def _missing_rows(row_map: RowMap) -> Ids:
    parts = (
        rows.start + np.flatnonzero(row_map.old_ids(rows.start, rows.stop) == MISSING)
        for rows in ranges(0, row_map.num_new, 1 << 16)
    )
    return np.concatenate([np.empty(0, np.int64), *parts])


def are_new_tokens(row_map: RowMap) -> NDArray[np.bool_]:
    """Which of the MISSING rows are tokens, and no buckets."""
    missing, buckets = _missing_rows(row_map), row_map.new_buckets
    return (missing < buckets.start) | (missing >= buckets.stop)


@dataclass(frozen=True)
class Portion:
    """Where one lane of a stack stands among the rows that a fill is given."""

    ahead: int = 0
    """The new tokens of the vocabularies ahead of its own."""
    behind: int = 0
    offset: int = 0
    """Which of a token's rows it is."""
    rows_per_token: int = 1
    is_fused: bool = False
    """Whether the fill may be meant for another vocabulary of the tensor."""


@dataclass(frozen=True)
class InitBuilder:
    """Builds the initializer of one tensor."""

    name: str
    tensor: Tensor
    vocabularies: Mapping[int, AlignedRows]
    context: JobContext
    tables: AttributeTables
    holds_ids: bool = False
    portion: Portion = Portion()

    def build(self, init: InitOptions | Initializer | None) -> Initializer:
        if init is None:
            needed = any(aligned.row_map.num_missing for aligned in self.vocabularies.values())
            return self._default("init", needed)
        if not isinstance(init, InitOptions):
            return init
        match init.kind:
            case "mean":
                return Mean()
            case "zeros" | "constant":
                return Constant(0 if init.value is None else init.value)
            case "normal" | "truncated_normal":
                std = DEFAULT_STD if init.std is None else init.std
                return Random(init.kind, init.mean or 0.0, std)
            case "uniform":
                return self._uniform(init)
            case "glorot_uniform":
                return GlorotUniform()
            case "column_normal":
                return ColumnNormal()
            case "values":
                return self._values(init)
            case "weighted":
                return self._weighted(init)
            case "features":
                return self._features(init)

    def _default(self, key: str, needed: bool) -> Initializer:
        dtype = self.tensor.dtype
        if needed and self.tensor.nbytes and self.holds_ids:
            doubt(
                InitError(
                    f"Tensor {self.name!r} holds ids and gets new rows, but has no `{key}`. Give "
                    f"their ids in the new vocabulary, as in `{key}: {{kind: constant, value: 0}}` "
                    "or with the kind `values`."
                )
            )
        elif needed and self.tensor.nbytes and holds_whole_numbers(dtype):
            doubt(
                InitError(
                    f"Tensor {self.name!r} is {dtype} and gets new rows, but has no `{key}`. The "
                    "mean of ids, flags or packed bits is none of the new tokens' own. Say what "
                    f"they hold, as in `{key}: {{kind: constant, value: 0}}` or with the kind "
                    f"`values`. If the rounded mean is right, as for counts, set `{key}: mean`. "
                    "If its values are rows of a vocabulary, name that in `ids_of` too."
                )
            )
        return Mean()

    def _fallback(self, init: InitOptions, rows: Ids) -> Initializer:
        if init.fallback is None:
            return self._default("fallback", bool((rows < 0).any()))
        return self.build(init.fallback)

    def _uniform(self, init: InitOptions) -> Initializer:
        low = -DEFAULT_UNIFORM_LIMIT if init.low is None else init.low
        high = DEFAULT_UNIFORM_LIMIT if init.high is None else init.high
        if low > high:
            raise InitError(
                f"The uniform fill of {self.name!r} has low {low} above high {high}. Give both."
            )
        return Random("uniform", low, high - low)

    def _only_vocabulary(self, kind: str) -> tuple[int, AlignedRows]:
        if len(self.vocabularies) != 1:
            raise InitError(
                f"The fill {kind} gives whole rows, but {self.name!r} has both `rows` and `cols`. "
                "Use another fill, or remap one axis in each of two jobs."
            )
        return next(iter(self.vocabularies.items()))

    def _values(self, init: InitOptions) -> Initializer:
        assert init.path is not None
        axis, aligned = self._only_vocabulary("values")
        tables = list(read_checkpoint(self.context.storage, init.path).tensors.values())
        if len(tables) != 1 or not tables[0].shape or tables[0].dtype.hasobject:
            raise InitError(
                f"{init.path} is not one array of rows. Save the values as an npy file."
            )
        table, is_token, portion = tables[0], are_new_tokens(aligned.row_map), self.portion
        if init.vocabulary is None:
            if aligned.report.num_reset and getattr(aligned, "reordered", False):
                doubt(
                    InitError(
                        f"The reset tokens of {self.name!r} have their rows in another order than "
                        f"in `new`, so the order of {init.path} is unclear. Give that fill its "
                        "`vocabulary`."
                    )
                )
            rows = np.where(is_token, portion.ahead + np.cumsum(is_token) - 1, -1)
            expected = portion.ahead + int(is_token.sum()) + portion.behind
            of = f"{self.name!r} has {expected:,} new tokens"
        else:
            rows, expected = aligned.missing_rows_in(init.vocabulary)
            of = f"its vocabulary has {expected:,} tokens"
        if (times := portion.rows_per_token) > 1:
            rows = np.where(rows < 0, -1, times * rows + portion.offset)
            expected, of = times * expected, f"{of} of {times} rows each"
        if table.shape[0] != expected:
            raise InitError(
                f"{init.path} has {table.shape[0]:,} rows, but {of}. Give a row for each, in "
                "order, or name in `vocabulary` the file that lists the rows' tokens."
            )
        if init.fallback is None and (absent := int((is_token & (rows < 0)).sum())):
            notice(
                f"{init.path} has no row for {absent:,} of the new tokens of {self.name!r}, which "
                "start as the mean. Set `fallback` to choose."
            )
        return Values(axis, rows, self._fallback(init, rows), table, init.path)

    def _features(self, init: InitOptions) -> Initializer:
        from warmstart._planner.features import predicted_rows, read_attributes

        axis, aligned = self._only_vocabulary("features")
        if not is_real_float(self.tensor.dtype):
            raise InitError(
                f"Tensor {self.name!r} is {self.tensor.dtype}, and `features` predicts only real "
                "floating-point values. Give it another `init`, such as `values`."
            )
        key = id(aligned), init.model_dump_json(exclude={"fallback"})
        if key not in self.tables:
            self.tables[key] = read_attributes(self.context, init, aligned)
        table, fallback = self.tables[key], self.build(init.fallback)
        if table is None or not self.tensor.nbytes:
            return fallback
        if not table.num_old and (table.num_new or not self.portion.is_fused):
            raise InitError(
                f"{init.path} has attributes for none of the tokens that {self.name!r} keeps, so "
                f"there is nothing to fit to. Check that its column {init.column!r} holds the "
                "tokens, and that it lists the old ones as well as the new."
            )
        absent = aligned.report.num_missing + aligned.report.num_reset - table.num_new
        if init.fallback is None and absent > 0:
            notice(
                f"{init.path} has no attributes for {absent:,} of the new tokens of {self.name!r}, "
                "which start as the mean. Set `fallback` to choose."
            )
        if not table.num_new:
            return fallback
        others = fallback if table.num_new < aligned.row_map.num_missing else None
        return predicted_rows(self.context, self.name, self.tensor, axis, table, others)

    def _weighted(self, init: InitOptions) -> Initializer:
        assert init.weights is not None
        axis, aligned = self._only_vocabulary("weighted")
        old_tokens = list(dict.fromkeys(old for terms in init.weights.values() for old in terms))
        old_rows = self._rows_of("old", old_tokens, aligned.old_rows_of(old_tokens))
        new_tokens = [*init.weights]
        self._rows_of("new", new_tokens, aligned.new_rows_of(new_tokens))
        places = np.full(aligned.row_map.num_missing, -1)
        if new_tokens:
            with set_aside():  # These keys are no vocabulary that could be misread.
                places, _ = aligned.missing_rows_in(VocabularySource(tokens=new_tokens))
        used = np.unique(places[places >= 0])
        rows = np.where(places >= 0, np.searchsorted(used, places), -1)
        terms = [
            [(old_rows[old], weight) for old, weight in init.weights[new_tokens[place]].items()]
            for place in used
        ]
        if trained := [new_tokens[place] for place in np.setdiff1d(range(len(new_tokens)), used)]:
            notice(
                f"The `weights` of {self.name!r} are not used for {first_few(trained)}: a token "
                "that the old vocabulary has keeps its trained row."
            )
        return Weighted(axis, rows, self._fallback(init, rows), terms)

    def _rows_of(self, side: str, tokens: list[str], rows: Ids) -> dict[str, int]:
        if absent := [token for token, row in zip(tokens, rows, strict=True) if row < 0]:
            raise InitError(
                f"The `weights` of {self.name!r} name {first_few(absent)}, which the {side} "
                "vocabulary lacks. Write them as {new token: {old token: weight}}."
            )
        return dict(zip(tokens, rows.tolist(), strict=True))
