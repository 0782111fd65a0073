"""Stable ids in a stored vocabulary."""

import pytest

import warmstart
from tests.stored.jobs import old_rows, rewritten

pytestmark = pytest.mark.heavy


def nights(folder, entries, num_rows, *catalogues, **keys):
    """The entries and the old row of each row, after each night."""
    for night, new in enumerate(catalogues):
        own = {"new": list(new), "mode": "stable", "max_dropped": 1} | keys
        if "keep_absent" in keys:
            own["save_vocab"] = folder / f"{night}.csv"
            own |= {"old": folder / f"{night - 1}.csv"} if night else {}
        loaded = rewritten(folder, entries, num_rows=num_rows, **own)
        entries, num_rows = {name: loaded[name] for name in entries}, len(loaded["table"])
        yield *entries.values(), old_rows(loaded)


def test_a_mapping_leaves_free_rows_out_and_they_are_used_again(tmp_path):
    to_row = {"<pad>": 0, "a": 1, "b": 2, "c": 3, "[MASK]": 4, "d": 5}
    entries = {"item2idx": to_row, "idx2item": {row: x for x, row in to_row.items()}}
    first, second = nights(tmp_path, entries, 6, "z", "xzywv", aliases={"b": "z"})
    assert first[0] == {"<pad>": 0, "z": 2, "[MASK]": 4}
    assert first[1:] == ({0: "<pad>", 2: "z", 4: "[MASK]"}, [0, 0, 2, 0, 4, 0])
    assert second[0] == first[0] | {"x": 1, "y": 3, "w": 5, "v": 6}
    assert second[2] == [0, -1, 2, -1, 4, -1, -1]


@pytest.mark.parametrize(("old", "row"), [({}, 3), ({"before": []}, 0)])
def test_rows_ahead_of_the_first_id_are_free_once_before_says_so(tmp_path, old, row):
    _, second = nights(tmp_path, {"ids": {"a": 0, "b": 1, "c": 2}}, 3, "bc", "bcx", old=old)
    assert second[0] == {"b": 1, "c": 2, "x": row}


def test_buckets_follow_the_last_id(tmp_path):
    entries, old = {"ids": {"a": 0, "b": 1, "c": 2}}, {"oov_buckets": 1}
    first, second = nights(tmp_path, entries, 4, "a", "ax", old=old)
    assert (first, second) == (({"a": 0}, [0, 3, 0, 0]), ({"a": 0, "x": 1}, [0, -1, 1, 3]))


def test_a_gap_ahead_of_a_stated_last_row(tmp_path):
    (first,) = nights(tmp_path, {"ids": {"a": 0, "end": 2}}, 3, "axy", old={"after": ["end"]})
    assert first == ({"a": 0, "x": 1, "y": 2, "end": 3}, [0, -1, -1, 2])


def test_absences_travel_in_the_saved_file(tmp_path):
    entries = {"ids": {"<pad>": 0, "a": 1, "b": 2, "c": 3}}
    found = [ids for ids, _ in nights(tmp_path, entries, 4, "b", "b", "bx", keep_absent=1)]
    assert found == [entries["ids"], {"<pad>": 0, "b": 2}, {"<pad>": 0, "x": 1, "b": 2}]
    with pytest.raises(warmstart.JobError, match="needs `save_vocab`"):
        rewritten(tmp_path, entries, new=["b"], mode="stable", keep_absent=1)


def test_a_list_is_refused_only_if_it_would_need_holes(tmp_path):
    entries = {"names": list("abc")}
    assert [*nights(tmp_path, entries, 3, "ycxa")] == [(list("aycx"), [0, -1, 2, -1])]
    for new in ("bc", "ac", "ab"):
        with pytest.raises(warmstart.WarmstartError, match="which a list cannot skip"):
            [*nights(tmp_path, entries, 3, new)]
