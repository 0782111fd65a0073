"""What each of TensorFlow's operations does to origins. One that is not listed loses them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from warmstart._bindings.saved_model.graph import Operation
from warmstart._bindings.saved_model.origins import (
    UNKNOWN,
    Buckets,
    Constant,
    Derived,
    Handle,
    Ids,
    IsNegative,
    Mark,
    Origin,
    TableSize,
    Value,
    Weights,
    is_fixed,
    is_position,
    merge,
    one_of,
    only,
)


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


_COPIES = _kinds("Identity StopGradient Snapshot EnsureShape PreventGradient CheckNumerics")
# These move elements about. Each maps to the inputs that the elements come from.
_MOVES = {
    **dict.fromkeys(
        _kinds(
            "Reshape Squeeze ExpandDims Transpose StridedSlice Slice SplitV Unpack Tile ReverseV2 "
            "ReverseSequence Roll BroadcastTo Pad Gather GatherV2 GatherNd Unique UniqueV2 "
            "TensorListFromTensor TensorListGetItem TensorListStack TensorListGather "
            "TensorListScatterV2"
        ),
        slice(0, 1),
    ),
    **dict.fromkeys(_kinds("Split Fill SparseReorder"), slice(1, 2)),
    **dict.fromkeys(_kinds("Select SelectV2 RaggedTensorToTensor"), slice(1, 3)),
    **dict.fromkeys(
        _kinds("PadV2 TensorListSetItem TensorListScatterIntoExistingList TensorScatterUpdate"),
        slice(0, 3, 2),
    ),
    "ConcatV2": slice(0, -1),
    "Pack": slice(None),
    "SparseFillEmptyRows": slice(1, 4, 2),
    "SparseToDense": slice(2, 4),
    "TensorListPushBack": slice(0, 2),
}
# Where an operation has further outputs, the one that holds the moved elements.
MOVED_OUTPUTS = {
    "SparseFillEmptyRows": "output_values",
    "SparseReorder": "output_values",
    "Unique": "y",
    "UniqueV2": "y",
}
_READERS: dict[str, Callable[[int], Origin]] = {
    "ReadVariableOp": Weights,
    "LookupTableFindV2": Ids,
    "LookupTableSizeV2": TableSize,
}
_ARITHMETIC = _kinds(
    "Add AddV2 Sub Mul FloorDiv FloorMod Mod TruncateMod Minimum Maximum ClipByValue Neg Range"
)
_HASHES = _kinds("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong")
_SEGMENT_SUMS = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")
_PRODUCTS = _kinds(
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum SparseTensorDenseMatMul BiasAdd "
    "Transpose Reshape GatherNd ResourceGatherNd"
)
_GATHERS = _kinds("ResourceGather Gather GatherV2")
_SUMS = _kinds("Add AddV2 AddN")
_WIDE_DTYPES = (1, 2, 3, 9, 22, 23)  # Floats and integers of at least 32 bits.
_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(frozen=True)
class Indexing:
    """A variable is gathered along `axis`, which may count from the end."""

    variable: int
    axis: int
    indices: Value


@dataclass(frozen=True)
class Opaque:
    """A variable is used in a way that could hide a vocabulary axis, as in an output layer."""

    variable: int


@dataclass(frozen=True)
class Adding:
    """A variable is added to what comes from the model's inputs, as positions are."""

    variable: int


@dataclass(frozen=True)
class Loading:
    """A table is filled. `asset` is None unless its ids are the line numbers of that file."""

    table: int
    asset: int | None = None
    format: str = "text"
    first_id: int = 0
    limit: int | None = None


Fact = Indexing | Opaque | Adding | Loading


def result_of(operation: Operation, inputs: Sequence[Value]) -> Value:
    result = _listed_result(operation, inputs)
    if result == UNKNOWN and operation.kind not in _GATHERS and all(map(is_fixed, inputs)):
        return one_of(map(Derived, _computed_from(inputs))) or UNKNOWN
    return result


