"""`save_vocab` reads back as tomorrow's `old`, or refuses."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.vocab.results import content, old_ids_of
from warmstart._core.errors import OutputFormatError, VocabularyError

SUFFIXES = [".txt", ".txt.gz", ".csv", ".tsv", ".json", ".parquet", ".npy", ".tiktoken", ".csv.gz"]
HOLD_ANYTHING = (".csv", ".tsv", ".parquet", ".tiktoken", ".csv.gz")
AWKWARD = [
    b"a",
    b"7",
    b"0",
    b"-",
    b"token",
    b"\xef\xbb\xbf",
    *(bytes([c]) for c in b'\n\r\t\0\xff ,;"'),
]
tokens = st.lists(st.sampled_from(AWKWARD), max_size=3).map(b"".join)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(names=st.lists(tokens, min_size=1, max_size=6, unique=True))
@settings(max_examples=60)
def test_what_is_saved_reads_back_to_the_same_rows(aligned, tmp_path_factory, suffix, names):
    today = aligned({"tokens": names, "before": ["<pad>"]}, names)
    path = tmp_path_factory.getbasetemp() / f"saved{suffix}"
    try:
        path.write_bytes(content(today.vocab_file(str(path))))
    except OutputFormatError:
        assert suffix not in HOLD_ANYTHING
        return
    old = {"path": path, "before": ["<pad>"]}
    if b"\xff" in b"".join(names) and suffix not in (".parquet", ".tiktoken"):
        with pytest.raises(VocabularyError, match="`encoding: bytes`"):
            aligned(old, names)
        old["encoding"] = "bytes"
    assert old_ids_of(aligned(old, names)) == list(range(len(names) + 1))
    tomorrow = aligned(old, names, rows=len(names) + 1)
    assert old_ids_of(tomorrow) == list(range(len(names) + 1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_gaps_are_saved_as_ids_or_refused(aligned, rows_of, saved, suffix):
    source = saved("ids.json", '{"b": 4, "a": 2}')
    result = aligned(source, source)
    if suffix.startswith((".txt", ".npy")):
        with pytest.raises(OutputFormatError, match="states no ids.*json"):
            result.vocab_file(f"out{suffix}")
    else:
        path = saved(f"out{suffix}", content(result.vocab_file(f"out{suffix}")))
        assert rows_of(path) == [None, None, "a", None, "b"]
        if suffix.startswith((".csv", ".tsv", ".parquet")):
            assert rows_of(path, column="token") == rows_of(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("mode", ["replace", "append"])
@pytest.mark.parametrize(
    "names",
    [
        ["iPhone 12", "Pixel 8", "Nokia 3310"],
        ["id", "token", "the", "total"],
        ["item_id", "17", "4", "9"],
        ["2", "0", "1"],
        ["a", "a ", "007", "7"],
    ],
)
def test_what_is_saved_raises_no_doubt_tomorrow(aligned, saved, suffix, mode, names):
    path = saved(f"v{suffix}", content(aligned(names, names).vocab_file(f"v{suffix}")))
    tomorrow = aligned(path, [*names, "x"], mode=mode, rows=len(names))
    assert old_ids_of(tomorrow) == [*range(len(names)), -1]


def test_integers_with_ids_are_saved_so_that_no_key_is_needed(aligned, rows_of, saved):
    source = {"path": saved("ids.json", '{"0": 1, "1": 2}'), "id_column": "values"}
    path = saved("out.json", content(aligned(source, source).vocab_file("out.json")))
    assert rows_of(path) == [None, "0", "1"]


@pytest.mark.parametrize(
    ("token", "name", "cause"),
    [
        ("a\nb", "v.txt", r"'a\\nb', which holds a line break.*\.json"),
        ("a\r", "v.txt", "line break"),
        ("", "v.txt", "is empty"),
        (b"\xff", "v.json", "not UTF-8"),
        ("a\0", "v.npy", "ends in NUL"),
        ("a", "v.model", "sentencepiece file"),
    ],
)
def test_a_format_that_cannot_hold_a_token_is_refused(aligned, token, name, cause):
    with pytest.raises(OutputFormatError, match=cause):
        aligned(["x"], ["x", token]).vocab_file(name)


def test_other_libraries_read_what_is_saved(aligned):
    names = ["7", 'a,"b"', "é"]
    result = aligned({"tokens": names, "before": ["<pad>"], "oov_buckets": 1}, names)

    def saved_as(suffix):
        return io.BytesIO(content(result.vocab_file(f"v{suffix}")))

    assert saved_as(".txt").read().decode() == '7\na,"b"\né\n'
    assert json.load(saved_as(".json")) == np.load(saved_as(".npy")).tolist() == names
    assert list(pd.read_csv(saved_as(".csv")).token) == names
    assert list(pd.read_parquet(saved_as(".parquet")).token) == names


@pytest.mark.parametrize("suffix", [".csv", ".tsv.gz", ".parquet"])
def test_the_saved_column_keeps_its_name(aligned, rows_of, saved, suffix):
    new = {"path": saved("new.csv", "n,item_id\n1,b\n2,a\n"), "column": "item_id"}
    path = saved(f"out{suffix}", content(aligned(["a"], new).vocab_file(f"out{suffix}")))
    assert rows_of(path) == rows_of(path, column="item_id") == ["b", "a"]


def test_integers_are_saved_as_integers(aligned):
    data = content(aligned([5], [5, -(2**63)]).vocab_file("v.npy"))
    assert np.load(io.BytesIO(data)).tolist() == [5, -(2**63)]


def test_three_days_of_append_keep_the_first_row(aligned, saved):
    old = ["a", "b"]
    for day, new in enumerate([["b", "c"], ["a", "c"]]):
        result = aligned(old, new, mode="append")
        assert result.reordered
        old = saved(f"day{day}.txt", content(result.vocab_file("day.txt")))
    assert (old.read_text(), old_ids_of(result)) == ("a\nb\nc\n", [0, 1, 2])


def test_the_saved_map_has_minus_one_for_every_row_without_an_old_one(aligned):
    result = aligned(list("ab"), {"tokens": list("bx"), "num_rows": 3})
    old_ids = np.load(io.BytesIO(content(result.map_file("map.npy"))))
    assert (old_ids.tolist(), old_ids.dtype) == ([1, -1, -1], np.int64)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_saved_bytes_do_not_depend_on_threads_budget_or_the_type_of_ids(
    aligned, tmp_path, suffix
):
    ids, path = np.random.default_rng(0).permutation(60_000) * 7919, tmp_path / "ids.npy"
    files = set()
    for values, memory, threads in [
        (ids, 1 << 28, 1),
        (ids, 1 << 27, 3),
        (ids.astype(str), 1 << 28, 2),
    ]:
        np.save(path, values)
        result = aligned(path, path, memory=memory, threads=threads)
        files.add(content(result.vocab_file(f"saved{suffix}")))
    assert len(files) == 1
