"""The disk brings what a job will read, and nothing else."""

from unittest import mock

import numpy as np
import pytest

import warmstart
from tests.support.jobs import write_safetensors
from tests.support.service import until
from warmstart._core.sizes import MIB
from warmstart._core.storage import FileInfo
from warmstart._storage import router
from warmstart._storage.local import read_ahead

ROWS = 2048


@pytest.fixture
def asked():
    """The sizes of the spans of each request to read ahead."""
    with mock.patch.object(router, "ReadAhead", wraps=read_ahead.ReadAhead) as made:
        yield lambda: [[size // MIB for *_, size in call.args[0]] for call in made.call_args_list]


def job_of(folder, kept, **keys):
    widths = {"emb": 256, "dense": 128, "unwanted": 384}
    tensors = {name: np.ones((ROWS + (name != "emb"), n), "f4") for name, n in widths.items()}
    (folder / "old.txt").write_text("".join(f"t{row}\n" for row in range(ROWS)))
    (folder / "new.txt").write_text("".join(f"t{row}\n" for row in reversed(range(kept))))
    return {
        "source": write_safetensors(folder / "old.safetensors", tensors),
        "output": folder / "new.safetensors",
        "vocabularies": {"v": {"old": folder / "old.txt", "new": folder / "new.txt"}},
        "tensors": [{"name": "emb", "rows": "v"}],
        "exclude": ["unwanted"],
        **keys,
    }


def test_only_a_job_that_writes_reads_ahead_and_only_what_it_keeps(tmp_path, asked):
    job = job_of(tmp_path, ROWS - 5)
    warmstart.run({**job, "dry_run": True})
    assert asked() == []
    warmstart.run(job)
    assert warmstart.run(job).reused
    assert [sorted(sizes) for sizes in asked()] == [[1, 2], [1, 2]]


def test_a_table_of_which_few_rows_stay_is_left_alone(tmp_path, asked):
    warmstart.run(job_of(tmp_path, 20))
    assert asked() == [[1]]


def test_it_stays_a_bounded_way_ahead_of_the_reads(monkeypatch):
    loaded = []
    monkeypatch.setattr(read_ahead, "_STEP_BYTES", 10)
    monkeypatch.setattr(read_ahead, "_lead_bytes", lambda: 40)
    monkeypatch.setattr(read_ahead, "_load", lambda *span: loaded.append(span))
    first, second = FileInfo("b", 1000, ""), FileInfo("a", 1000, "")
    ahead = read_ahead.ReadAhead([(first, 100, 25), (second, 0, 500)])
    until(lambda: len(loaded) == 4)
    assert loaded == [("b", 100, 10), ("b", 110, 10), ("b", 120, 5), ("a", 0, 10)]
    ahead.note(first, 900)
    ahead.note(second, 480)
    until(lambda: len(loaded) == 6)
    assert loaded[4:] == [("a", 480, 10), ("a", 490, 10)]
    ahead.close()
