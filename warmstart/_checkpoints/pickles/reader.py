"""Turn a pickle into nodes.

`pickle.Unpickler` is not used even with an allow-list: a few crafted bytes make it allocate
gigabytes or overflow the stack, and it could not give back the objects that it was denied.
"""

import pickletools
from typing import Any

from warmstart._checkpoints.pickles.nodes import Global, Kind, Node
from warmstart._errors import CorruptCheckpointError, LimitError
from warmstart._sizes import MIB, format_size

MAX_BYTES = 256 * MIB
MAX_OBJECTS = 2_000_000

_LITERALS = frozenset({
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "BINFLOAT",
    "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
})  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_NODES: dict[str, tuple[Kind, int]] = {
    "EMPTY_DICT": ("dict", 0),
    "EMPTY_SET": ("set", 0),
    "BINPERSID": ("persistent", 1),
    "REDUCE": ("call", 2),
    "NEWOBJ": ("new", 2),
    "NEWOBJ_EX": ("new_with_keywords", 3),
}


def check_size(size: int, label: str) -> None:
    """Refuse, before it is read, a pickle too large to hold."""
    if size > MAX_BYTES:
        raise LimitError(
            f"{label} holds {format_size(size)} of pickled Python values, over the limit of "
            f"{format_size(MAX_BYTES)}. Save large arrays as tensors, or in a file of their own."
        )


def read_pickle(data: bytes, label: str) -> tuple[Any, int]:
    """The root of the pickle's graph, and its protocol. `label` names the file for errors."""
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(data):
            machine.step(opcode.name, argument)
            if machine.num_objects > MAX_OBJECTS:
                raise LimitError(
                    f"{label} holds over {MAX_OBJECTS:,} pickled lists, dicts and objects, which "
                    "is the limit. Save that data as tensors, or in a file of its own."
                )
        (root,) = machine.stack
    except (ValueError, LookupError, OverflowError) as error:
        raise CorruptCheckpointError(
            f"The pickle in {label} is damaged ({str(error)[:100]!a}). "
            "Copy or save the checkpoint again."
        ) from None
    return root, machine.protocol


class _Machine:
    """Pickle's stack machine. It raises ValueError or LookupError at a wrong instruction."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.protocol = 2
        self.num_objects = 0
        self._below_marks: list[list[Any]] = []
        self._memo: list[Any] = []

    def step(self, opcode: str, argument: Any) -> None:
        if opcode in _LITERALS:
            self.stack.append(argument)
        elif opcode in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._remember(len(self._memo) if argument is None else argument)
        elif opcode in ("BINGET", "LONG_BINGET"):
            self.stack.append(self._memo[argument])
        elif opcode in _CONSTANTS:
            self.stack.append(_CONSTANTS[opcode])
        elif opcode == "MARK":
            self._below_marks.append(self.stack)
            self.stack = []
            if len(self._below_marks) > 10_000:
                raise ValueError("it nests without end")
        elif opcode in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
            target = self.stack[-1]
            (target if isinstance(target, list) else self._top_node().items).extend(items)
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
            self._top_node().pairs.extend(zip(items[::2], items[1::2], strict=True))
        elif opcode == "BUILD":
            state = self.stack.pop()
            self._top_node().states.append(state)
        elif opcode == "POP":
            self.stack.pop()
        elif opcode == "POP_MARK":
            self._pop_to_mark()
        elif opcode == "PROTO":
            if not 2 <= argument <= 5:
                raise ValueError(f"unknown protocol {argument}")
            self.protocol = argument
        elif opcode not in ("FRAME", "STOP"):
            made = self._make(opcode, argument)
            self.stack.append(made)
            self.num_objects += 1

    def _make(self, opcode: str, argument: Any) -> object:
        if opcode in _NODES:
            kind, count = _NODES[opcode]
            operands = self._pop(count)
            if count > 1 and not isinstance(operands[1], tuple):
                raise ValueError("a call has no arguments")
            return Node(kind, operands)
        if opcode in _TUPLES:
            return self._pop(_TUPLES[opcode])
        if opcode == "TUPLE":
            return self._pop_to_mark()
        if opcode == "EMPTY_LIST":
            return []
        if opcode == "FROZENSET":
            return Node("frozenset", self._pop_to_mark())
        if opcode in ("GLOBAL", "STACK_GLOBAL"):
            module, name = self._pop(2) if argument is None else argument.split(" ")
            if all(
                isinstance(s, str) and len(s) < 1000 and s.isprintable() for s in (module, name)
            ):
                return Global(module, name)
        raise ValueError(f"unexpected {opcode}")

    def _remember(self, index: int) -> None:
        # Picklers number their memo from 0 or 1 without gaps, so a list will do.
        if index > len(self._memo) + 1:
            raise ValueError(f"memo entry {index} is out of order")
        self._memo += [None] * (index + 1 - len(self._memo))
        self._memo[index] = self.stack[-1]

    def _pop(self, count: int) -> tuple[Any, ...]:
        return tuple([self.stack.pop() for _ in range(count)][::-1])

    def _pop_to_mark(self) -> tuple[Any, ...]:
        items, self.stack = self.stack, self._below_marks.pop()
        return tuple(items)

    def _top_node(self) -> Node:
        if isinstance(node := self.stack[-1], Node):
            return node
        raise ValueError("a plain value is given items")
