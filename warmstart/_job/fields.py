"""The types of a job's values, and the base of its parts."""

import numbers
import os
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from warmstart._core.phrases import suggest
from warmstart._core.row_map import MAX_ROWS
from warmstart._job.inline_tokens import (
    as_token,
    listed_or_numbered,
    listed_tokens,
)


def as_path(value: object) -> object:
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


def as_number(value: object) -> object:
    # An integer stays one, since a float would round it past 2**53.
    if isinstance(value, str):
        value = int(value) if value.lstrip("+-").isdigit() else float(value)
    if not isinstance(value, numbers.Integral):
        return value
    if abs(int(value)) > sys.float_info.max:
        raise ValueError("no dtype holds so large a number")
    return int(value)


def not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _only_false(value: object) -> object:
    if value is not False:  # Else 0 would pass for it.
        raise ValueError(f"expected a name or false, not {value!r:.60}")
    return value


def one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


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


Location = Annotated[str, Field(min_length=1, max_length=4096), BeforeValidator(as_path)]


Name = Annotated[str, Field(min_length=1)]


Patterns = Annotated[list[Name], BeforeValidator(one_or_many)]


Count = Annotated[int, Field(ge=0, le=MAX_ROWS), BeforeValidator(not_boolean)]


Positive = Annotated[int, Field(ge=1, le=MAX_ROWS), BeforeValidator(not_boolean)]


Off = Annotated[Literal[False], BeforeValidator(_only_false)]


Fraction = Annotated[float, Field(ge=0, le=1)]


Finite = Annotated[float, Field(allow_inf_nan=False)]


Size = Annotated[int, PlainValidator(_size, json_schema_input_type=int | str)]


class JobPart(BaseModel):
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
