"""The aligner and the row maps against plain dicts and lists, at budgets that force spills."""

import itertools
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.vocab.results import counts, old_ids_of
from warmstart._core.errors import DuplicateTokenError
from warmstart._core.monitor import Unmonitored
from warmstart._core.row_map import MISSING, PADDING
from warmstart._job.inline_tokens import token_text
from warmstart._storage.router import Router
from warmstart._vocab.batches import records
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.join.row_map import ArrayRowMap
from warmstart._vocab.join.scratch_map import ScratchRowMap

# Few letters, so that tokens repeat, and lengths on both sides of each class's edge.
tokens = st.builds(
    lambda stem, tail: b"x" * stem + bytes(tail),
    st.sampled_from([0, 0, 0, 6, 7, 15, 23, 127, 128, 300]),
    st.lists(st.sampled_from(b"a\0\xff"), max_size=2),
)
distinct = st.lists(tokens, min_size=1, max_size=40, unique=True)
repeating = st.lists(tokens, min_size=1, max_size=40)
memories = st.sampled_from([256, 2048, 16384, 1 << 28])
modes = st.sampled_from(["replace", "append"])
policies = st.sampled_from(["first", "last"])


def in_use(names, policy):
    pairs = list(enumerate(names))
    return {name: row for row, name in (pairs if policy == "last" else pairs[::-1])}


def check_against_a_dict(aligned, old, new, mode, memory, policies=("error", "error")):
    result = aligned(
        {"tokens": old, "duplicates": policies[0]},
        {"tokens": new, "duplicates": policies[1]},
        mode=mode,
        memory=memory,
        min_overlap=0,
    )
    old_rows, new_rows = in_use(old, policies[0]), in_use(new, policies[1])
    unseen = sorted(set(new) - set(old), key=new_rows.get)
    if mode == "replace":
        output, expected = new, [old_rows.get(token, MISSING) for token in new]
        kept = len(set(old) & set(new))
    else:
        output, expected = old + unseen, [*range(len(old)), *[MISSING] * len(unseen)]
        kept = len(set(old))
    assert old_ids_of(result) == expected
    assert counts(result) == (kept, len(unseen), len(set(old)) - kept)
    assert result.tokens() == [token_text(token) for token in output]
    assert result.old_rows_of(new).tolist() == [old_rows.get(token, -1) for token in new]
    assert len(result.report.missing_sample) == min(10, len(unseen))
    if policies == ("error", "error"):
        assert result.reordered == (output[: len(new)] != new)


@given(distinct, distinct, modes, memories)
def test_the_map_is_what_a_dict_gives(aligned, old, new, mode, memory):
    check_against_a_dict(aligned, old, new, mode, memory)


@given(repeating, st.integers(1, 40), modes, memories, policies)
@settings(max_examples=60)
def test_a_prefix_gives_the_same_as_a_dict(aligned, new, size, mode, memory, policy):
    check_against_a_dict(aligned, new[:size], new, mode, memory, (policy, policy))
    new = list(dict.fromkeys(new))
    check_against_a_dict(aligned, new[:size], new, mode, memory)


@given(repeating, repeating, modes, memories, policies, policies)
def test_duplicate_policies_move_no_row(aligned, old, new, mode, memory, ours, theirs):
    check_against_a_dict(aligned, old, new, mode, memory, (ours, theirs))


@given(repeating, repeating, modes, memories, st.sampled_from([0, 1, 3 << 62]))
def test_colliding_hashes_change_nothing(aligned, old, new, mode, memory, mask):
    real = records.hashes_of
    with mock.patch.object(records, "hashes_of", lambda batch: real(batch) & np.uint64(mask)):
        check_against_a_dict(aligned, old, new, mode, memory, ("last", "first"))
        old, new = list(dict.fromkeys(old)), list(dict.fromkeys(new))
        check_against_a_dict(aligned, old, new, mode, memory)


@given(repeating, memories)
@settings(max_examples=50)
def test_the_first_duplicate_is_the_one_reported(aligned, names, memory):
    names = [*names, names[0]]
    second = next(row for row, name in enumerate(names) if name in names[:row])
    places = f"position {names.index(names[second]) + 1} and position {second + 1}\\."
    with pytest.raises(DuplicateTokenError, match=places):
        aligned(names[:1], names, memory=memory)


@given(st.data(), memories)
@settings(max_examples=50)
def test_stated_ids_are_the_rows(aligned, tmp_path_factory, data, memory):
    ids = st.lists(st.integers(0, 40), min_size=1, max_size=26, unique=True)
    old, new = (dict(zip("abcdefghijklmnopqrstuvwxyz", data.draw(ids), strict=False)) for _ in "12")
    folder = tmp_path_factory.mktemp("ids")
    (folder / "old.json").write_text(json.dumps(old))
    (folder / "new.json").write_text(json.dumps(new))

    result = aligned(folder / "old.json", folder / "new.json", memory=memory)

    gaps = set(range(max(old.values()))) - set(old.values())
    expected = [row if row in gaps else PADDING for row in range(max(new.values()) + 1)]
    for token, row in new.items():
        expected[row] = old.get(token, MISSING)
    assert old_ids_of(result) == expected
    holds = result.row_map.holds_token(0, result.row_map.num_old)
    assert np.flatnonzero(holds).tolist() == sorted(old.values())


def both_maps(scratch, old_ids, num_old, memory):
    space = Workspace(Router(), scratch, Unmonitored(), memory, 1)
    return ArrayRowMap(old_ids, num_old), ScratchRowMap(space, old_ids, num_old)


@given(st.lists(st.integers(-2, 15), max_size=40), st.integers(0, 16), st.integers(0, 20), memories)
def test_row_maps_agree_with_a_list(scratch, ids, start, size, memory):
    copies = sorted((old, new) for new, old in enumerate(ids) if old >= 0)
    for row_map in both_maps(scratch, np.array(ids, np.int64), 16, memory):
        found = zip(*row_map.pairs(start, start + size), strict=True)
        assert list(found) == [pair for pair in copies if start <= pair[0] < start + size]
        assert (row_map.num_copied, row_map.num_missing) == (len(copies), ids.count(MISSING))
        shifts = [new - old for new, old in enumerate(ids) if old >= 0]
        assert row_map.num_runs == len(list(itertools.groupby(shifts)))
        unmoved = itertools.takewhile(lambda pair: pair[0] == pair[1], enumerate(ids))
        assert row_map.num_unmoved == len(list(unmoved))


@pytest.mark.parametrize("shuffled", [False, True])
def test_row_maps_of_many_blocks(scratch, shuffled):
    rng = np.random.default_rng(0)
    ids = rng.permutation(100_000) if shuffled else np.arange(100_000)
    for row_map in both_maps(scratch, ids, len(ids), 1 << 20):
        assert shuffled or (row_map.num_runs, row_map.num_unmoved) == (1, len(ids))
        for start, stop in [(0, 1), (4095, 4097), (4096, 8192), (50_000, 100_000), (7, 7)]:
            old_ids, new_ids = row_map.pairs(start, stop)
            assert old_ids.tolist() == ids[new_ids].tolist() == list(range(start, stop))
