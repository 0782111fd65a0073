"""`remap_module`, and `remap` of torch tensors, against torch itself."""

import copy
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import warmstart
from tests.support.advice import offered
from tests.support.jobs import verify
from tests.support.recipes import run_example

pytestmark = pytest.mark.heavy

OLD = ["mug", "pan", "<pad>", "rug", "hat"]
NEW = ["<pad>", "hat", "jar", "mug", "rug", "cup", "pot"]
JOB = {
    "vocabularies": {"items": {"old": OLD, "new": NEW}},
    "tensors": [
        {"name": "items.weight", "rows": "items", "init": "normal"},
        {"name": "head.bias", "rows": "items"},
        {"name": "seen", "rows": "items", "init": "zeros"},
    ],
}


class Shop(nn.Module):
    def __init__(self, tokens, dtype=torch.float32):
        super().__init__()
        self.items = nn.Embedding(len(tokens), 8, padding_idx=tokens.index("<pad>"))
        self.mix = nn.Linear(8, 8)
        self.head = nn.Linear(8, len(tokens))
        self.head.weight = self.items.weight
        self.register_buffer("seen", torch.zeros(len(tokens), dtype=torch.int64))
        self.to(dtype)

    def forward(self, ids):
        self.seen[ids] += 1
        return self.head(self.mix(self.items(ids)).tanh())


def step(model, *optimizers):
    ids = torch.arange(model.items.num_embeddings)
    model.zero_grad()
    loss = nn.functional.cross_entropy(model(ids), ids.roll(1))
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
    return loss


def trained(make=torch.optim.Adam, dtype=torch.float32):
    torch.manual_seed(0)
    model = Shop(OLD, dtype)
    optimizer = make(model.parameters())
    step(model, optimizer)
    return model, optimizer


