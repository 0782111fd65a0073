"""Reserved rows, buckets, padding, windows and append; and the refusals that guard them."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import warmstart
from tests.vocab.results import counts, old_ids_of
from warmstart._core.row_map import MISSING as M
from warmstart._core.row_map import PADDING as P
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._storage.router import Router
from warmstart._vocab.tokens import read_tokens


def side(tokens, **keys):
    return {"tokens": list(tokens), **keys}


MAPS = {
    "permuted": (side("abc"), side("cab"), [2, 0, 1]),
    "inherits names": (side("ab", before=["p"], after=["m"]), side("bca"), [0, 2, M, 1, 3]),
    "lists the names": (side("ab", before=["p"], after=["m"]), side("bpam"), [2, 0, 1, 3]),
    "removes the names": (side("ab", before=["p"]), side("ab", before=[]), [1, 2]),
    "names match tokens": (side("pab"), side("ba", before=["p", "u"]), [0, M, 2, 1]),
    "moves a name": (side("ab", before=["p"]), side("ab", after=["p"]), [1, 2, 0]),
    "keeps buckets": (side("ab", oov_buckets=2), side("abc"), [0, 1, M, 2, 3]),
    "removes buckets": (side("ab", oov_buckets=2), side("ab", oov_buckets=0), [0, 1]),
    "buckets ahead": (
        side("ab", before=[""], oov_buckets=2, oov_position="before"),
        side("bca"),
        [0, 1, 2, 4, M, 3],
    ),
    "moves buckets": (side("ab", oov_buckets=1), side("ab", oov_position="before"), [2, 0, 1]),
    "buckets behind after": (side("a", after=["m"], oov_buckets=1), side("ba"), [M, 0, 1, 2]),
    "padding stays": (side("ab", padding=3), side("abc"), [0, 1, M, 3, 4]),
    "never shrinks unasked": (side("abc", padding=1), side("ab"), [0, 1, P, 3]),
    "a bucket is no padding": (side("ab", oov_buckets=1, padding=1), side("a"), [0, 2, P, 3]),
    "outgrows padding": (side("ab", padding=1), side("abcd"), [0, 1, M, M]),
    "keeps a capacity": (side("ab", num_rows=4), side("ba"), [1, 0, 2, 3]),
    "shrinks on request": (side("ab", padding=6), side("ab", num_rows=3), [0, 1, 2]),
    "rounds up": (side("abcdefghi"), side("abcdefghi", pad_to_multiple=4), [*range(9), P, P, P]),
    "windows": (side("xabc", skip=1, limit=2), side("ycbaz", skip=1, limit=3), [M, 1, 0]),
}


@pytest.mark.parametrize(("old", "new", "expected"), MAPS.values(), ids=MAPS)
def test_rows(aligned, old, new, expected):
    result = aligned(old, new)
    assert old_ids_of(result) == expected
    assert result.report.num_rows == len(expected)
    assert result.warnings == []


APPENDS = {
    "added": (side("ab"), side("abc"), "abc", [0, 1, M], False),
    "fewer": (side("abc"), side("ab"), "abc", [0, 1, 2], False),
    "only the new": (side("ab"), side("c"), "abc", [0, 1, M], True),
    "after moves": (side("a", after=["m"], oov_buckets=1), side("ab"), "abm", [0, M, 1, 2], False),
    "after listed": (side("a", after=["m"]), side("amb"), "abm", [0, M, 1], True),
    "new after": (
        side("a", after=["m"]),
        side("ab", after=list("nm")),
        "abnm",
        [0, M, M, 1],
        False,
    ),
    "before stays": (side("a", before=["p"]), side("ab", before=[]), "pab", [0, 1, M], True),
    "before listed": (side("pa"), side("ab", before=["p"]), "pab", [0, 1, M], False),
    "into padding": (side("a", padding=3), side("ba"), "ab", [0, M, 2, 3], True),
    "buckets move on": (side("ab", oov_buckets=1), side("a"), "ab", [0, 1, 2], True),
}


@pytest.mark.parametrize(
    ("old", "new", "tokens", "rows", "reordered"), APPENDS.values(), ids=APPENDS
)
def test_append(aligned, old, new, tokens, rows, reordered):
    result = aligned(old, new, mode="append")
    assert (result.tokens(), old_ids_of(result), result.reordered) == (
        list(tokens),
        rows,
        reordered,
    )
    assert result.report.num_dropped == 0


def test_append_follows_the_highest_stated_id(aligned, saved):
    result = aligned(saved("old.json", '{"b": 3, "a": 1}'), list("cb"), mode="append")
    assert (result.tokens(), old_ids_of(result)) == ([None, "a", None, "b", "c"], [0, 1, 2, 3, M])


def test_counts_and_statistics_leave_out_buckets_and_padding(aligned):
    result = aligned(side("abc", before=["p"], oov_buckets=2, padding=2), side("cad"))
    assert counts(result) == (3, 1, 1)
    assert (result.report.num_old, result.report.num_new, result.report.num_rows) == (4, 4, 8)
    assert (result.report.missing_sample, result.report.dropped_sample) == (["d"], ["b"])
    assert result.row_map.holds_token(1, 8).tolist() == [True] * 3 + [False] * 4
    assert result.row_map.new_buckets == range(4, 6)


@pytest.mark.parametrize(("rows", "expected"), [(3, [1, 0, M, 2]), (6, [2, 1, M, 5])])
def test_with_a_limit_the_tensor_has_the_window_or_the_whole_file(aligned, rows, expected):
    result = aligned(side("xabcd", skip=1, limit=2, after=["m"]), side("bac"), rows=rows)
    assert old_ids_of(result) == expected
    assert result.row_map.holds_token(0, rows).sum() == 3


@pytest.mark.parametrize(
    ("old", "new", "rows", "warning"),
    [
        (side("a", oov_buckets=2), side("a", oov_buckets=3), [0, M, M, M], "from 2 to 3"),
        (side("abc"), side("a"), [0], "drops 2 of its 3 old tokens"),
        (side("a", num_rows=1), side("ab"), [0, M], "past the old `num_rows: 1`"),
    ],
)
def test_warnings(aligned, old, new, rows, warning):
    result = aligned(old, new)
    assert old_ids_of(result) == rows
    assert [warning in sentence for sentence in result.warnings] == [True]


REFUSALS = [
    (
        side(range(16)),
        ["0"],
        {"rows": 24},
        "vocab_size_mismatch",
        "16 tokens.*24 rows.*`padding: 8`",
    ),
    (side("ab"), ["a"], {"rows": 3}, "vocab_size_mismatch", "`oov_buckets: 1`.*`before`"),
    (
        side("abc"),
        ["a"],
        {"rows": 2},
        "vocab_size_mismatch",
        "'c' has the id 2.*`skip: 1`.*`limit: 2`",
    ),
    (side("xab", skip=1), ["a"], {"rows": 3}, "vocab_size_mismatch", "file has 3 rows.*`limit: 2`"),
    (side("ab", padding=3), ["a"], {"rows": 4}, "vocab_size_mismatch", "5 rows.*`padding: 2`"),
    (side("ab", padding=1, num_rows=4), ["a"], {}, "vocab_size_mismatch", "leaves 2 spare"),
    (side("a"), side("abc", num_rows=2), {}, "vocab_size_mismatch", "at least 3"),
    (side("a"), side("a", num_rows=5, pad_to_multiple=4), {}, "vocab_size_mismatch", "no multiple"),
    (side("a"), side("a", oov_buckets=1 << 39), {}, "limit_exceeded", "the limit is"),
    (side("ab", limit=3), ["a"], {}, "window_exceeds_file", "2 tokens, too few"),
    (side("ab", skip=3), ["a"], {}, "window_exceeds_file", "`skip: 3`"),
    (side("ab", skip=2), ["a"], {}, "empty_vocabulary", "leave none"),
    ([], ["a"], {}, "empty_vocabulary", "`old` of vocabulary 'items' has no tokens"),
    (side("ab", before=["b"]), ["a"], {}, "duplicate_token", "`before` and position 2"),
    (["a\tb"], ["\x1b[0m"], {}, "low_overlap", r"'a\\tb'.*'\\x1b\[0m'"),
    (side("a", before=["p"]), ["b"], {}, "low_overlap", "0 of 1 tokens"),
    (side("ab"), side("ac"), {"min_overlap": 0.6}, "low_overlap", "50.00%"),
    (side("ab"), side("a"), {"max_dropped": 0.4}, "too_many_dropped", "1 of its 2.*'b'"),
    (side("a"), side("a", before=["p"]), {"mode": "append"}, "invalid_vocabulary", "move the old"),
    ("/no/such/vocab.txt", ["a"], {}, "file_not_found", "/no/such/vocab.txt does not exist"),
]


@pytest.mark.parametrize(("old", "new", "keys", "code", "message"), REFUSALS)
def test_refusals(aligned, old, new, keys, code, message):
    with pytest.raises(warmstart.WarmstartError, match=message) as refusal:
        aligned(old, new, **keys)
    assert refusal.value.code == code


def test_limits_that_are_just_met_pass(aligned):
    result = aligned(side("abcd"), side("ax"), min_overlap=0.5, max_dropped=0.75)
    assert (old_ids_of(result), result.warnings) == ([0, M], [])


def test_an_id_past_the_table_is_refused_by_its_token(aligned, saved):
    old = saved("old.json", json.dumps({"a": 0, "stray": 9}))
    with pytest.raises(warmstart.WarmstartError, match="9 rows: the token 'stray' has the id 9"):
        aligned(old, ["a"], rows=9)
    with pytest.raises(warmstart.WarmstartError, match="9`: the token 'stray' has the id 9"):
        aligned({"path": old, "num_rows": 9}, ["a"], rows=9)


def test_buckets_sit_just_ahead_of_the_first_id(aligned, saved):
    old = {"path": saved("old.json", '{"a": 3}'), "oov_buckets": 1, "oov_position": "before"}
    new = {"path": saved("new.json", '{"a": 4}'), "oov_buckets": 2}
    assert old_ids_of(aligned(old, new)) == [0, 1, 2, 2, 3]
    assert old_ids_of(aligned(old, side("a", before=list("pn")))) == [0, 1, 2, 3]


@pytest.mark.parametrize(("mode", "rows"), [("replace", [0, 1, 3, M]), ("append", [0, 1, 2, 3, M])])
def test_rows_ahead_of_the_old_ids_match_new_names_by_position(aligned, saved, mode, rows):
    result = aligned(
        saved("old.json", '{"a": 2, "b": 3}'), side("bc", before=list("pu")), mode=mode
    )
    assert (old_ids_of(result), result.report.num_missing, result.warnings) == (rows, 1, [])


def test_a_name_that_the_old_file_lists_does_not_match_by_position(aligned, saved):
    result = aligned(saved("old.json", '{"a": 1, "p": 2}'), side("a", before=["p"]))
    assert old_ids_of(result) == [2, 1]


def test_doubts_about_the_vocabulary_of_a_values_fill_refuse_the_job(saved, tmp_path):
    for name in ("table", "values"):
        np.save(tmp_path / name, np.ones((2, 1), np.float32))
    counted = saved("counts.txt", "3 c\n2 d\n")
    init = {"kind": "values", "path": tmp_path / "values.npy", "vocabulary": counted}
    job = {
        "source": tmp_path / "table.npy",
        "vocabularies": {"items": {"old": list("ab"), "new": list("abc")}},
        "tensors": [{"name": "array", "rows": "items", "init": init}],
    }
    with pytest.raises(warmstart.WarmstartError, match="counts.txt has a number.*count_first"):
        warmstart.load(job)
    init["vocabulary"] = ["c ", "d"]
    with pytest.raises(warmstart.WarmstartError, match="has 'c ' where .* has 'c'"):
        warmstart.load(job)


def test_reserved_names_must_fit_ahead_of_stated_ids(aligned, saved):
    old = side("a", before=["p"])
    assert old_ids_of(aligned(old, saved("new.json", '{"a": 1}'))) == [0, 1]
    with pytest.raises(warmstart.WarmstartError, match=r"inherits from `old`.*`before: \[\]`"):
        aligned(old, saved("new.json", '{"a": 0}'))


def test_ids_that_are_not_rows_are_refused(aligned, saved):
    with pytest.raises(warmstart.WarmstartError, match="'b' the id 4000000000"):
        aligned(["a"], saved("new.json", '{"a": 0, "b": 4000000000}'))


def test_lookups_for_fills(aligned):
    result = aligned(side("ab", before=["p"]), side("xbyz", oov_buckets=1))
    assert result.old_rows_of(["b", "x", "p"]).tolist() == [2, -1, 0]
    assert result.new_rows_of(["a", "x"]).tolist() == [-1, 1]
    rows, count = result.missing_rows_in(VocabularySource(tokens=list("zbx"), before=["q"]))
    assert (rows.tolist(), count) == ([3, -1, 1, -1], 4)


def test_read_tokens(saved):
    source = VocabularySource(path=saved("add.txt", b"\xef\xbb\xbf<a>\r\n b\r\n\r\n"))
    assert read_tokens(source, Router()) == [b"<a>", b" b"]


def test_align_takes_lists_arrays_and_paths(saved):
    path = saved("new.txt", "30\n10\n7\n")
    alignment = warmstart.align(np.array([10, 20, 30]), {"path": path, "pad_to_multiple": 4})
    path.unlink()
    assert (alignment.old_ids.tolist(), alignment.old_ids.dtype) == ([2, 0, -1, -1], np.int64)
    assert alignment.tokens == ["30", "10", "7"]
    assert (alignment.num_present, alignment.num_missing, alignment.num_dropped) == (2, 1, 1)


def test_align_raises_its_warnings_and_errors():
    with pytest.warns(UserWarning, match="drops 2 of its 3"):
        warmstart.align(["a", "", "c"], [""])
    with pytest.raises(warmstart.WarmstartError, match="mode"):
        warmstart.align(["a"], ["a"], mode="merge")


def test_the_locale_changes_nothing(saved):
    old, new = saved("old.txt", "x\nnaïve\n"), saved("new.json", '["naïve", "x"]')
    script = "import sys, warmstart; print(warmstart.align(*sys.argv[1:]).old_ids)"
    plain = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script, old, new], env=plain)
    assert output == b"[1 0]\n"


@pytest.mark.parametrize("letter", ["a", "雪", "ع", "🙂"])
def test_long_tokens_are_sampled_whole_and_endless_ones_stay_apart(aligned, letter):
    long = [f"{letter * 300}{end}" for end in "12"]
    endless = [f"<{letter * 9000}{middle}{letter * 9000}>" for middle in "12"]
    sample = aligned(["kept"], ["kept", *long, *endless]).report.missing_sample
    assert sample[:2] == long
    assert sample[2] != sample[3]
    for shown in sample[2:]:
        assert re.fullmatch(rf"<{letter}{{491}}\.\.\.\[\w{{8}}\]\.\.\.{letter}{{491}}>", shown)


def test_a_message_cuts_no_character_and_shows_a_long_tokens_end(aligned):
    token = "雪" * 300 + "end"
    with pytest.raises(warmstart.DuplicateTokenError, match=r"'雪+\.\.\.\[\w+\]\.\.\.雪+end'"):
        aligned(["a"], ["a", token, token])


def test_tokens_come_in_small_blocks_across_gaps(aligned, saved):
    ids = {"a\nb": 1, "c": 8191, "d": 8192, "e": 40_000}
    result = aligned(["c"], {"path": saved("new.json", json.dumps(ids)), "after": ["z"]})
    assert max(map(len, result.token_blocks())) < 10_000
    assert {t: row for row, t in enumerate(result.tokens()) if t} == ids | {"z": 40_001}
