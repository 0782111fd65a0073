"""The job: one model for the library, the command line and HTTP."""

import numbers
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from warmstart._core.errors import JobError
from warmstart._core.formats import OUTPUT_FORMATS
from warmstart._core.phrases import suggest
from warmstart._core.row_map import MAX_ROWS
from warmstart._core.sizes import GIB
from warmstart._job.inline_tokens import as_token, has_ids, listed_or_numbered, listed_tokens
from warmstart._job.inline_tokens import token_bytes as token_bytes
from warmstart._job.inline_tokens import token_text as token_text

if TYPE_CHECKING:
    CheckpointFormat = str
else:
    CheckpointFormat = Literal[OUTPUT_FORMATS]
VocabularyFormat = Literal[
    "text", "count_first", "fairseq", "symbols", "csv", "tsv", "parquet",
    "npy", "json", "sentencepiece", "tiktoken", "word2vec", "keras", "yaml", "pickle", "torch",
]  # fmt: skip
InitKind = Literal[
    "mean", "zeros", "constant", "normal", "truncated_normal",
    "uniform", "glorot_uniform", "column_normal", "values", "weighted", "features",
]  # fmt: skip
RnnLayout = Literal["cudnn", "torch", "keras", "tf_cell"]
Mode = Literal["replace", "append", "stable"]


def _path(value: object) -> object:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and "\0" in value:
        raise ValueError("a path cannot hold a NUL character")
    return value


def _size(value: object) -> int:
    try:
        size = int(_BYTE_SIZE.validate_python(value))
    except (ValidationError, OverflowError):
        size = 0
    if not 0 < size < 1 << 62 or isinstance(value, bool):
        raise ValueError(f"{value!r} is not a size; write it as in 512MiB, 2GB or 1048576")
    return size


def _number(value: object) -> object:
    # An integer stays one, since a float would round it past 2**53.
    if isinstance(value, str):
        value = int(value) if value.lstrip("+-").isdigit() else float(value)
    if not isinstance(value, numbers.Integral):
        return value
    if abs(int(value)) > sys.float_info.max:
        raise ValueError("no dtype holds so large a number")
    return int(value)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _only_false(value: object) -> object:
    if value is not False:  # Else 0 would pass for it.
        raise ValueError(f"expected a name or false, not {value!r:.60}")
    return value


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


