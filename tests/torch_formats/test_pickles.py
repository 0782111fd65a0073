import argparse
import collections
import datetime
import decimal
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzz import fuzz_file
from warmstart._checkpoints.pickles import reader
from warmstart._checkpoints.pickles.arrays import find_arrays
from warmstart._checkpoints.pickles.nodes import call, mapping
from warmstart._checkpoints.pickles.reader import read_pickle
from warmstart._checkpoints.pickles.writer import write_pickle
from warmstart._errors import CorruptCheckpointError, LimitError

keys = st.integers() | st.text() | st.binary() | st.none() | st.booleans()
values = st.recursive(
    keys | st.floats(allow_nan=False) | st.sets(keys) | st.frozensets(keys),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=15,
)
OBJECTS = {
    "args": argparse.Namespace(lr=0.1, tags={"a"}),
    "best": np.float64(0.25),
    "counts": collections.Counter("aab"),
    "queue": collections.deque([1, 2], maxlen=3),
    "when": datetime.datetime(2026, 1, 2),
    "price": decimal.Decimal("1.10"),
    "raw": bytearray(b"\xff\x00"),
    "huge": -(1 << 3000),
    "half a pair": "\ud800",
}


def round_trip(value, protocol):
    return pickle.loads(write_pickle(*read_pickle(pickle.dumps(value, protocol), "test")))


@given(values, st.integers(2, 5))
def test_plain_values_survive(value, protocol):
    assert round_trip(value, protocol) == value


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_objects_survive(protocol):
    assert round_trip(OBJECTS, protocol) == OBJECTS


@pytest.mark.parametrize("protocol", [2, 4])
def test_shared_and_circular_references_survive(protocol):
    parent, items = argparse.Namespace(), []
    parent.child = argparse.Namespace(parent=parent)
    ring = (items, 1, 2, 3)
    items.append(ring)
    ring, parent, again = round_trip([ring, parent, parent], protocol)
    assert ring[0][0] is ring
    assert parent.child.parent is parent is again


def test_depth_costs_no_stack():
    nested = b"\x80\x02N" + b"\x85" * 100_000 + b"."
    assert len(write_pickle(*read_pickle(nested, "test"))) > 100_000


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02Nr\xff\xff\xff\x7f.",  # A memo index that asks for 16 GiB.
        b"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\x7f.",
        b"\x80\x02" + b"(" * 100_000,
        b"\x80\x02NN.",
        b"\x80\x02K\x01K\x02b.",
        b"",
    ],
)
def test_crafted_pickles_are_refused(data):
    with pytest.raises(CorruptCheckpointError):
        read_pickle(data, "test")


def test_too_many_objects_are_refused(monkeypatch):
    monkeypatch.setattr(reader, "MAX_OBJECTS", 100)
    with pytest.raises(LimitError, match="over 100 pickled"):
        read_pickle(pickle.dumps([[] for _ in range(101)]), "test")


@pytest.mark.parametrize("protocol", [2, 5])
def test_fuzz_pickles(tmp_path, protocol):
    path = tmp_path / "values.pkl"
    path.write_bytes(pickle.dumps({**OBJECTS, "huge": 1}, protocol))
    fuzz_file(path, lambda: write_pickle(*read_pickle(path.read_bytes(), "test")))


def test_the_search_for_numpy_arrays_holds_little_and_skips_impossible_shapes():
    def array(shape):
        return call("numpy._core.numeric", "_frombuffer", b"", None, shape, "C")

    long_key = "\N{GRINNING FACE}" * 150
    wide = mapping((long_key, []) for _ in range(50_000))
    root = mapping([("a", wide), ("b", array((1,) * 65)), ("c", [array((7, 2))])])
    tracemalloc.start()
    try:
        assert find_arrays(root) == [("c", (7, 2))]
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
