"""`aliases` and `reset`."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warmstart
from tests.support.jobs import COMMAND, table_job
from tests.vocab.results import counts, old_ids_of
from warmstart._core.errors import VocabularyError


@pytest.mark.parametrize(
    ("old", "new", "pairs", "expected", "num_idle"),
    [
        ("abc", "xbc", "ax", [0, 1, 2], 0),
        ("abc", "xc", "bx ax", [1, 2], 1),  # The first listed.
        ("abc", "bc", "ab", [1, 2], 1),  # Its own row.
        ("abc", "axc", "ax", [0, -1, 2], 1),  # The code is used again.
        ("ac", "zc", "yz xy ax", [0, 1], 0),
        ("ac", "yzc", "ax xy yz", [0, -1, 1], 1),  # A chain ends at a token of `new`.
        ("abc", "zc", "ab bz", [1, 2], 1),  # What was merged into b does not pass it.
        ("ac", "xc", "aa ax cc", [0, 1], 2),
        ("ac", "xc", "ax ax pq", [0, 1], 2),
        ("ab", "yx", "ax by", [1, 0], 0),  # They count as overlap.
    ],
)
def test_which_row_a_new_token_takes(aligned, saved, old, new, pairs, expected, num_idle):
    table = saved("a.csv", "old,new\n" + "".join(f"{a},{b}\n" for a, b in pairs.split()))
    result = aligned(list(old), list(new), aliases=table)
    assert old_ids_of(result) == expected
    assert result.report.num_aliased == sum(
        row >= 0 and old[row] != token for token, row in zip(new, expected, strict=True)
    )
    assert [int(x.split()[0]) for x in result.warnings] == [num_idle] * bool(num_idle)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1 << 30), memory=st.sampled_from([4096, 1 << 26]))
def test_any_forest_of_aliases_agrees_with_a_walk(aligned, seed, memory):
    rng = np.random.default_rng(seed)
    names = [f"n{n}" for n in rng.permutation(40)]
    pairs = {names[n]: names[min(39, n + rng.integers(1, 4))] for n in rng.permutation(39)[:33]}
    old, new = (["both", *map(str, rng.choice(names, 7, replace=False))] for _ in range(2))
    rows = {token: row for row, token in enumerate(old)}
    for token in (token for token in pairs if token in old and token not in new):
        heir = pairs[token]
        while heir in pairs and heir not in old and heir not in new:
            heir = pairs[heir]
        rows.setdefault(heir, old.index(token))
    result = aligned(old, new, aliases=pairs, memory=memory)
    assert old_ids_of(result) == [rows.get(token, -1) for token in new]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("old,new\nq,r\na,x\nx,y\ny,a\n", "a cycle, '.' -> '.' -> '.' -> '.' "),
        ("old,new\na,x\nq,r\na,y\n", r"'a' to both 'x' \(line 2\) and 'y' \(line 4\)"),
        ("old,new\na,x\nb,\n", "line 3 is empty. Give each pair both"),
        ("from,to\na,x\n", "no column 'old'.* the columns `old` and `new`"),
        ("old,new\né,x\n".encode("latin-1"), "not UTF-8 on line 2. Save the aliases"),
        ("old, new\na, x\n", r"'a' -> ' x' \(line 2\).* as in 'a' -> 'x'"),
        ("old,new\n7.0,x\n", "as in '7' -> 'x'"),
    ],
)
def test_a_faulty_table_is_refused(aligned, saved, table, message):
    with pytest.raises(VocabularyError, match=message):
        aligned(["a", "b", "7"], ["x", "b"], aliases=saved("a.csv", table))


def test_a_table_given_like_a_vocabulary_is_not_taken_for_a_pair():
    with pytest.raises(warmstart.JobError, match="`aliases: renames.csv`"):
        warmstart.align(["a", "b"], ["x", "b"], aliases={"path": "renames.csv"})
    assert warmstart.align(["path", "b"], ["b", "way"], aliases={"path": "way"}).num_aliased == 1


def test_an_alias_settles_a_respelling_and_renames_reserved_rows(aligned):
    old, new = {"tokens": ["007", "b"], "before": ["<pad>"]}, {"tokens": ["b", 7], "before": ["_"]}
    with pytest.raises(VocabularyError, match="pair them in `aliases`"):
        aligned(old, new)
    result = aligned(old, new, aliases={"007": 7, "<pad>": "_"}, max_dropped=0)
    assert (old_ids_of(result), counts(result)) == ([0, 2, 1], (3, 0, 0))
    assert result.report.dropped_sample == result.report.missing_sample == []


@pytest.mark.parametrize("mode", ["append", "stable"])
def test_a_renamed_token_keeps_its_id(mode):
    result = warmstart.align(list("abc"), list("ncxb"), mode, aliases={"a": "x"}, reset=["c"])
    assert (result.tokens, result.old_ids.tolist()) == (list("xbcn"), [0, 1, -1, -1])
    assert (result.num_aliased, result.num_reset, result.num_dropped) == (1, 1, 0)


def test_every_row_of_a_repeated_token_follows(aligned):
    new = {"tokens": list("xbxbc"), "duplicates": "first"}
    result = aligned(list("abc"), new, aliases={"a": "x"}, reset=list("bb"))
    assert old_ids_of(result) == [0, -1, 0, -1, 2]
    assert (result.report.num_aliased, result.report.num_reset) == (1, 1)


def test_reset_counts_only_what_had_a_row(aligned, saved):
    result = aligned(list("abc"), list("xbn"), aliases={"a": "x"}, reset=saved("r", "x\n\nn\nq\n"))
    assert (old_ids_of(result), result.report.num_reset) == ([-1, 1, -1], 1)
    assert result.warnings == [
        "1 of the tokens in `reset` of 'items' are not in the output, such as 'q'."
    ]
    with pytest.raises(VocabularyError, match="'b ' .* where the output has 'b'"):
        aligned(list("abc"), list("abc"), reset=["a", "b "])


def test_a_night_without_renames_or_resets(aligned, saved, tmp_path):
    pd.DataFrame({"old": [], "new": []}).to_parquet(tmp_path / "a.parquet")
    tables = [{}, saved("a.csv", "old,new\n"), tmp_path / "a.parquet"]
    for aliases, reset in zip(
        tables, [[], saved("r.txt", ""), saved("r.csv", "sku\n")], strict=True
    ):
        result = aligned(list("ab"), list("ba"), aliases=aliases, reset=reset)
        assert (old_ids_of(result), result.warnings) == ([1, 0], [])


def test_their_files_are_inputs(tmp_path):
    job = table_job(tmp_path, np.float32([1, 2, 6]), ["5", "6", "7"], ["7", "9", "6"])
    pd.DataFrame({"old": [5], "new": [9]}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "r.txt").write_text("7\n")
    job["vocabularies"]["v"] |= {"aliases": "a.parquet", "reset": "r.txt"}
    (tmp_path / "job.json").write_text(json.dumps(job))
    assert not warmstart.run(tmp_path / "job.json").reused
    assert np.load(tmp_path / "out.npy").tolist() == [3, 1, 2]
    assert warmstart.run(tmp_path / "job.json").reused
    (tmp_path / "r.txt").write_text("6\n9\n")
    with pytest.raises(warmstart.OutputExistsError):
        warmstart.run(tmp_path / "job.json")
    for key in ("aliases", "reset"):
        outside = {"old": ["a"], "new": ["a"], key: str(tmp_path / "a.parquet")}
        with pytest.raises(warmstart.OutsideRootsError):
            warmstart.run({"vocabularies": {"v": outside}}, roots=[tmp_path / "root"])


def test_the_command_takes_them_and_counts_them(tmp_path):
    table_job(tmp_path, np.float32([1, 2, 6]), "abc", "cx")
    flags = "--old-vocab old.txt --new-vocab new.txt --mode stable --keep-absent 1"
    flags += " --save-vocab v.csv --aliases {a:\tx} --reset {tokens:\t[c]}"
    command = [*COMMAND, "remap", "old.npy", "out.npy", *flags.split(" ")]
    words = " ".join(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert "kept 3 renamed 1 reset 1 added 0" in words
    assert np.load(tmp_path / "out.npy").tolist() == [1, 2, 3]


@pytest.mark.parametrize("mode", ["replace", "append", "stable"])
def test_ids_follow_a_rename_a_merger_and_a_reset(tmp_path, mode):
    job = table_job(tmp_path, np.arange(5), "abcde", "nexd", rule={"ids_of": "v", "rows": False})
    keys = {"aliases": {"a": "x", "b": "x", "c": "d"}, "reset": ["e"], "mode": mode}
    job["vocabularies"]["v"] |= keys | {"save_vocab": str(tmp_path / "v.csv")}
    warmstart.run(job)
    tokens = pd.read_csv(tmp_path / "v.csv")["token"]
    assert tokens[np.load(job["output"])].tolist() == list("xxdde")


def test_values_for_reset_and_new_tokens_need_their_vocabulary_where_ids_stay(tmp_path):
    np.save(tmp_path / "values.npy", np.float32([7, 8]))
    init = {"kind": "values", "path": str(tmp_path / "values.npy")}
    job = table_job(
        tmp_path, np.float32([1, 2, 3]), "abc", "xabc", rule={"rows": "v", "init": init}
    )
    job["vocabularies"]["v"]["reset"] = ["a"]
    assert warmstart.load(job)["array"].tolist() == [7, 8, 2, 3]
    job["vocabularies"]["v"]["mode"] = "stable"
    with pytest.raises(warmstart.InitError, match="Give that fill its `vocabulary`"):
        warmstart.load(job)
    init["vocabulary"] = ["x", "a"]
    assert warmstart.load(job)["array"].tolist() == [8, 2, 3, 7]