def state(model, optimizer):
    return copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_example_runs(tmp_path):
    assert run_example("pytorch.md", tmp_path, "A model in memory")["report"].tensors


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (torch.optim.Adam, torch.float32),
        (lambda given: torch.optim.AdamW(given, fused=True, amsgrad=True), torch.bfloat16),
        (lambda given: torch.optim.Adagrad(given, initial_accumulator_value=0.1), torch.float64),
        (lambda given: torch.optim.SGD(given, momentum=0.9), torch.float32),
        (torch.optim.Adafactor, torch.float32),
        (torch.optim.ASGD, torch.float32),
    ],
)
def test_the_next_step_equals_that_of_the_file_output(tmp_path, make, dtype):
    model, optimizer = trained(make, dtype)
    last_loss = step(model, optimizer)  # Its graph is still alive, as in a training loop.
    torch.save({**model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path / "old.pt")
    files = {"source": tmp_path / "old.pt", "output": tmp_path / "new.pt", "slots_in_order": True}
    warmstart.run({**JOB, **files})
    saved, loaded = torch.load(tmp_path / "new.pt"), Shop(NEW, dtype)
    its_optimizer = make(loaded.parameters())
    its_optimizer.load_state_dict(saved.pop("optimizer"))
    loaded.load_state_dict(saved)
    table = model.items.weight

    report = warmstart.remap_module(model, JOB, optimizer)

    assert (report.vocabularies["items"].num_rows, report.warnings) == (7, [])
    assert table is model.items.weight is model.head.weight
    assert str(model) == str(loaded)
    assert step(model, optimizer) == step(loaded, its_optimizer) != last_loss
    assert_equal(state(model, optimizer), state(loaded, its_optimizer))


def with_nan(model):
    model.head.bias.data[0] = float("nan")


@pytest.mark.parametrize(
    ("keys", "prepare", "message"),
    [
        ({"tensors": JOB["tensors"][:2]}, None, "'seen'.*would stay in the old order"),
        ({}, with_nan, "hold NaN"),
        ({"vocabularies": {"items": {"old": OLD[1:], "new": NEW}}}, None, "has 5 rows"),
        ({"vocabularies": {"items": {"old": OLD, "new": NEW[1:]}}}, None, "padding_idx"),
        ({"vocabularies": {"items": {"old": OLD, "new": NEW, "mode": "append"}}}, None, "save_vo"),
        ({}, lambda m: setattr(m, "ids", {t: row for row, t in enumerate(OLD)}), "'ids' has a"),
        ({}, lambda m: setattr(m, "config", SimpleNamespace(names=np.array(OLD))), "config.names"),
        ({}, lambda m: setattr(m, "prior", torch.ones(5)), "'prior'"),
        ({}, lambda m: setattr(m, "pair", (1, torch.ones(5))), "'pair.1'"),
        ({}, lambda m: m.register_buffer("mask", torch.ones(5), persistent=False), "'mask'"),
        ({}, lambda m: m.register_buffer("part", m.items.weight.data[:2]), "share stored values"),
        ({}, lambda m: setattr(m, "seen", m.seen.to_sparse()), "to_dense"),
        ({"exclude": ["mix.bias"]}, None, "cannot do without"),
        ({"output": "new.pt"}, None, "`output` is for files"),
    ],
)
def test_a_refusal_leaves_everything_as_it_was(keys, prepare, message):
    model, optimizer = trained()
    if prepare:
        prepare(model)
    before, described, gradient = state(model, optimizer), str(model), model.items.weight.grad
    with pytest.raises(warmstart.WarmstartError, match=message):
        warmstart.remap_module(model, {**JOB, **keys}, optimizer)
    torch.testing.assert_close(state(model, optimizer), before, rtol=0, atol=0, equal_nan=True)
    assert str(model) == described
    assert model.items.weight.grad is gradient


def test_a_dry_run_changes_nothing():
    model, optimizer = trained()
    before = state(model, optimizer)
    report = warmstart.remap_module(model, {**JOB, "dry_run": True}, optimizer)
    assert (report.dry_run, report.tensors[0].shape, model.head.out_features) == (True, [7], 5)
    assert_equal(state(model, optimizer), before)


def test_append_saves_its_vocabulary(tmp_path):
    model, optimizer = trained()
    items = {"old": OLD, "new": NEW, "mode": "append", "save_vocab": tmp_path / "items.txt"}
    warmstart.remap_module(model, {**JOB, "vocabularies": {"items": items}}, optimizer)
    assert (tmp_path / "items.txt").read_text().split() == [*OLD, "jar", "cup", "pot"]
    assert model.items.num_embeddings == 8
    assert not verify(tmp_path / "items.txt").doubts


def test_the_model_s_own_maps_and_sizes_are_rewritten():
    model, optimizer = trained()
    shared = model.item2idx = {token: row for row, token in enumerate(OLD)}
    model.config = SimpleNamespace(dtype=None, n_items=5, names=np.array(OLD), lists={"a": [*OLD]})
    model.names = tuple(OLD)
    new = [*NEW, "a much longer name"]
    stored = ["item2idx", "config.names", "config.lists.a", "names"]
    items = {"stored_in": stored, "size_in": "config.n_items", "new": new}
    job = {**JOB, "vocabularies": {"items": items}}
    with_nan(model)
    with pytest.raises(warmstart.InitError):
        warmstart.remap_module(model, job, optimizer)
    assert ([*shared], model.config.n_items) == (OLD, 5)
    model.head.bias.data.zero_()

    assert warmstart.remap_module(model, job, optimizer).warnings == []

    assert model.item2idx is shared
    assert shared == {token: row for row, token in enumerate(new)}
    assert model.config.names.tolist() == model.config.lists["a"] == new
    assert (model.names, model.config.n_items) == (tuple(new), 8)


def test_an_encoder_stays_sorted_and_a_buffer_of_keys_follows():
    model = nn.Embedding(3, 8)
    model.encoder = SimpleNamespace(classes_=np.array([4, 17, 90], np.int32))
    model.register_buffer("keys", torch.tensor([4, 17, 90]))
    old = model.weight.detach().clone()
    items = {"stored_in": ["encoder", "keys"], "new": [90, 5, 4, 100]}
    job = {"vocabularies": {"items": items}, "tensors": [{"name": "weight", "rows": "items"}]}
    warmstart.remap_module(model, job)
    assert model.encoder.classes_.tolist() == model.keys.tolist() == [4, 5, 90, 100]
    assert_equal(model.weight[[0, 2]], old[[0, 2]])


def test_state_follows_its_own_table_among_several_optimizers_and_namesakes():
    model = nn.Module()
    model.emb, model.user = nn.Embedding(5, 8, sparse=True), nn.Module()
    model.user.emb, model.other = nn.Embedding(5, 8), nn.Embedding(5, 8)
    centres = nn.Parameter(torch.ones(5, 2))
    sparse = torch.optim.SparseAdam(model.emb.parameters())
    dense = torch.optim.Adam([{"params": [centres]}, {"params": model.other.parameters()}])
    ids = torch.tensor([0, 4, 4])
    (model.emb(ids).sum() + model.other(ids).sum() + centres.sum()).backward()
    sparse.step(), dense.step()
    moments = sparse.state[model.emb.weight]["exp_avg"].clone()
    tensors = [{"name": name, "rows": "items"} for name in ("emb.weight", "optimizer.1.params.0")]
    job = {**JOB, "tensors": tensors, "unchanged": ["user.*", "other.*"]}
    warmstart.remap_module(model, job, [sparse, dense])
    assert_equal(sparse.state[model.emb.weight]["exp_avg"][[3, 1]], moments[[0, 4]])
    assert [len(dense.state[p]["exp_avg"]) for p in (centres, model.other.weight)] == [7, 5]


def test_excluded_state_starts_afresh():
    model = Shop(OLD)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
    optimizer.step(lambda: step(model))
    with pytest.raises(warmstart.AmbiguousTensorError) as caught:
        warmstart.remap_module(model, JOB, optimizer)
    warmstart.remap_module(model, {**JOB, **offered(caught.value, "exclude")}, optimizer)
    optimizer.step(lambda: step(model))
    assert len(optimizer.state[model.items.weight]["d"]) == sum(
        p.numel() for p in model.parameters()
    )


def test_an_excluded_attribute_is_removed():
    model = Shop(OLD)
    model.catalogue = pd.DataFrame({"price": 1.5, "sku": OLD})
    with pytest.raises(warmstart.StaleEntryError) as caught:
        warmstart.remap_module(model, JOB)
    warmstart.remap_module(model, {**JOB, **offered(caught.value, "exclude")})
    assert not hasattr(model, "catalogue")


def test_the_sizes_of_normalised_and_transposed_layers_follow():
    def layers(count):
        normalised = nn.utils.parametrizations.weight_norm(nn.Linear(8, count))
        return nn.Sequential(normalised, nn.ConvTranspose1d(8, count, 1, bias=False))

    model, tensors = layers(5), [{"name": "0.*", "rows": "items"}, {"name": "1.*", "cols": "items"}]
    warmstart.remap_module(model, {**JOB, "tensors": tensors})
    assert str(model) == str(layers(7))


@pytest.mark.parametrize("is_live", [True, False])
def test_the_sizes_of_layers_over_one_hot_tokens_follow(tmp_path, is_live):
    def layers(count):
        return nn.Sequential(nn.LayerNorm(count), nn.PReLU(count), nn.GRU(count, 2))

    model = layers(5)
    job = {**JOB, "tensors": [{"name": "[01].*", "rows": "items"}]}
    job["tensors"].append({"name": "2.weight_ih_l0", "cols": "items"})
    if is_live:
        warmstart.remap_module(model, job)
    else:
        torch.save(model, tmp_path / "old.pt")
        warmstart.run({**job, "source": tmp_path / "old.pt", "output": tmp_path / "new.pt"})
        model = torch.load(tmp_path / "new.pt", weights_only=False)
    assert str(model) == str(layers(7))
    assert model(torch.eye(7))[0].shape == (7, 2)


def test_the_size_of_a_module_without_a_weight_of_its_own_is_doubted(tmp_path):
    model = Shop(OLD)
    model.num_embeddings = 5
    torch.save(model, tmp_path / "old.pt")
    with pytest.raises(warmstart.StaleEntryError, match=r'size_in: \["num_embeddings"\]'):
        warmstart.run({**JOB, "source": tmp_path / "old.pt", "output": tmp_path / "new.pt"})
    with pytest.raises(warmstart.StaleEntryError, match=r'size_in: \["num_embeddings"\]'):
        warmstart.remap_module(model, JOB)


@dataclass(slots=True)
class Slotted:
    ids: dict


@dataclass
class Tokenizer:
    ids: dict

    def __call__(self, token):
        return self.ids[token]


@pytest.mark.parametrize(
    ("name", "holder"),
    [("maps", lambda ids: (ids, 3)), ("maps", Slotted), ("maps", Tokenizer), ("_maps", Tokenizer)],
)
def test_a_map_is_found_whatever_holds_it(name, holder):
    model, ids = Shop(OLD), {token: row for row, token in enumerate(OLD)}
    setattr(model, name, holder(ids))
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        warmstart.remap_module(model, JOB)
    items = {"new": NEW, **offered(refusal.value, "stored_in")}
    warmstart.remap_module(model, {**JOB, "vocabularies": {"items": items}})
    assert ids == {token: row for row, token in enumerate(NEW)}


def test_a_frozen_table_under_inference_mode_stays_frozen_and_usable():
    model, _ = trained()
    model.items.weight.requires_grad_(False)
    with torch.inference_mode():
        warmstart.remap_module(model, JOB)
    step(model)
    assert (model.items.weight.grad, model.head.bias.grad.shape) == (None, (7,))


def test_other_arguments_are_refused():
    model = Shop(OLD)
    for arguments in ([model.state_dict(), JOB], [model, JOB, {}]):
        with pytest.raises(warmstart.ArgumentError):
            warmstart.remap_module(*arguments)
    with pytest.raises(warmstart.UnsupportedError, match="meta device"):
        warmstart.remap_module(model.to("meta"), JOB)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int64, torch.complex64]
)
def test_a_tensor_gives_a_tensor_with_the_same_bits(dtype):
    bits = torch.randint(0, 256, (5, 3 * dtype.itemsize), dtype=torch.uint8)
    new = warmstart.remap(bits.view(dtype).T, OLD, NEW, axis=1, init="zeros")
    assert (new.dtype, new.shape) == (dtype, (3, 7))
    assert_equal(new.T.contiguous().view(torch.uint8)[[0, 1, 3, 4]], bits[[2, 4, 0, 3]])


def test_a_parameter_with_an_alignment_of_tensors():
    table = nn.Parameter(torch.tensor([1.0, 2.0, 6.0], dtype=torch.bfloat16))
    alignment = warmstart.align(torch.tensor([17, 4, 90]), torch.tensor([90.0, 5.0, 4.0]))
    assert_equal(warmstart.remap(table, alignment), torch.tensor([6, 3, 2], dtype=torch.bfloat16))
