"""Hash buckets that grow, and tables of nothing else."""

import numpy as np
import pytest

import warmstart
from tests.support.jobs import table_job, verify
from tests.vocab.results import old_ids_of


@pytest.mark.parametrize(
    ("old", "new", "mode", "expected"),
    [
        ({"tokens": ["a"]}, {"tokens": ["x", "a"]}, "replace", [-1, 0, 1, 2, 1, 2, 1, 2]),
        ({"tokens": ["a"]}, {"tokens": ["x"]}, "append", [0, -1, 1, 2, 1, 2, 1, 2]),
        ({"tokens": list("ab")}, {"tokens": ["b"]}, "stable", [-2, 1, 2, 3, 2, 3, 2, 3]),
        ({"tokens": ["a"], "padding": 7}, {"tokens": ["a"]}, "replace", [0, *[1, 2] * 3, 7, 8, 9]),
        (
            {"tokens": ["a"], "oov_position": "before"},
            {"tokens": ["a"]},
            "replace",
            [0, 1] * 3 + [2],
        ),
        ({}, {}, "replace", [0, 1] * 3),
        ({}, {}, "append", [0, 1] * 3),
        ({}, {}, "stable", [0, 1] * 3),
        ({"before": [""], "tokens": []}, {}, "replace", [0, *[1, 2] * 3]),
        ({}, {"tokens": ["a"]}, "replace", [-1, *[0, 1] * 3]),
        ({}, {"tokens": ["a"]}, "stable", [-1, *[0, 1] * 3]),
    ],
)
def test_bucket_j_takes_old_bucket_j_mod_n(aligned, old, new, mode, expected):
    result = aligned(old | {"oov_buckets": 2}, new | {"oov_buckets": 6}, mode=mode)
    assert (old_ids_of(result), result.warnings) == (expected, [])
    copies = sorted((old, new) for new, old in enumerate(expected) if old >= 0)
    assert list(zip(*result.row_map.pairs(0, 99), strict=True)) == copies
    assert result.row_map.num_copied == len(copies)


@pytest.mark.parametrize("limit", [None, 16])
@pytest.mark.parametrize("axis", ["rows", "cols"])
def test_every_hash_finds_its_trained_row(tmp_path, limit, axis):
    table = np.random.default_rng(0).random((60, 3), np.float32)
    turned = np.transpose if axis == "cols" else np.asarray
    job = table_job(tmp_path, turned(table).copy(), range(50), range(49, -1, -1), rule={axis: "v"})
    sides = job["vocabularies"]["v"]
    for side, count in (("old", 10), ("new", 70)):
        sides[side] = {"path": sides[side], "oov_buckets": count, "skip": 0}
    warmstart.run(job | {"max_rows_in_memory": limit})
    output, hashes = turned(np.load(job["output"])), np.arange(1000)
    assert np.array_equal(output[50 + hashes % 70], table[50 + hashes % 10])
    assert np.array_equal(output[:50], table[49::-1])
    assert not limit or verify(job["output"]).compared_with_source


def test_a_table_of_buckets_alone():
    table, old = np.float32([1, 3]), {"oov_buckets": 2}
    assert warmstart.remap(table, old, {"oov_buckets": 4}).tolist() == [1, 3, 1, 3]
    assert warmstart.remap(table, old, ["first"]).tolist() == [2, 1, 3]
    with pytest.raises(warmstart.VocabularyError, match="`oov_buckets: 4`"):
        warmstart.remap(table, old, {"oov_buckets": 3})


@pytest.mark.parametrize("new", [{"oov_buckets": 2}, {"tokens": [], "oov_buckets": 2}])
def test_forgotten_tokens_do_not_make_a_table_of_buckets(new):
    with pytest.raises(warmstart.WarmstartError, match="`path` or `tokens`|has no tokens"):
        warmstart.align({"tokens": ["a"], "oov_buckets": 1}, new)
