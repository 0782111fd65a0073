import argparse
import collections
import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzz import fuzz_file
from warmstart import CorruptCheckpointError, LimitError
from warmstart._checkpoints.entries.model import spread
from warmstart._checkpoints.pickles import reader
from warmstart._checkpoints.pickles.contents import all_contents
from warmstart._checkpoints.pickles.cost import memory_for
from warmstart._checkpoints.pickles.reader import read_pickle
from warmstart._checkpoints.pickles.writer import write_pickle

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


def read(data):
    return read_pickle(lambda start, stop: data[start:stop], len(data), "test")


def rewritten(data):
    found = read(data)
    return write_pickle(found.root, found.protocol)


def round_trip(value, protocol):
    return pickle.loads(rewritten(pickle.dumps(value, protocol)))


@given(values, st.integers(2, 5))
def test_plain_values_survive(value, protocol):
    assert round_trip(value, protocol) == value


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_objects_survive(protocol):
    assert round_trip(OBJECTS, protocol) == OBJECTS


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_large_values_survive_in_no_more_memory_than_is_set_aside(protocol):
    ids = [f"üser {i}" for i in range(25_000)]
    numbers = [*np.arange(3000) * 127, *np.arange(300).astype(np.int8), *np.array(ids[:50])]
    value = {
        "both ways": [{token: row for row, token in enumerate(ids)}, ids],
        "numpy keys": [{key: row for row, key in enumerate(numbers)}, numbers],
        "repeats": ["one of a few long words", "another", 1 << 80, True] * 3000,
        "long": ["é" * 50_000, b"\xff" * 50_000, bytearray(50_000)] * 2,
    }
    data = pickle.dumps(value, protocol)
    written = rewritten(data)
    again = pickle.loads(written)
    assert again == value
    assert list(map(type, again["numpy keys"][1])) == list(map(type, numbers))
    assert len(written) <= read(data).writing_memory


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
    assert len(rewritten(nested)) > 100_000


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
        read(data)


def test_too_many_objects_are_refused(monkeypatch):
    monkeypatch.setattr(reader, "MAX_OBJECTS", 100)
    with pytest.raises(LimitError, match="over 100 pickled"):
        read(pickle.dumps([[] for _ in range(101)]))


@pytest.mark.parametrize("protocol", [2, 5])
def test_fuzz_pickles(tmp_path, protocol):
    path = tmp_path / "values.pkl"
    arrays = [np.arange(3), np.array(["a", "b"]), pd.Index(["a", "b"]), pd.RangeIndex(3)]
    path.write_bytes(pickle.dumps({**OBJECTS, "huge": 1, "arrays": arrays}, protocol))

    def use():
        data = path.read_bytes()
        memory_for(lambda start, stop: data[start:stop], len(data))
        for content in all_contents(read(data).root):
            content.pick(spread(content.length, 5))
        return rewritten(data)

    fuzz_file(path, use)
