"""`mode: stable` and `keep_absent`."""

import json

import numpy as np
import pandas as pd
import pytest

import warmstart
from tests.support.jobs import table_job
from tests.vocab.results import content, counts, old_ids_of
from warmstart._core.errors import JobError, OutputFormatError, VocabSizeError, VocabularyError

STABLE = {"mode": "stable", "max_dropped": 1}


def names(result):
    return "".join(token or "." for token in result.tokens()).ljust(result.report.num_rows, ".")


def test_new_tokens_take_the_freed_rows_lowest_first(aligned):
    result = aligned(list("abcd"), list("zdybx"), **STABLE)
    assert (names(result), old_ids_of(result)) == ("zbydx", [-1, 1, -1, 3, -1])
    assert (counts(result), result.report.dropped_sample) == ((2, 3, 2), ["a", "c"])


@pytest.mark.parametrize("name", ["v.csv", "v.tsv.gz", "v.parquet"])
@pytest.mark.parametrize("reserved", [{}, {"before": ["P"], "after": ["E"], "oov_buckets": 1}])
def test_the_saved_file_keeps_free_rows_at_both_ends(aligned, saved, name, reserved):
    shape = "P{}E." if reserved else "{}"
    first = aligned({"tokens": list("abcde"), **reserved}, list("db"), **STABLE)
    assert names(first) == shape.format(".b.d.")
    old = {"path": saved(name, content(first.vocab_file(name))), **reserved}
    second = aligned(old, list("xdy"), rows=first.report.num_rows, **STABLE)
    assert (names(second), second.warnings) == (shape.format("xy.d."), [])
    assert names(aligned(old, old)) == names(first)
    assert names(aligned(old, list("x"), mode="append")) == shape.format(".b.d.x")


def test_an_absent_token_keeps_its_row_through_so_many_jobs(aligned, saved):
    old, seen = list("abc"), []
    for new in ("a", "ab", "ax", "ax", "axc"):
        result = aligned(old, list(new), keep_absent=2, **STABLE)
        old = saved("v.csv", content(result.vocab_file("v.csv")))
        seen.append((names(result), pd.read_csv(old)["absent"].fillna(-1).tolist()))
    assert seen == [
        ("abc", [0, 1, 1]),
        ("abc", [0, 0, 2]),
        ("abx", [0, 1, 0]),
        ("abx", [0, 2, 0]),
        ("acx", [0, 0, 0]),
    ]
    assert old_ids_of(result) == [0, -1, 2]


def test_a_table_that_pandas_saved_again_is_read_or_refused(aligned, saved):
    shuffled = saved("v.csv", "note,id,token,absent\n,2,c,1.0\n,1,,\n,0,a,0.0\n")
    assert names(aligned(shuffled, list("ax"), keep_absent=2, **STABLE)) == "axc"
    all_quoted = saved("v.csv", '"token","id","absent"\n"","0",""\n"a","1","0"\n"","2",""\n')
    assert names(aligned(all_quoted, list("ax"), keep_absent=2, **STABLE)) == "xa."
    with pytest.raises(VocabularyError, match="blank token"):  # pandas has read the token NA.
        aligned(saved("v.csv", "token,id,absent\na,0,0\n,1,0\n"), ["a"], **STABLE)
    with pytest.raises(VocabularyError, match="'-1' in the column `absent`"):
        aligned(saved("v.csv", "token,id,absent\na,0,-1\n"), ["a"], **STABLE)


def test_rows_ahead_of_the_first_id_are_not_free(aligned, saved):
    old = saved("v.json", '{"a": 1, "b": 2, "c": 4}')
    for _ in range(2):
        result = aligned(old, list("cxy"), **STABLE)
        assert (names(result), old_ids_of(result)[0]) == (".xy.c", 0)
        old = saved("v.csv", content(result.vocab_file("v.csv")))


def test_a_saved_mapping_leaves_free_rows_out(aligned, saved):
    first = aligned(
        {"tokens": list("abcde"), "oov_buckets": 1}, list("db"), save_vocab="v.json", **STABLE
    )
    old = {"path": saved("v.json", content(first.vocab_file("v.json"))), "oov_buckets": 1}
    assert json.loads(old["path"].read_text()) == {"b": 1, "d": 3}
    assert old_ids_of(first) == [-2, 1, -2, 3, 5, -2]
    second = aligned(old | {"before": []}, list("bdxy"), rows=6, **STABLE)
    assert (names(second), old_ids_of(second)[4]) == ("xbyd..", 4)
    unstated = aligned(old, list("bdxy"), rows=6, **STABLE)
    assert names(unstated) == ".bxdy." and "`before: []`" in unstated.warnings[0]


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_capacity_holds_until_the_table_is_full(aligned, saved, side):
    def night(old, new, **keys):
        sides = {"old": old, "new": {"tokens": list(new)}}
        sides[side] = sides[side] | {"num_rows": 4}
        return aligned(*sides.values(), **STABLE, **keys)

    first = night({"tokens": list("ab")}, "abc")
    old = {"path": saved("v.csv", content(first.vocab_file("v.csv")))}
    assert names(night(old, "axyz", rows=4)) == "axyz"
    account = r"needs 6 rows \(1 tokens that stay, 2 that `keep_absent` holds, 3 new tokens\)"
    with pytest.raises(VocabSizeError, match=f"{account}, and `num_rows` is 4"):
        night(old, "axyz", rows=4, keep_absent=1)