def _source_shorthand(value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return {"path": value}
    if isinstance(value, Iterable) and not isinstance(value, Mapping | BaseModel):
        return {"tokens": value}
    if isinstance(value, Mapping) and has_ids(value):
        counts = VocabularySource.model_fields.keys() - {"path", "tokens"}
        return value if value.keys() <= counts else {"tokens": value}
    return value


def _init_shorthand(value: object) -> object:
    return {"kind": value} if isinstance(value, str) else value


_BYTE_SIZE = TypeAdapter(ByteSize)
_TOKENS_SCHEMA = {"type": "array", "items": {"type": ["string", "integer"]}}
_IDS_SCHEMA = {"type": "object", "additionalProperties": {"type": "integer"}}

Token = Annotated[str, PlainValidator(lambda value: as_token(value), json_schema_input_type=str)]
Tokens = Annotated[list[str], PlainValidator(listed_tokens), WithJsonSchema(_TOKENS_SCHEMA)]
OwnTokens = Annotated[
    list[str] | dict[str, int],
    PlainValidator(listed_or_numbered),
    WithJsonSchema({"anyOf": [_TOKENS_SCHEMA, _IDS_SCHEMA]}),
]
Location = Annotated[str, Field(min_length=1, max_length=4096), BeforeValidator(_path)]
Name = Annotated[str, Field(min_length=1)]
Patterns = Annotated[list[Name], BeforeValidator(_one_or_many)]
Count = Annotated[int, Field(ge=0, le=MAX_ROWS), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(ge=1, le=MAX_ROWS), BeforeValidator(_not_boolean)]
Off = Annotated[Literal[False], BeforeValidator(_only_false)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Size = Annotated[int, PlainValidator(_size, json_schema_input_type=int | str)]


class _JobPart(BaseModel):
    """A part of a job. It refuses unknown keys, and takes a null value as a key left out."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, populate_by_name=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known and key not in cls.model_fields:
                hint = suggest(str(key).lower(), known) or f" The keys are {', '.join(known)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return {key: value for key, value in given.items() if value is not None}


class VocabularySource(_JobPart):
    """One side of a vocabulary. None means not stated, so that `new` can inherit from `old`."""

    path: Location | None = None
    tokens: OwnTokens | None = None
    format: VocabularyFormat | None = None
    encoding: Name | None = None
    column: str | Count | None = None
    id_column: str | Count | Off | None = None
    skip: Count = 0
    skip_last: Count = 0
    limit: Count | None = None
    before: Tokens | None = None
    after: Tokens | None = None
    oov_buckets: Count | None = None
    oov_position: Literal["after", "before"] | None = None
    duplicates: Literal["error", "first", "last"] = "error"
    num_rows: Positive | None = None
    padding: Count | None = None
    pad_to_multiple: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.path is not None and self.tokens is not None:
            raise ValueError("give either `path` or `tokens`")
        for key in ("format", "encoding", "column", "id_column"):
            if self.tokens is not None and getattr(self, key) is not None:
                raise ValueError(f"`{key}` describes a file; remove it, or give `path`")
        return self

    @property
    def gives_tokens(self) -> bool:
        """Only `old` may not, if the vocabulary is `stored_in` the checkpoint."""
        return self.path is not None or self.tokens is not None

    @property
    def is_all_buckets(self) -> bool:
        return self.tokens == [] and bool(self.oov_buckets)

    def states_none(self, key: Literal["skip", "skip_last"]) -> bool:
        """Unlike the default, a 0 that the job states says that there is nothing to leave out."""
        return key in self.model_fields_set and getattr(self, key) == 0


def _with_tokens(source: VocabularySource) -> VocabularySource:
    if not source.gives_tokens:
        raise ValueError("give either `path` or `tokens`")
    return source


StatedSide = Annotated[
    VocabularySource,
    BeforeValidator(_source_shorthand, json_schema_input_type=str | Tokens | VocabularySource),
]
StatedSource = Annotated[StatedSide, AfterValidator(_with_tokens)]
_FILE_KEYS = ("format", "encoding", "column", "skip", "skip_last", "limit")


def _aliases(value: object) -> dict[str, str] | str:
    if isinstance(value, Mapping):
        table = _path(value.get("path"))
        if isinstance(table, str) and re.search(r"\.(csv|tsv|parquet)(\.\w+)?/?$", table, re.I):
            raise ValueError(
                f"this would rename the token 'path'. Give the table alone, as in `aliases: "
                f"{table}`, with the columns `old` and `new`."
            )
        return {as_token(old): as_token(new) for old, new in value.items()}
    if isinstance(path := _path(value), str) and path:
        return path
    raise ValueError(f"expected a mapping of old to new, or a table's path, not {value!r:.60}")


Aliases = Annotated[
    dict[str, str] | str, PlainValidator(_aliases, json_schema_input_type=dict[str, str] | str)
]
"""Old token to new token, or the path of a table with the columns `old` and `new`."""


class Vocabulary(_JobPart):
    """An old and a new vocabulary to align."""

    old: StatedSide = VocabularySource()
    new: StatedSide = VocabularySource()
    num_rows: Positive | None = None
    stored_in: Patterns = []
    size_in: Patterns = []
    mode: Mode = "replace"
    keep_absent: Annotated[Count, Field(le=1 << 30)] | None = None
    aliases: Aliases | None = None
    reset: StatedSource | None = None
    save_vocab: Location | None = None
    save_map: Location | None = None
    min_overlap: Fraction | None = None
    max_dropped: Fraction | None = None
    spelling: Literal["exact"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _all_buckets(cls, given: Any) -> Any:
        """A table of buckets alone needs no `tokens: []`. A `new` may only have lost its path."""
        for key in (
            ("old", "new") if isinstance(given, Mapping) and not given.get("stored_in") else ()
        ):
            side = given.get(key)
            if not isinstance(side, Mapping) or not side.get("oov_buckets") or side.get("path"):
                break
            if side.get("tokens") is None:
                given = {**given, key: {**side, "tokens": []}}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.new.gives_tokens or self.stored_in):
            raise ValueError("give `new` either `path` or `tokens`")
        if self.num_rows and (not self.stored_in or self.new.num_rows not in (None, self.num_rows)):
            raise ValueError("give `num_rows` to `old` or `new`")
        if not self.old.gives_tokens:
            if not self.stored_in:
                raise ValueError("give `old` either `path` or `tokens`, or else set `stored_in`")
            for key in (key for key in _FILE_KEYS if getattr(self.old, key)):
                raise ValueError(f"`{key}` of `old` describes a file; remove it, or give `path`")
            if self.old.id_column not in (None, "index", "values"):
                raise ValueError("`id_column` of a stored mapping is `index` or `values`")
        if self.keep_absent is not None and self.mode != "stable":
            raise ValueError("`keep_absent` needs `mode: stable`")
        if self.new.padding is not None:
            raise ValueError("`padding` is for `old`; give `new` `num_rows` or `pad_to_multiple`")
        if self.old.pad_to_multiple is not None:
            raise ValueError("`pad_to_multiple` is for `new`; give `old` `padding` or `num_rows`")
        return self


Columns = Annotated[list[Name], Field(max_length=256), BeforeValidator(_one_or_many)]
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


class InitOptions(_JobPart):
    """How new rows start."""

    kind: InitKind
    value: Annotated[int | float, BeforeValidator(_number)] | None = None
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


class TensorRule(_JobPart):
    """Which vocabulary indexes the tensors that `name` matches."""

    name: Name
    rows: Axis | None = None
    cols: Axis | None = None
    rows_per_token: Positive | None = None
    ids_of: Name | None = None
    dropped_id: Annotated[int, BeforeValidator(_not_boolean)] | None = None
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


class RenameRule(_JobPart):
    """A regular expression for whole names with its replacement, or a preset."""

    pattern: Annotated[Name, Field(max_length=1000)] | None = None
    to: Name | None = None
    preset: Literal["tf-rnn-1.0", "tf-rnn-1.15"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model_fields_set not in ({"pattern", "to"}, {"preset"}):
            raise ValueError("give `pattern` and `to`, or else `preset`")
        return self


class RnnRule(_JobPart):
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


class Corpus(_JobPart):
    """Text to fit a tokenizer to: files, folders or globs."""

    corpus: Annotated[
        list[Location],
        Field(min_length=1),
        BeforeValidator(_one_or_many, json_schema_input_type=str | list[str]),
    ]
    num_tokens: Positive | None = None


class AddedToken(_JobPart):
    """A token to add, or a role for one that the tokenizer has."""

    token: Token
    special: bool | None = None
    role: Literal["eos", "bos", "pad", "unk", "sep", "cls", "mask"] | None = None
    like: Token | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.role and self.special is False:
            raise ValueError("a token with a `role` is special; remove `special: false`")
        return self


class ChatTemplate(_JobPart):
    """A Jinja template, as a file or as text."""

    path: Location | None = None
    text: Name | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (self.text is None):
            raise ValueError("give either `path` or `text`")
        return self


def _template_shorthand(value: object) -> object:
    if isinstance(value, str) and ("{{" in value or "{%" in value):
        return {"text": value}
    return {"path": value} if isinstance(value, str | os.PathLike) else value


def _keys_of(value: object) -> set[object]:
    if isinstance(value, BaseModel):
        return {*type(value).model_fields}
    return {*value} if isinstance(value, Mapping) else set()


def _entry_shorthand(value: object) -> object:
    return value if isinstance(value, Mapping | BaseModel) else {"token": value}


# A union's branch is chosen by its keys, so that an error speaks of that branch alone.
def _addition_kind(value: object) -> str:
    if isinstance(value, list | tuple) and any(map(_keys_of, value)):
        return "[entries]"
    return "[token]" if _keys_of(value) & {*AddedToken.model_fields} else "[listed]"


def _retention_kind(value: object) -> str:
    return "[corpus]" if _keys_of(value) & {*Corpus.model_fields} else "[listed]"


_Entry = Annotated[
    Annotated[AddedToken, Tag("[token]")] | Annotated[VocabularySource, Tag("[listed]")],
    Discriminator(_addition_kind),
    BeforeValidator(_entry_shorthand, json_schema_input_type=str | AddedToken | VocabularySource),
]
_Additions = Annotated[
    Annotated[StatedSource, Tag("[listed]")]
    | Annotated[AddedToken, Tag("[token]")]
    | Annotated[list[_Entry], Tag("[entries]")],
    Discriminator(_addition_kind),
]
_Retention = Annotated[
    Annotated[StatedSource, Tag("[listed]")] | Annotated[Corpus, Tag("[corpus]")],
    Discriminator(_retention_kind),
]
_Template = Annotated[
    ChatTemplate, BeforeValidator(_template_shorthand, json_schema_input_type=str | ChatTemplate)
]


class TokenizerChange(_JobPart):
    """Another tokenizer for a Hugging Face model, or changes to its own."""

    new: Location | None = None
    retain: _Retention | None = None
    extend: Corpus | None = None
    add: _Additions | None = None
    chat_template: _Template | None = None
    donor: Location | None = None
    init: Literal["fitted", "pieces"] | Init | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        edits = self.retain or self.extend or self.add
        if not (self.new or edits or self.chat_template):
            raise ValueError("give `new`, or any of `retain`, `extend`, `add` and `chat_template`")
        if self.new and edits:
            raise ValueError(
                "`new` does not go with `retain`, `extend` or `add`; swap the tokenizer first, "
                "and change it in a second job"
            )
        if self.extend and not self.extend.num_tokens:
            raise ValueError("`extend` needs `num_tokens`, the number of tokens to learn")
        return self

    @property
    def additions(self) -> list[AddedToken | VocabularySource]:
        return self.add if isinstance(self.add, list) else [self.add] if self.add else []

    @property
    def makes_rows(self) -> bool:
        return bool(self.new or self.extend or self.add)


class LabelChange(_JobPart):
    """New classes for a Hugging Face classifier."""

    new: StatedSource
    aliases: Aliases | None = None


def _labels_shorthand(value: object) -> object:
    has_keys = isinstance(value, Mapping) and value.keys().isdisjoint({"path", "tokens"})
    return value if has_keys or isinstance(value, LabelChange) else {"new": value}


Labels = Annotated[
    LabelChange,
    BeforeValidator(_labels_shorthand, json_schema_input_type=StatedSource | LabelChange),
]


class Companion(_JobPart):
    """Another checkpoint of the same training run, such as a separate optimizer file."""

    source: Location
    output: Location | None = None


_CHECKPOINT_KEYS = (
    "output", "companions", "tensors", "include", "exclude",
    "unchanged", "allow_absent_chunks", "rename", "rnn", "tokenizer", "labels", "slots_in_order",
)  # fmt: skip


class Job(_JobPart):
    """What to read, how its vocabularies change, and where to write the result."""

    source: Location | None = None
    output: Location | None = None
    format: CheckpointFormat | None = None
    companions: list[Companion] = []
    vocabularies: dict[Name, Vocabulary] = {}
    tensors: list[TensorRule] = []
    slots_in_order: bool = False
    include: Patterns | None = None
    exclude: Patterns = []
    unchanged: Patterns = []
    allow_absent_chunks: Patterns = []
    rename: list[RenameRule] = []
    rnn: list[RnnRule] = []
    tokenizer: TokenizerChange | None = None
    labels: Labels | None = None
    seed: Annotated[int, Field(ge=0, lt=1 << 64)] = 0
    max_memory: Size = GIB
    max_rows_in_memory: Positive | None = None
    overwrite: bool = False
    dry_run: bool = False

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise JobError(_explain(error)) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source is None:
            for key in _CHECKPOINT_KEYS:
                if getattr(self, key):
                    raise ValueError(f"`{key}` needs `source`, the checkpoint to read")
            if any(spec.stored_in or spec.size_in for spec in self.vocabularies.values()):
                raise ValueError("`stored_in` and `size_in` need `source`, the checkpoint to read")
            if not self.vocabularies:
                raise ValueError("it is empty; give `source`, `vocabularies` or both")
        known = [*self.vocabularies, *([TOKENIZER_VOCABULARY] if self.tokenizer else [])]
        known += [LABELS_VOCABULARY] if self.labels else []
        for rule in self.tensors:
            for name in (*rule.names(0), *rule.names(1), rule.ids_of):
                if name and name not in known:
                    hint = suggest(name, known) or " Define it under `vocabularies`."
                    raise ValueError(
                        f"tensor {rule.name!r} names the unknown vocabulary {name!r}.{hint}"
                    )
        return self

    @property
    def changes_model(self) -> bool:
        """Whether `source` is a Hugging Face model, and `output` its whole folder."""
        return bool(self.tokenizer or self.labels)


LABELS_VOCABULARY = "labels"
TOKENIZER_VOCABULARY = "tokenizer"
"""The name under which `tensors` and the report know the vocabulary of a `tokenizer` job."""
INIT_KINDS: tuple[str, ...] = get_args(InitKind)


def parse_job(keys: object) -> Job:
    """Turn the content of a job file or request into a job."""
    if not isinstance(keys, Mapping) or not all(isinstance(key, str) for key in keys):
        raise JobError(
            f"A job is a mapping of keys such as `source` and `output`, not {type(keys).__name__}."
        )
    return Job(**keys)


def checked_again(job: Job) -> Job:
    """`model_copy(update=...)` and changes to a job's lists pass by its checks."""
    unstated = {k: f.default for k, f in Job.model_fields.items() if k not in job.model_fields_set}
    return Job(**{k: v for k, v in vars(job).items() if k not in unstated or v != unstated[k]})


def job_keys(job: Job) -> dict[str, Any]:
    """The keys that were given, as data for `json.dumps` that `parse_job` accepts."""
    return job.model_dump(exclude_unset=True)


def _explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors(include_url=False)[:5]:
        # Steps such as `function-before[...]` name a branch of a union, not a key.
        steps = [step for step in problem["loc"] if not str(step).endswith("]")]
        place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            cause = "this key is required"
        elif problem["type"] == "model_type":
            cause = f"expected a mapping of keys, not {problem['input']!r:.60}"
        elif problem["type"] != "value_error":
            cause = f"{cause[0].lower()}{cause[1:]}, not {problem['input']!r:.60}"
        sentence = f"{place}: {cause}" if place else cause
        problems.append(sentence if sentence.endswith((".", "?")) else f"{sentence}.")
    return f"The job is not valid: {' '.join(problems)}"
