"""A scratch file on a stage, against a bytearray."""

import pickle

from hypothesis import given
from hypothesis import strategies as st

from warmstart._storage.staged import StagedFile


class Spills(dict):
    def put_spill(self, name, data):
        assert name not in self
        self[name] = bytes(data)

    def read_spill(self, name, offset, out):
        out[:] = self[name][offset : offset + len(out)]


steps = st.tuples(st.sampled_from(["append", "write", "task"]), st.integers(0, 60), st.binary())


@given(st.lists(steps, max_size=12), st.integers(0, 60), st.integers(0, 60))
def test_it_holds_what_was_written_last(steps, start, stop):
    file, expected = StagedFile(Spills(), 8), bytearray()
    for step, offset, data in steps:
        offset = len(expected) if step == "append" else min(offset, len(expected))
        expected[offset : offset + len(data)] = data
        if step == "append":
            assert file.append(data) == offset
        elif step == "write":
            file.write(offset, data)
        else:
            (blank := file.blank()).write(offset, data)
            file.take_over(blank)
    out = memoryview(bytearray(len(expected[start:stop])))
    file.read_into(start, out)
    assert out == expected[start:stop]
    assert pickle.loads(pickle.dumps(file)).size == len(expected)