def _listed_result(operation: Operation, inputs: Sequence[Value]) -> Value:
    kind = operation.kind
    if kind == "Const":
        return frozenset([Constant(operation.constant)])
    if kind in ("ZerosLike", "OnesLike"):
        return frozenset([Constant()])
    if kind in ("TensorListReserve", "EmptyTensorList"):
        return frozenset()
    if kind in ("Shape", "Size"):
        return frozenset([Mark.COUNTER])
    if kind in _HASHES:
        return frozenset([Buckets(operation.integer("num_buckets"))])
    if not inputs:
        return UNKNOWN
    if kind in _COPIES:
        return inputs[0]
    if kind == "Cast":
        wide = operation.dtype("DstT") in _WIDE_DTYPES
        return one_of(o if wide or isinstance(o, Weights) else Mark.UNKNOWN for o in inputs[0])
    if kind in ("Select", "SelectV2") and only(inputs[0]) == IsNegative(operation.inputs[-1]):
        # Keras wraps negative indices around before it gathers. Those of tokens pass unchanged.
        return inputs[-1]
    if kind in _MOVES:
        moved = merge(inputs[_MOVES[kind]])
        return one_of(Mark.UNKNOWN if isinstance(o, Weights) else o for o in moved)
    if kind == "Less" and only(inputs[-1]) == Constant(0):
        return frozenset([IsNegative(operation.inputs[0])])
    if kind in _ARITHMETIC:
        return _arithmetic(kind, inputs)
    if read := _READERS.get(kind):
        return one_of(read(o.node) if isinstance(o, Handle) else Mark.UNKNOWN for o in inputs[0])
    return UNKNOWN


def _arithmetic(kind: str, inputs: Sequence[Value]) -> Value:
    if any(o is Mark.ALTERED_IDS or isinstance(o, Ids) for value in inputs for o in value):
        return frozenset([Mark.ALTERED_IDS])
    if all(map(is_position, inputs)):
        return frozenset([Mark.COUNTER])
    result: Origin = Mark.UNKNOWN
    match kind, [only(value) for value in inputs]:
        case "FloorMod", [_, Constant(int(count))]:
            result = Buckets(count)
        case "Add" | "AddV2", [Buckets(count, 0), start] | [start, Buckets(count, 0)]:
            if isinstance(start, TableSize):
                result = Buckets(count, start)
            elif isinstance(start, Constant) and start.value is not None:
                result = Buckets(count, start.value)
    return frozenset([result])


def facts_of(operation: Operation, inputs: Sequence[Value]) -> Iterator[Fact]:
    kind = operation.kind
    if kind in _PRODUCTS:
        yield from (Opaque(variable) for value in inputs for variable in _variables(value))
        yield from map(Opaque, _computed_from(inputs))
    if len(inputs) < 2:
        return
    if kind in _GATHERS or kind.startswith(_SEGMENT_SUMS):
        if not is_position(inputs[1]):
            yield from (Opaque(o.variable) for o in inputs[0] if isinstance(o, Derived))
        axis = only(inputs[-1]) if kind == "GatherV2" else Constant(operation.integer("batch_dims"))
        for variable in _variables(inputs[0]):
            if isinstance(axis, Constant) and axis.value is not None:
                yield Indexing(variable, axis.value, inputs[1])
            else:
                yield Opaque(variable)
    elif kind.startswith(("InitializeTable", "LookupTableImport", "LookupTableInsert")):
        tables = (origin.node for origin in inputs[0] if isinstance(origin, Handle))
        yield from (_loading(operation, table, only(inputs[1])) for table in tables)
    elif not all(map(is_fixed, inputs)):
        # Times a one-hot vector it is a lookup, and times or less a hidden state an output layer.
        yield from map(Adding if kind in _SUMS else Opaque, _computed_from(inputs))


def _computed_from(inputs: Sequence[Value]) -> set[int]:
    return {o.variable for value in inputs for o in value if isinstance(o, Weights | Derived)}


def _variables(value: Value) -> Iterator[int]:
    for origin in value:
        if isinstance(origin, Handle | Weights):
            yield origin.node if isinstance(origin, Handle) else origin.variable


def _loading(operation: Operation, table: int, source: Origin | None) -> Loading:
    key = operation.integer("key_index")
    counted = key == 1 and operation.blob("delimiter") == b" "
    if not (
        operation.kind == "InitializeTableFromTextFileV2"
        and isinstance(source, Handle)
        and (key == _WHOLE_LINE or counted)
        and operation.integer("value_index") == _LINE_NUMBER
    ):
        return Loading(table)
    size = operation.integer("vocab_size", -1)
    file_format = "count_first" if counted else "text"
    limit = size if size > 0 else None
    return Loading(table, source.node, file_format, operation.integer("offset"), limit)
