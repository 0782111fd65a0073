"""Turn nodes into a pickle, with the few opcodes that torch's `weights_only` loader knows."""

import pickle
import struct
from collections.abc import Iterator
from typing import Any

from warmstart._checkpoints.pickles.nodes import Global, Node

_MAKE = {
    "dict": pickle.EMPTY_DICT,
    "set": pickle.EMPTY_SET,
    "frozenset": pickle.FROZENSET,
    "call": pickle.REDUCE,
    "new": pickle.NEWOBJ,
    "new_with_keywords": pickle.NEWOBJ_EX,
    "persistent": pickle.BINPERSID,
}


def write_pickle(root: object, protocol: int = 2) -> bytes:
    """Shared and circular references are kept. `protocol` tells a loader how to read names."""
    writer = _Writer(protocol)
    # Each generator yields the values to write before it goes on, so depth costs no recursion.
    pending: list[Iterator[Any]] = [iter([root])]
    while pending:
        for value in pending[-1]:
            if not writer.write_simple(value):
                pending.append(writer.write_container(value))
                break
        else:
            pending.pop()
    return bytes(writer.out + pickle.STOP)


def _number(value: int | float) -> bytes:
    if isinstance(value, float):
        return pickle.BINFLOAT + struct.pack(">d", value)
    if 0 <= value < 256:
        return pickle.BININT1 + bytes([value])
    if -(1 << 31) <= value < 1 << 31:
        return pickle.BININT + struct.pack("<i", value)
    data = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    if len(data) < 256:
        return pickle.LONG1 + bytes([len(data)]) + data
    return pickle.LONG4 + struct.pack("<i", len(data)) + data


class _Writer:
    def __init__(self, protocol: int) -> None:
        self.out = bytearray(pickle.PROTO + bytes([protocol]))
        self._memo: dict[object, int] = {}

    def write_simple(self, value: Any) -> bool:
        """Write a value that holds no others, or one that was written before."""
        if value is None:
            self.out += pickle.NONE
        elif isinstance(value, bool):
            self.out += pickle.NEWTRUE if value else pickle.NEWFALSE
        elif isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64):
            self.out += _number(value)
        elif isinstance(value, tuple) and not value:
            self.out += pickle.EMPTY_TUPLE
        elif self._key(value) in self._memo:
            self._recall(value)
        elif isinstance(value, list | tuple | Node):
            return False
        else:
            self.out += self._sized(value)
            self._remember(value)
        return True

    def write_container(self, value: list[Any] | tuple[Any, ...] | Node) -> Iterator[Any]:
        if isinstance(value, list):
            self.out += pickle.EMPTY_LIST
            self._remember(value)
            yield from self._batch(value, pickle.APPENDS)
            return
        if isinstance(value, tuple) or value.kind == "frozenset":
            self.out += pickle.MARK
        yield from value if isinstance(value, tuple) else value.operands
        self.out += pickle.TUPLE if isinstance(value, tuple) else _MAKE[value.kind]
        if self._key(value) in self._memo:
            # It holds itself, and so was finished further in.
            self.out += pickle.POP
            self._recall(value)
            return
        self._remember(value)
        if isinstance(value, Node):
            add = pickle.ADDITEMS if value.kind == "set" else pickle.APPENDS
            yield from self._batch(value.items, add)
            yield from self._batch([part for pair in value.pairs for part in pair], pickle.SETITEMS)
            for state in value.states:
                yield state
                self.out += pickle.BUILD

    def _batch(self, values: list[Any], opcode: bytes) -> Iterator[Any]:
        if values:
            self.out += pickle.MARK
            yield from values
            self.out += opcode

    @staticmethod
    def _sized(value: Global | str | bytes | bytearray | int) -> bytes:
        if isinstance(value, Global):
            return pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode()
        if isinstance(value, int):
            return _number(value)
        if isinstance(value, bytearray):
            return pickle.BYTEARRAY8 + struct.pack("<Q", len(value)) + value
        if isinstance(value, bytes):
            return pickle.BINBYTES + struct.pack("<I", len(value)) + value
        data = value.encode("utf-8", "surrogatepass")
        return pickle.BINUNICODE + struct.pack("<I", len(data)) + data

    @staticmethod
    def _key(value: object) -> object:
        # Text goes by value, so that the bytes written do not depend on what Python interns.
        return value if isinstance(value, str | Global) else id(value)

    def _remember(self, value: object) -> None:
        index = self._memo[self._key(value)] = len(self._memo)
        self._write_index(pickle.BINPUT, pickle.LONG_BINPUT, index)

    def _recall(self, value: object) -> None:
        self._write_index(pickle.BINGET, pickle.LONG_BINGET, self._memo[self._key(value)])

    def _write_index(self, short: bytes, long: bytes, index: int) -> None:
        self.out += short + bytes([index]) if index < 256 else long + struct.pack("<I", index)