@pytest.mark.parametrize("name", ["v.csv", "v.parquet"])
def test_the_saved_file_lists_the_padding_as_free_rows(aligned, saved, name):
    first = aligned({"tokens": list("ab"), "padding": 4}, list("abc"), **STABLE)
    old = saved(name, content(first.vocab_file(name)))
    assert names(aligned(old, list("abcx"), rows=6, **STABLE)) == "abcx.."
    with_end = {"tokens": list("abcx"), "after": ["E"], "num_rows": 6}
    result = aligned(old, with_end, rows=6, **STABLE)
    assert (names(result), old_ids_of(result)[:5]) == ("abcxE.", [0, 1, 2, -1, -1])


def test_forgotten_buckets_are_not_taken_for_a_capacity_s_free_rows(aligned, saved):
    new = {"tokens": list("abx"), "num_rows": 7}
    first = aligned({"tokens": list("ab"), "oov_buckets": 1}, new, **STABLE)
    old = {"path": saved("v.csv", content(first.vocab_file("v.csv")))}
    with pytest.raises(VocabSizeError, match="oov_buckets"):
        aligned(old, new, rows=7, **STABLE)
    assert old_ids_of(aligned(old | {"oov_buckets": 1}, new, rows=7, **STABLE))[3] == 3


def test_the_table_never_shrinks(aligned):
    assert (
        names(aligned(list("abcde"), {"tokens": ["a"], "pad_to_multiple": 2}, **STABLE)) == "a....."
    )
    with pytest.raises(VocabSizeError, match="never shrinks"):
        aligned(list("abcde"), {"tokens": ["a"], "num_rows": 2}, **STABLE)


def test_a_row_that_a_duplicate_left_unused_is_free(aligned):
    old = {"tokens": list("abab"), "duplicates": "last"}
    result = aligned(old, {"tokens": list("axx"), "duplicates": "first"}, keep_absent=1, **STABLE)
    assert (names(result), counts(result)) == ("x.ab", (2, 1, 0))


def test_what_it_cannot_keep_is_refused(tmp_path):
    job = table_job(tmp_path, np.float32([1, 2, 3]), "abc", "ac")
    for keys, error, message in [
        ({"mode": "stable"}, JobError, "mode stable.* `save_vocab`"),
        ({"keep_absent": 1}, JobError, "needs `mode: stable`"),
        (STABLE | {"save_vocab": "v.txt"}, OutputFormatError, "rows without a token"),
        (STABLE | {"save_vocab": "v.json", "keep_absent": 1}, OutputFormatError, "`absent`"),
        ({"mode": "stable", "max_dropped": 0.1}, warmstart.WarmstartError, "`keep_absent`"),
    ]:
        with pytest.raises(error, match=message):
            warmstart.run(job | {"vocabularies": {"v": job["vocabularies"]["v"] | keys}})


def test_the_table_is_planned_as_a_copy(tmp_path):
    table = np.arange(3000, dtype=np.float32)
    new = [f"t{n}" if n % 3 else f"x{n}" for n in range(2990, 5, -1)]
    job = table_job(tmp_path, table, [f"t{n}" for n in range(3000)], new, max_rows_in_memory=100)
    job["vocabularies"]["v"] |= STABLE | {"save_vocab": str(tmp_path / "v.csv")}
    assert warmstart.run(job).tensors[0].strategy == "copy"
    tokens = pd.read_csv(tmp_path / "v.csv")["token"].fillna("")
    expected = [{"t": row, "x": 1499.5, "": 0}[x[:1]] for row, x in enumerate(tokens)]
    assert np.load(tmp_path / "out.npy").tolist() == expected


@pytest.mark.parametrize("name", ["v.csv", "v.tsv", "v.parquet"])
def test_odd_tokens_are_no_free_rows(aligned, saved, name):
    odd = ["", "%s", "a,b", '"', "x\ny", "NA", "\t"]
    first = aligned(["gone", *odd, "too"], odd, spelling="exact", **STABLE)
    old = saved(name, content(first.vocab_file(name)))
    second = aligned(old, [*odd, "p", "q"], rows=9, spelling="exact", **STABLE)
    assert second.tokens() == ["p", *odd, "q"]
