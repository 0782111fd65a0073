"""Tokens as Python programs hold them, and an alignment in their place."""

import numpy as np
import pytest

import warmstart
from tests.support.jobs import assert_same_bits, verify

TABLE = np.array([[1.0, 1.0], [2.0, 2.0], [6.0, 6.0]])
OLD, NEW = [17, 4, 90], [90, 5, 17]
EXPECTED = np.array([[6.0, 6.0], [3.0, 3.0], [1.0, 1.0]])


@pytest.mark.parametrize(
    "given",
    [
        lambda tokens: {token: row for row, token in reversed([*enumerate(tokens)])},
        lambda tokens: {"tokens": {str(token): np.int64(row) for row, token in enumerate(tokens)}},
        lambda tokens: {row: str(token) for row, token in reversed([*enumerate(tokens)])},
        lambda tokens: [float(token) for token in tokens],
        lambda tokens: np.array(tokens, np.float32),
    ],
)
def test_every_form_gives_the_same_rows(given):
    assert_same_bits(warmstart.remap(TABLE, given(OLD), NEW), EXPECTED)
    assert_same_bits(warmstart.remap(TABLE, OLD, given(NEW)), EXPECTED)


def test_words_that_are_also_keys_are_tokens():
    old = {"path": 2, "tokens": 0, "skip": 1}
    assert warmstart.align(old, ["path", "tokens"]).old_ids.tolist() == [2, 0]


def test_a_job_file_may_give_ids_with_gaps(tmp_path):
    np.save(tmp_path / "old.npy", TABLE)
    (tmp_path / "job.yaml").write_text(
        "{source: old.npy, output: new.npy, tensors: [{name: array, rows: v}], vocabularies: "
        "{v: {old: {tokens: {no: 2, 010: 1}}, new: {tokens: {010: 3, no: 1}}}}}"
    )
    warmstart.run(tmp_path / "job.yaml")
    assert np.load(tmp_path / "new.npy")[:, 0].tolist() == [1, 6, 0, 2]
    assert warmstart.run(tmp_path / "job.yaml").reused
    assert verify(tmp_path / "new.npy").compared_with_source


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([1.0, float("nan")], "dropna"),
        ([1.5], "text or an integer"),
        ([2.0**53], "lost its last digits"),
        (np.array([2**24 + 1], np.float32), "lost its last digits"),
        (np.ones((2, 2)), "2 axes"),
        ({"a": 0, "b": 0}, "the id 0 twice"),
        ({"a": -1}, "a row from 0"),
        ({"a": 0.5}, "a row from 0"),
        ({7: 0, "7": 1}, "two ids"),
        ({"pth": "old.txt"}, "Did you mean 'path'"),
    ],
)
def test_what_is_refused(tokens, message):
    with pytest.raises(warmstart.WarmstartError, match=message):
        warmstart.align(OLD, tokens)


@pytest.mark.heavy
def test_pandas_columns():
    import pandas as pd

    with_gap = pd.Series([90, None, 5, 90, 17]).dropna().drop_duplicates()
    shuffled = pd.Series(NEW, index=[2, 0, 1])
    typed = (pd.Series(NEW, dtype=dtype) for dtype in ("Int64", "string", "category"))
    for new in (with_gap, shuffled, pd.Index(NEW), *typed):
        assert_same_bits(warmstart.remap(TABLE, pd.Series(OLD), new), EXPECTED)
    for new, message in [
        (pd.Series([90, None], dtype="Int64"), "dropna"),
        (pd.Series([2**24 + 1], dtype="float32"), "lost its last digits"),
        (pd.DataFrame({"sku": NEW}), "not DataFrame"),
        (pd.Series(NEW, index=[1, 2, 3]), "counts from 1"),
        (pd.Series([0, 1, 2], index=NEW), "to_dict"),
        (pd.Series(["a", "b", "a"]).value_counts(), "to_dict"),
    ]:
        with pytest.raises(warmstart.JobError, match=message):
            warmstart.align(OLD, new)


def test_an_alignment_stands_for_both_sides():
    alignment = warmstart.align(OLD, NEW)
    assert_same_bits(warmstart.remap(TABLE, alignment), EXPECTED)
    assert_same_bits(warmstart.remap(TABLE.T[None], alignment, axis=2), EXPECTED.T[None].copy())
    init = {"kind": "weighted", "weights": {5: {4: 1}}}
    assert warmstart.remap(TABLE, alignment, init=init)[1].tolist() == [2, 2]
    appended = warmstart.remap(TABLE, warmstart.align(OLD, NEW, "append"), init="zeros")
    assert appended[:, 0].tolist() == [1, 2, 6, 0]
    with pytest.raises(warmstart.VocabSizeError, match="has 2 rows"):
        warmstart.remap(TABLE[:2], alignment)
    for arguments in ([alignment, NEW], [OLD]):
        with pytest.raises(warmstart.ArgumentError, match="alignment alone"):
            warmstart.remap(TABLE, *arguments)
