"""The keys that say what becomes of tensors: rules, fills, renames and `rnn`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    model_validator,
)

from warmstart._job.fields import (
    Finite,
    JobPart,
    Location,
    Name,
    Positive,
    Token,
    as_number,
    not_boolean,
    one_or_many,
)
from warmstart._job.vocabulary_keys import StatedSource

InitKind = Literal[
    "mean", "zeros", "constant", "normal", "truncated_normal",
    "uniform", "glorot_uniform", "column_normal", "values", "weighted", "features",
]  # fmt: skip


RnnLayout = Literal["cudnn", "torch", "keras", "tf_cell"]


def _init_shorthand(value: object) -> object:
    return {"kind": value} if isinstance(value, str) else value


Columns = Annotated[list[Name], Field(max_length=256), BeforeValidator(one_or_many)]


_FEATURE_KEYS = ("text", "categories", "numbers", "vectors")


# The keys that each kind must have, then those that it may have.
_INIT_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "constant": (("value",), ()),
    "normal": ((), ("mean", "std")),
    "truncated_normal": ((), ("mean", "std")),
    "uniform": ((), ("low", "high")),
    "values": (("path",), ("vocabulary", "fallback")),
    "weighted": (("weights",), ("fallback",)),
    "features": (("path", "column"), (*_FEATURE_KEYS, "format", "encoding", "fallback")),
}


class InitOptions(JobPart):
    """How new rows start."""

    kind: InitKind
    value: Annotated[int | float, BeforeValidator(as_number)] | None = None
    mean: Finite | None = None
    std: Annotated[Finite, Field(ge=0)] | None = None
    low: Finite | None = None
    high: Finite | None = None
    path: Location | None = None
    vocabulary: StatedSource | None = None
    weights: dict[Token, Annotated[dict[Token, Finite], Field(min_length=1)]] | None = None
    column: Name | None = None
    format: Literal["csv", "tsv", "parquet"] | None = None
    encoding: Name | None = None
    text: Columns | None = None
    categories: Columns | None = None
    numbers: Columns | None = None
    vectors: Columns | None = None
    fallback: "Init | None" = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        required, optional = _INIT_KEYS.get(self.kind, ((), ()))
        for key in required:
            if getattr(self, key) is None:
                raise ValueError(
                    f"{self.kind} needs `{key}`, as in {{kind: {self.kind}, {key}: ...}}"
                )
        for key in sorted(self.model_fields_set - {"kind", *required, *optional}):
            takes = ", ".join(required + optional) or "no other key"
            raise ValueError(f"`{key}` does not apply to {self.kind}, which takes {takes}")
        if self.kind == "features" and not any(getattr(self, key) for key in _FEATURE_KEYS):
            raise ValueError(
                "features needs columns in `text`, `categories`, `numbers` or `vectors`, as in "
                "`text: [description]`"
            )
        return self

    @property
    def chain(self) -> "list[InitOptions]":
        """Itself, its fallback, and so on."""
        return [self, *(self.fallback.chain if self.fallback else ())]


Init = Annotated[
    InitOptions, BeforeValidator(_init_shorthand, json_schema_input_type=InitKind | InitOptions)
]
InitOptions.model_rebuild()


def _axis(value: object) -> object:
    names = [*value] if isinstance(value, list | tuple) else [value]
    if value is not False and not (names and all(isinstance(n, str) and n for n in names)):
        raise ValueError(f"expected a name, a list of names or false, not {value!r:.60}")
    return names if isinstance(value, tuple) else value


Axis = Annotated[
    str | list[str] | Literal[False],
    PlainValidator(_axis, json_schema_input_type=str | list[str] | Literal[False]),
]


class TensorRule(JobPart):
    """Which vocabulary indexes the tensors that `name` matches."""

    name: Name
    rows: Axis | None = None
    cols: Axis | None = None
    rows_per_token: Positive | None = None
    ids_of: Name | None = None
    dropped_id: Annotated[int, BeforeValidator(not_boolean)] | None = None
    init: Init | None = None
    slot_init: Init | None = None
    slot_of: Name | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.slot_of is None) != bool(self.rows or self.cols or self.ids_of):
            raise ValueError(
                "give `rows`, `cols` or `ids_of` (a vocabulary's name), or else `slot_of`"
            )
        if self.dropped_id is not None and not self.ids_of:
            raise ValueError("`dropped_id` needs `ids_of`")
        if self.rows_per_token and not (self.rows or self.cols):
            raise ValueError("`rows_per_token` needs `rows` or `cols`")
        for init in self.init.chain if self.init and self.ids_of else ():
            if init.kind not in ("zeros", "constant", "values"):
                raise ValueError(f"{init.kind} makes no ids; use `zeros`, `constant` or `values`")
        return self

    def names(self, axis: int) -> list[str]:
        """The vocabularies of an axis, in the order of their rows."""
        stated = self.cols if axis else self.rows
        return [stated] if isinstance(stated, str) else stated or []


class RenameRule(JobPart):
    """A regular expression for whole names with its replacement, or a preset."""

    pattern: Annotated[Name, Field(max_length=1000)] | None = None
    to: Name | None = None
    preset: Literal["tf-rnn-1.0", "tf-rnn-1.15"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model_fields_set not in ({"pattern", "to"}, {"preset"}):
            raise ValueError("give `pattern` and `to`, or else `preset`")
        return self


class RnnRule(JobPart):
    """Recurrent weights to convert from one layout to another."""

    name: str
    from_: RnnLayout = Field(alias="from")
    to: RnnLayout
    prefix: str | None = None
    forget_bias: Finite | None = None
    go_backwards: bool = False
    activation: Literal["tanh", "relu"] | None = None
    recurrent_activation: Literal["sigmoid"] | None = None
    rnn_mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"]
    num_layers: Positive
    num_units: Positive
    input_size: Positive
    direction: Literal["unidirectional", "bidirectional"] = "unidirectional"
    input_mode: Literal["linear_input", "skip_input", "auto_select"] = "linear_input"

    @property
    def assumed_activation(self) -> str:
        return "relu" if self.rnn_mode == "rnn_relu" else "tanh"


INIT_KINDS: tuple[str, ...] = get_args(InitKind)
