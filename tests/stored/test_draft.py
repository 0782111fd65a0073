"""`inspect` drafts a job that is right, and marks what it cannot know."""

import pytest
import torch
from sklearn.preprocessing import LabelEncoder
from torch import nn

import warmstart
from tests.stored.jobs import inspect, rows

pytestmark = pytest.mark.heavy


def tokens(prefix, count):
    return [f"{prefix}-{n}" for n in range(count)]


class Wide(nn.Module):
    def __init__(self, sizes, keys):
        super().__init__()
        tables = [nn.Embedding(size, 8) for size in sizes]
        self.embs = nn.ModuleDict(zip(keys, tables, strict=True)) if keys else nn.ModuleList(tables)
        self.mlp = nn.Sequential(nn.Linear(8 * len(sizes), 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, ids):
        tables = self.embs.children()
        return self.mlp(torch.cat([t(torch.tensor(i)) for t, i in zip(tables, ids, strict=True)]))


NUMBERED = [f"f{n}" for n in range(30)]
WORDS = [
    f"{a}_{b}"
    for a in ("user", "item", "ad")
    for b in ["id", *["age", "city", "os", "day", "kind", "lang", "net", "tag", "zip"]]
]
VARIED = [8 + n // 2 for n in range(30)]
THIRTY = {
    "equal sizes, keyed by number": (NUMBERED, [8] * 30, NUMBERED),
    "equal sizes, listed": (NUMBERED, [16] * 30, None),
    "equal sizes, keyed by word": (WORDS, [8] * 30, WORDS),
    "only the order": (WORDS, VARIED, None),
    "counted from one": ([f"C{n}" for n in range(1, 31)], VARIED, None),
}


@pytest.mark.parametrize("same_tokens", [False, True])
@pytest.mark.parametrize("case", THIRTY)
def test_thirty_tables_need_new_output_and_one_fact(tmp_path, case, same_tokens):
    features, sizes, keys = THIRTY[case]
    old = {f: tokens("v" if same_tokens else f, n) for f, n in zip(features, sizes, strict=True)}
    new = {f: ["fresh", *old[f][:0:-1], *tokens("x", at % 3)] for at, f in enumerate(features)}
    model = Wide(sizes, keys)
    optimizer = torch.optim.Adam(model.parameters())
    model([2] * 30).backward()
    optimizer.step()
    stated = dict(zip(keys, sizes, strict=True)) if keys else sizes
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 8}
    saved |= {"vocabs": {f: rows(own) for f, own in old.items()}, "features": features}
    torch.save(saved | {"config": {"sizes": stated, "dim": 8, "hidden": 16}}, tmp_path / "in.pt")

    facts = inspect(tmp_path / "in.pt", "--json")
    assert "slots_in_order: true" in facts["decide"][-1], facts["decide"]
    job = facts["job"] | {"output": tmp_path / "out.pt", "slots_in_order": True}
    for vocabulary in job["vocabularies"].values():
        (name,) = vocabulary["stored_in"]
        vocabulary["new"] = new[name.removeprefix("vocabs.")]
    warmstart.run(job)

    loaded = torch.load(tmp_path / "out.pt")
    stated = loaded["config"]["sizes"]
    grown = Wide([*stated.values()] if keys else stated, keys)
    grown.load_state_dict(loaded["model"])
    resumed = torch.optim.Adam(grown.parameters())
    resumed.load_state_dict(loaded["optimizer"])
    ids = [loaded["vocabs"][f][old[f][2]] for f in features]
    for net, stepper, batch in ((model, optimizer, [2] * 30), (grown, resumed, ids)):
        stepper.zero_grad()
        net(batch).backward()
        stepper.step()
    assert torch.equal(grown(ids), model([2] * 30))


def zeros(**shapes):
    return {name.replace("__", "."): torch.zeros(shape) for name, shape in shapes.items()}


ITEMS, USERS = tokens("i", 7), tokens("u", 7)
DRAFTS = {
    "maps in both directions, and a head": (
        {"item2idx": rows(ITEMS, 1), "idx2item": ["<pad>", *ITEMS], "n_items": 7, "epoch": 8}
        | zeros(emb__weight=(8, 4), fc__weight=(8, 4), fc__bias=8, hidden__weight=(4, 4)),
        {"item": (["item2idx", "idx2item"], ["n_items"], ["emb.weight", "fc.weight", "fc.bias"])},
        [],
    ),
    "equal sizes, told by name": (
        {"user2id": rows(USERS), "item_encoder": LabelEncoder().fit(ITEMS), "n_users": 7}
        | zeros(user_emb__weight=(7, 4), item_emb__weight=(7, 4), item_bias=7),
        {
            "user": (["user2id"], ["n_users"], ["user_emb.weight"]),
            "item": (["item_encoder"], [], ["item_emb.weight", "item_bias"]),
        },
        [],
    ),
    "features with the names of common words": (
        {"ids": {"size": rows(USERS), "state": rows(ITEMS)}}
        | zeros(emb__state__weight=(7, 4), emb__size__weight=(7, 4)),
        {
            "tokens": (["ids.size"], [], ["emb.size.weight"]),
            "tokens_2": (["ids.state"], [], ["emb.state.weight"]),
        },
        [],
    ),
    "a table whose tokens are not stored": (
        {"item2idx": rows(ITEMS), "n_users": 7}
        | zeros(user_emb__weight=(7, 4), item_emb__weight=(7, 4), user_bias=7),
        {"item": (["item2idx"], [], ["item_emb.weight"])},
        ["'user_emb.weight', 'user_bias' may belong to 'item'", "'n_users' may belong"],
    ),
    "equal sizes, and no names": (
        {"first": rows(ITEMS), "second": rows(USERS)} | zeros(left=(7, 4), right=(7, 4)),
        {"first": (["first"], [], []), "second": (["second"], [], [])},
        ["'left', 'right' may belong to one of 'first', 'second'"],
    ),
    "a hidden layer as wide as the vocabulary": (
        {"stoi": rows(ITEMS), "hidden_size": 7}
        | zeros(emb__weight=(7, 4), fc1__weight=(7, 4), fc1__bias=7, fc2__weight=(2, 7)),
        {"tokens": (["stoi"], [], ["emb.weight"])},
        [],
    ),
    "a layer that takes the tokens as input": (
        {"stoi": rows(ITEMS)} | zeros(emb__weight=(7, 4), fc__weight=(2, 7), fc__bias=2),
        {"tokens": (["stoi"], [], ["emb.weight"])},
        ["cols: tokens"],
    ),
    "channels and gates as many as the classes": (
        {"class_to_idx": rows(ITEMS)}
        | zeros(conv__weight=(7, 2, 3, 3), bn__running_mean=7, gru__weight_hh_l0=(7, 2))
        | zeros(fc__weight=(7, 4), fc__bias=7),
        {"tokens": (["class_to_idx"], [], ["fc.weight", "fc.bias"])},
        ["'conv.weight', 'bn.running_mean', 'gru.weight_hh_l0' may belong"],
    ),
    "an autoencoder": (
        {"item2idx": rows(ITEMS)}
        | zeros(enc__weight=(4, 7), enc__bias=4, dec__weight=(7, 4), dec__bias=7),
        {"item": (["item2idx"], [], ["enc.weight", "dec.weight", "dec.bias"])},
        [],
    ),
    "a fused table": (
        {"users": USERS, "items": ITEMS[:5]} | zeros(emb__weight=(12, 4)),
        {"users": (["users"], [], []), "items": (["items"], [], [])},
        ["rows: [users, items]"],
    ),
    "a row behind the last id": (
        {"stoi": rows(ITEMS), "vocab_size": 8} | zeros(emb__weight=(8, 4)),
        {"tokens": (["stoi"], ["vocab_size"], ["emb.weight"])},
        ["oov_buckets: 1"],
    ),
    "a tensor of keys, one of counts, and titles": (
        {"item_ids": torch.arange(7) * 9 + 5, "item_counts": torch.arange(7) + 3, "titles": USERS}
        | zeros(item_emb=(7, 4)),
        {"item": (["item_ids"], [], ["item_emb", "item_counts"])},
        ["'item_counts' holds integers", "'titles' is as long as 'item'"],
    ),
}


@pytest.mark.parametrize("case", DRAFTS)
def test_what_is_paired_and_what_is_left_open(tmp_path, case):
    saved, expected, questions = DRAFTS[case]
    torch.save(saved, tmp_path / "in.pt")
    facts = inspect(tmp_path / "in.pt", "--json")
    rules = facts["job"]["tensors"]
    found = {
        title: (
            own["stored_in"],
            own.get("size_in", []),
            [r["name"] for r in rules if title in r.values()],
        )
        for title, own in facts["job"]["vocabularies"].items()
    }
    assert found == expected
    assert len(facts["decide"]) == len(questions), facts["decide"]
    assert all(part in asked for part, asked in zip(questions, facts["decide"], strict=True))


def test_the_printed_job_runs_and_the_entries_are_listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(DRAFTS["maps in both directions, and a head"][0], "in.pt")
    assert inspect("in.pt", "--json")["entries"] == {
        "item2idx": {"kind": "dict", "length": 7},
        "idx2item": {"kind": "list", "length": 8},
        "n_items": {"kind": "integer", "value": 7},
        "epoch": {"kind": "integer", "value": 8},
    }
    shown = inspect("in.pt")
    (tmp_path / "job.yaml").write_text(shown[shown.index("# A job") :])
    (tmp_path / "new-item.txt").write_text("i-3\ni-0\ni-9\ni-1\ni-2\n")
    warmstart.run("job.yaml")
    assert torch.load("remapped/in.pt")["idx2item"] == ["<pad>", "i-3", "i-0", "i-9", "i-1", "i-2"]


def test_there_is_no_job_without_a_stored_vocabulary(tmp_path):
    torch.save({"emb": torch.ones(3, 2), "hyper": {"a": 1, "b": 20}}, tmp_path / "in.pt")
    assert inspect(tmp_path / "in.pt", "--json")["job"] is None
