import pickle
import tracemalloc
import zlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.tensors import assert_same_bits, check_partial_reads, random_bits
from warmstart import CorruptCheckpointError
from warmstart._checkpoints.dtypes import dtype_named
from warmstart._checkpoints.files import stored
from warmstart._checkpoints.files.stored import CheckedRange, StoredTensor
from warmstart._checkpoints.files.tiled import TiledTensor
from warmstart._core import tensor as tensor_module
from warmstart._core.boxes import whole
from warmstart._core.tensor import WINDOW_BYTES, ArrayTensor
from warmstart._storage.router import Router

shapes = st.lists(st.integers(0, 7), max_size=4).map(tuple)
FLOAT32 = np.dtype("float32")


def stored_tensor(path, data, *arguments, **options):
    path.write_bytes(data)
    storage = Router()
    return StoredTensor(storage, storage.find(str(path)), "t", *arguments, **options), storage


@settings(max_examples=400)
@given(
    data=st.data(),
    shape=shapes,
    name=st.sampled_from(["uint8", "bfloat16", "float32", "int64", "complex64"]),
    swapped=st.booleans(),
    offset=st.integers(0, 9),
    window=st.sampled_from([8, 40, 1 << 20]),
    gap=st.sampled_from([0, 16, 1 << 16]),
)
def test_any_strides_and_byte_order_read_as_in_numpy(
    tmp_path, data, shape, name, swapped, offset, window, gap
):
    dtype = dtype_named(name)
    steps = data.draw(st.none() | st.tuples(*[st.integers(0, 60)] * len(shape)))
    strides = steps and tuple(step * dtype.itemsize for step in steps)
    values = random_bits((2500,), dtype)
    expected = np.ndarray(shape, dtype, values.view(np.uint8), strides=strides)
    unit = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    raw = values.view(np.uint8).reshape(-1, unit)[:, :: -1 if swapped else 1].tobytes()
    on_disk = dtype.newbyteorder(">") if swapped else dtype
    checked = CheckedRange(offset, len(raw), "crc32", zlib.crc32(raw), "t")
    tensor, _ = stored_tensor(
        tmp_path / "t",
        bytes(offset) + raw,
        offset,
        shape,
        on_disk,
        strides=strides,
        checked=checked,
    )
    sizes = {"WINDOW_BYTES": window, "MERGE_GAP_BYTES": gap}
    with (
        mock.patch.multiple(stored, **sizes, _SMALLEST_NOTED_READ=4),
        mock.patch.multiple(tensor_module, **sizes),
    ):
        check_partial_reads(data, tensor, expected)
        check_partial_reads(data, pickle.loads(pickle.dumps(tensor)), expected)


@given(data=st.data(), flipped=st.none() | st.integers(0, 399))
def test_a_checksum_gathered_from_any_reads_finds_a_changed_byte(tmp_path, data, flipped):
    raw = bytearray(random_bits((400,), "uint8").tobytes())
    checked = CheckedRange(3, 400, "crc32", zlib.crc32(raw), "Tensor 't'")
    if flipped is not None:
        raw[flipped] ^= 1
    tensor, _ = stored_tensor(tmp_path / "t", b"abc" + raw, 3, (50, 2), FLOAT32, checked=checked)
    with mock.patch.object(stored, "_SMALLEST_NOTED_READ", 8):
        for start in data.draw(st.lists(st.integers(1, 49), max_size=6)):
            tensor.read(slice(start, start + data.draw(st.integers(1, 20))))
            tensor.take_into(np.array([start - 1, start]), np.empty((2, 2), FLOAT32), 5)
    if flipped is None:
        tensor.confirm()
    else:
        with pytest.raises(CorruptCheckpointError, match="Tensor 't'.*checksum"):
            tensor.confirm()


@pytest.mark.parametrize("gathered", [False, True])
def test_confirming_does_not_read_again_what_was_read(tmp_path, gathered):
    raw = random_bits((3000, 256), FLOAT32).tobytes()
    checked = CheckedRange(0, len(raw), "crc32", zlib.crc32(raw), "t")
    tensor, storage = stored_tensor(tmp_path / "t", raw, 0, (3000, 256), FLOAT32, checked=checked)
    for start in (2000, 0, 1000):
        if gathered:
            tensor.take_into(np.arange(start, start + 1000), np.empty((1000, 256), FLOAT32), 500)
        else:
            tensor.read(slice(start, start + 1000))
    tensor.confirm()
    assert storage.bytes_read == len(raw)


def test_scattered_rows_read_little_else(tmp_path):
    table = random_bits((20_000, 64), FLOAT32)
    tensor, storage = stored_tensor(tmp_path / "t", table.tobytes(), 0, table.shape, FLOAT32)
    ids, out = np.arange(0, 20_000, 1000), np.empty((20, 64), FLOAT32)
    tensor.take_into(ids, out, 1000)
    assert_same_bits(out, table[ids])
    assert storage.bytes_read == out.nbytes


def test_a_transposed_read_holds_about_one_window(tmp_path):
    table = random_bits((3000, 1000), FLOAT32)
    tensor, _ = stored_tensor(
        tmp_path / "t", table.tobytes(), 0, (1000, 3000), FLOAT32, strides=(4, 4000)
    )
    out = np.empty(tensor.shape, FLOAT32)
    tracemalloc.start()
    tensor.read_into(whole(tensor.shape), out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same_bits(out, table.T)
    assert peak < 1.1 * WINDOW_BYTES


def test_an_axis_of_one_may_have_any_stride(tmp_path):
    tensor, _ = stored_tensor(tmp_path / "t", bytes(16), 0, (1, 2), FLOAT32, strides=(1 << 70, 8))
    assert tensor.read().tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [
        (1, (4,), None),
        (0, (2,), (16,)),
        (-4, (1,), None),
        (0, (2,), (-4,)),
        (0, (1 << 62, 0), None),
    ],
)
def test_a_tensor_outside_its_file_is_refused(tmp_path, offset, shape, strides):
    with pytest.raises(CorruptCheckpointError):
        stored_tensor(tmp_path / "t", bytes(16), offset, shape, FLOAT32, strides=strides)


def cut_up(data, box):
    axes = [axis for axis, part in enumerate(box) if part.stop - part.start > 1]
    if not axes or not data.draw(st.booleans()):
        return [box]
    axis = data.draw(st.sampled_from(axes))
    cut = data.draw(st.integers(box[axis].start + 1, box[axis].stop - 1))
    halves = slice(box[axis].start, cut), slice(cut, box[axis].stop)
    return [part for half in halves for part in cut_up(data, (*box[:axis], half, *box[axis + 1 :]))]


@given(data=st.data(), shape=shapes)
def test_tiles_in_any_order_read_as_the_whole(data, shape):
    expected = random_bits(shape, FLOAT32)
    places = data.draw(st.permutations(cut_up(data, whole(shape))))
    tiles = [(place, ArrayTensor(expected[(*place, ...)])) for place in places]
    check_partial_reads(data, TiledTensor("t", shape, FLOAT32, tiles), expected)


@pytest.mark.parametrize(
    "bounds", [[(0, 2)], [(0, 2), (1, 3)], [(0, 2), (0, 2)], [(0, 2), (3, 5)], [(0, 3), (2, 4)]]
)
def test_tiles_that_overlap_or_leave_a_gap_are_refused(bounds):
    tiles = [((slice(a, b),), ArrayTensor(np.zeros(b - a, FLOAT32))) for a, b in bounds]
    with pytest.raises(CorruptCheckpointError, match="exactly once"):
        TiledTensor("t", (4,), FLOAT32, tiles)
