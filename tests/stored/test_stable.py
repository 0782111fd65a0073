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


def one_more_row(model, ids, optimizer=None, new="xy", **old):
    items = {"stored_in": "ids", "new": [*ids, *new], "mode": "stable", "old": old}
    model.ids = dict(ids)
    rules = [{"name": name, "rows": "items"} for name, _ in model.named_parameters()]
    warmstart.remap_module(model, {"vocabularies": {"items": items}, "tensors": rules}, optimizer)
    return model.ids


def trained(model, highest, steps, tied=True):
    """Each token is to predict the next. No input is above `highest`, and no answer above 39."""
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), 0.03)
    for _ in range(steps):
        inputs = torch.randint(highest + 1, (32,))
        logits = model(inputs) @ (model.weight if tied else model.head).T
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, (inputs + 1) % 40).backward()
        optimizer.step()
    return optimizer


IDS = {f"t{n}": n for n in range(40)}


@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("stated", [{"oov_buckets": 1}, {"after": ["<mask>"]}, {"after": []}])
def test_a_trained_row_behind_the_last_id_is_not_given_away(stated, with_state):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Embedding(41, 16)
    optimizer = trained(model, 40, 10)
    optimizer, row = optimizer if with_state else None, model.weight[40].clone()
    with pytest.raises(warmstart.VocabularyError, match=r"`oov_buckets: 1`.*`after: \[\]`"):
        one_more_row(model, IDS, optimizer)
    assert one_more_row(model, IDS, optimizer, **stated)["x"] == 40
    assert torch.equal(model.weight[-1], row) == any(stated.values())


@pytest.mark.parametrize("touch", ["nothing", "noise", "head", "tied head", "tied head and state"])
def test_a_freed_last_row_stays_free_whatever_training_did_to_it(touch):
    import torch

    torch.manual_seed(0)
    model, optimizer = torch.nn.Embedding(41, 16), None
    if touch == "head":
        model.head = torch.nn.Parameter(torch.randn(41, 16))
    for table in model.parameters():
        table.data *= 0.02
        table.data[40] = 0
        table.data += 0.005 * torch.randn(41, 16) * (touch == "noise")
    if "head" in touch:
        optimizer = trained(model, 39, 100, tied="tied" in touch)
    assert one_more_row(model, IDS, optimizer if "state" in touch else None)["x"] == 40
    assert len(model.weight) == 42
