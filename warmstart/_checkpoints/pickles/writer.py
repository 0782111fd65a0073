"""Turn nodes into a pickle, with the few opcodes that torch's `weights_only` loader knows."""

import io
import pickle
import struct
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, cast

from warmstart._checkpoints.pickles.cost import SHORT_TEXT
from warmstart._checkpoints.pickles.nodes import (
    CONTAINERS,
    ENCODE,
    Blob,
    Global,
    Lazy,
    Node,
    Scalar,
)

_MAKE = {
    "dict": pickle.EMPTY_DICT,
    "set": pickle.EMPTY_SET,
    "frozenset": pickle.FROZENSET,
    "call": pickle.REDUCE,
    "new": pickle.NEWOBJ,
    "new_with_keywords": pickle.NEWOBJ_EX,
    "persistent": pickle.BINPERSID,
}
_CONSTANTS = {None: pickle.NONE, True: pickle.NEWTRUE, False: pickle.NEWFALSE}
_TUPLES = {1: pickle.TUPLE1, 2: pickle.TUPLE2, 3: pickle.TUPLE3}
_BATCH = 2000
_RECENT_TEXTS = 10_000
_BYTE, _SHORT, _SIGNED, _UNSIGNED = (struct.Struct(f"<c{code}").pack for code in "BHiI")


def write_pickle(
    root: object,
    protocol: int = 2,
    omitted: Set[int] = frozenset(),
    replaced: Mapping[int, object] | None = None,
) -> bytes:
    """Shared and circular references are kept. `protocol` tells a loader how to read names.

    The containers whose ids are `omitted` lose their keys in dicts, and are None elsewhere.
    Those that are `replaced` are so wherever they stand.
    """
    writer = _Writer(protocol, omitted, replaced or {})
    # Each generator yields the values to write before it goes on, so depth costs no recursion.
    pending: list[Iterator[Any]] = [iter([root])]
    while pending:
        for value in pending[-1]:
            if inner := writer.write_value(value):
                pending.append(inner)
                break
        else:
            pending.pop()
    writer.out.write(pickle.STOP)
    return writer.out.getvalue()


def _integer(value: int) -> bytes:
    if 0 <= value < 1 << 16:
        return _BYTE(pickle.BININT1, value) if value < 256 else _SHORT(pickle.BININT2, value)
    if -(1 << 31) <= value < 1 << 31:
        return _SIGNED(pickle.BININT, value)
    data = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    if len(data) < 256:
        return _BYTE(pickle.LONG1, len(data)) + data
    return _SIGNED(pickle.LONG4, len(data)) + data


def _text(value: str) -> bytes:
    data = value.encode("utf-8", "surrogatepass")
    return _UNSIGNED(pickle.BINUNICODE, len(data)) + data


def _sized(value: Global | Blob | bytes | bytearray | int) -> bytes | memoryview:
    if isinstance(value, Global):
        return pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode()
    if isinstance(value, Blob):
        return value.instruction
    if isinstance(value, int):
        return _integer(value)
    if isinstance(value, bytearray):
        return pickle.BYTEARRAY8 + struct.pack("<Q", len(value)) + value
    return _UNSIGNED(pickle.BINBYTES, len(value)) + value


def _reference(short: bytes, long: bytes, index: int) -> bytes:
    return _BYTE(short, index) if index < 256 else _UNSIGNED(long, index)


class _Writer:
    def __init__(self, protocol: int, omitted: Set[int], replaced: Mapping[int, object]) -> None:
        self.out = io.BytesIO()
        self._write, self._omitted, self._replaced = self.out.write, omitted, replaced
        self._memo: dict[object, int] = {}
        self._texts: dict[object, int] = {}
        """The memo of short texts. It is emptied when full, so a million ids cost nothing."""
        self._memo_length = 0
        self._write(pickle.PROTO + bytes([protocol]))

    def write_value(self, value: Any) -> Iterator[Any] | None:
        """Write a value, or return the generator that does, if it holds others."""
        kind = type(value)
        if kind is int and value.bit_length() <= 64:
            self._write(_integer(value))
        elif kind is str:
            self._write_text(value)
        elif kind is Scalar:
            return self._write_scalar(value)
        elif kind is float:
            self._write(pickle.BINFLOAT + struct.pack(">d", value))
        elif value is None or kind is bool:
            self._write(_CONSTANTS[value])
        elif kind is tuple and not value:
            self._write(pickle.EMPTY_TUPLE)
        elif (
            key := cast(Any, (value.module, value.name) if kind is Global else id(value))
        ) in self._memo:
            self._write(_reference(pickle.BINGET, pickle.LONG_BINGET, self._memo[key]))
        elif key in self._omitted:
            self._write(pickle.NONE)
        elif key in self._replaced:
            return iter([self._replaced[key]])
        elif kind is Lazy:
            return self._write_lazy(value)
        elif kind in CONTAINERS:
            return self._write_container(value)
        else:
            self._write(_sized(value))
            self._remember(self._memo, key)
        return None

    def _write_text(self, value: str) -> None:
        # Text goes by value, so that the bytes written do not depend on what Python interns.
        memo = self._texts if len(value) <= SHORT_TEXT else self._memo
        if value in memo:
            self._write(_reference(pickle.BINGET, pickle.LONG_BINGET, memo[value]))
            return
        if len(self._texts) >= _RECENT_TEXTS:
            self._texts.clear()
        self._write(_text(value))
        self._remember(memo, value)

    def _write_scalar(self, value: Scalar) -> Iterator[Any]:
        yield value.maker
        yield value.dtype
        if isinstance(value.data, str):
            yield ENCODE
            self._write(_text(value.data))
            self._write_text("latin1")
            self._write(pickle.TUPLE2 + pickle.REDUCE)
        else:
            self._write(_sized(value.data))
        self._write(pickle.TUPLE2 + pickle.REDUCE)

    def _write_container(self, value: list[Any] | tuple[Any, ...] | Node) -> Iterator[Any]:
        if isinstance(value, list):
            self._write(pickle.EMPTY_LIST)
            self._remember(self._memo, id(value))
            yield from self._in_batches(value, pickle.APPENDS)
            return
        if isinstance(value, tuple):
            parts, make = value, _TUPLES.get(len(value), pickle.TUPLE)
        else:
            parts, make = value.operands, _MAKE[value.kind]
        if make in (pickle.TUPLE, pickle.FROZENSET):
            self._write(pickle.MARK)
        yield from parts
        self._write(make)
        if id(value) in self._memo:
            # It holds itself, and so was finished further in.
            self._write(pickle.POP)
            yield value
            return
        self._remember(self._memo, id(value))
        if isinstance(value, Node):
            add = pickle.ADDITEMS if value.kind == "set" else pickle.APPENDS
            yield from self._in_batches(value.items, add)
            yield from self._in_batches(value.keyed, pickle.SETITEMS)
            for state in value.states:
                yield state
                self._write(pickle.BUILD)

    def _write_lazy(self, value: Lazy) -> Iterator[Any]:
        if value.is_tuple:
            self._write(pickle.MARK)
            for block in self._blocks(value):
                yield from block
            self._write(pickle.TUPLE)
        else:
            self._write(pickle.EMPTY_LIST)
            yield from self._in_batches(value, pickle.APPENDS)
        self._remember(self._memo, id(value))

    def _blocks(self, value: Lazy) -> Iterator[Sequence[Any]]:
        known = len(self._memo)
        for block in value.blocks():
            yield block
            while len(self._memo) > known:  # Its objects are freed, and others get their ids.
                self._memo.popitem()

    def _in_batches(self, values: Sequence[Any] | Lazy, opcode: bytes) -> Iterator[Any]:
        if isinstance(values, Lazy):
            for block in self._blocks(values):
                yield from self._in_batches(block, opcode)
            return
        for start in range(0, len(values), _BATCH):
            batch = values[start : start + _BATCH]
            if self._omitted and opcode == pickle.SETITEMS:
                kept = (at for at in range(len(batch)) if id(batch[at | 1]) not in self._omitted)
                batch = [batch[at] for at in kept]
            self._write(pickle.MARK)
            if len(batch) == _BATCH and _are_ids(batch):
                self._write(b"".join([_text(v) if type(v) is str else _integer(v) for v in batch]))
            else:
                yield from batch
            self._write(opcode)

    def _remember(self, memo: dict[object, int], key: object) -> None:
        memo[key] = self._memo_length
        self._write(_reference(pickle.BINPUT, pickle.LONG_BINPUT, self._memo_length))
        self._memo_length += 1


def _are_ids(values: Sequence[Any]) -> bool:
    """Whether they are integers and short texts that differ, none of which needs the memo."""
    texts = [value for value in values if type(value) is str]
    numbers = [value for value in values if type(value) is int]
    return (
        len(texts) + len(numbers) == len(values)
        and max(map(len, texts), default=0) <= SHORT_TEXT
        and max(map(int.bit_length, numbers), default=0) <= 64
        and len(set(texts)) == len(texts)
    )
