"""TorchRec's collision tables, grown and cut, and loaded by TorchRec itself."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor
from torchrec.modules import mc_modules as mc
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingCollection

import warmstart
from tests.stored.jobs import FRESH, inspect, verify

pytestmark = pytest.mark.heavy

CPU, EMPTY = torch.device("cpu"), 2**63 - 1
MODULE = "_managed_collision_collection._managed_collision_modules.skus"
WEIGHT = "_embedding_module.embeddings.skus.weight"
IDS, UNKNOWN = [900, 7, 2**40, 31, -5, 12_000, 64, 8], 555


def build(size, policy=mc.DistanceLFU_EvictionPolicy, module=None):
    tables = [EmbeddingConfig(size, 4, name="skus", feature_names=["item"])]
    module = module or mc.MCHManagedCollisionModule(size, CPU, policy(), eviction_interval=1)
    collisions = mc.ManagedCollisionCollection({"skus": module}, tables)
    return ManagedCollisionEmbeddingCollection(EmbeddingCollection(tables, device=CPU), collisions)


def vectors(model, ids):
    batch = KeyedJaggedTensor(["item"], torch.tensor(ids), lengths=torch.ones(len(ids)).int())
    return model(batch)[0]["item"].values()


def train(model, optimizer, ids):
    optimizer.zero_grad()
    (vectors(model.train(), ids) - 1).square().sum().backward()
    optimizer.step()
    model.eval()


def trained(folder, policy=mc.DistanceLFU_EvictionPolicy):
    model = build(16, policy)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for stop in (8, 3, 5, 2):
        train(model, optimizer, IDS[:stop])
    torch.save({**model.state_dict(), "optimizer": optimizer.state_dict()}, folder / "in.pt")
    return model


def job(folder, source="in.pt", tensors=(), **vocabulary):
    items = {"stored_in": MODULE, **vocabulary}
    paths = {"source": folder / source, "output": folder / source.replace("in", "out")}
    return {**paths, "vocabularies": {"items": items}, "tensors": list(tensors)}


def loaded(folder, size, policy=mc.DistanceLFU_EvictionPolicy):
    verify(folder / "out.pt")
    state, model = torch.load(folder / "out.pt"), build(size, policy).eval()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(state.pop("optimizer"))
    model.load_state_dict(state)
    return model, optimizer


def eviction_state(model, ids):
    module = model.get_submodule(MODULE)
    at = torch.searchsorted(module._mch_sorted_raw_ids, torch.tensor(ids))
    return {name: values[at].tolist() for name, values in module._mch_metadata.items()}


@pytest.mark.parametrize(
    "policy", [mc.LFU_EvictionPolicy, mc.LRU_EvictionPolicy, mc.DistanceLFU_EvictionPolicy]
)
@pytest.mark.parametrize("keys", [{"num_rows": 32}, {"new": {"num_rows": 32}}])
def test_a_table_grows_and_training_goes_on(tmp_path, policy, keys):
    old = trained(tmp_path, policy)
    warmstart.run(job(tmp_path, **keys))
    new, optimizer = loaded(tmp_path, 32, policy)
    assert torch.equal(vectors(new, [*IDS, UNKNOWN]), vectors(old, [*IDS, UNKNOWN]))
    assert eviction_state(new, IDS) == eviction_state(old, IDS)

    more = list(range(100, 123))
    train(new, optimizer, more)
    keys = new.get_submodule(MODULE)._mch_sorted_raw_ids
    assert keys.tolist() == [*sorted(IDS + more), EMPTY]
    assert new.get_submodule(MODULE)._mch_remapped_ids_mapping[-1] == 31


@pytest.mark.parametrize("size", [6, 16, 32])
def test_new_drops_and_adds_ids(tmp_path, size):
    old = trained(tmp_path)
    kept, rule = (
        IDS[4:7],
        {"name": WEIGHT, "rows": "items", "init": {"kind": "constant", "value": FRESH}},
    )
    warmstart.run(job(tmp_path, tensors=[rule], new=[99, *kept, 1], num_rows=size))
    new, _ = loaded(tmp_path, size)
    assert torch.equal(vectors(new, kept), vectors(old, kept))
    assert eviction_state(new, kept) == eviction_state(old, kept)
    assert (vectors(new, [99, 1]) == FRESH).all()
    assert torch.equal(vectors(new, IDS[:1]), vectors(old, [UNKNOWN]))


def test_append_keeps_the_ids_that_new_lacks(tmp_path):
    old = trained(tmp_path)
    warmstart.run(job(tmp_path, new=[99, 7], mode="append"))
    new, _ = loaded(tmp_path, 16)
    assert torch.equal(vectors(new, IDS), vectors(old, IDS))
    assert 99 in new.get_submodule(MODULE)._mch_sorted_raw_ids


def test_another_table_of_that_size_follows_its_own_keys(tmp_path):
    old = torch.nn.ModuleDict({"item": build(16), "user": build(16)})
    for part in old.values():
        train(part, torch.optim.SGD(part.parameters()), IDS)
    torch.save(old.state_dict(), tmp_path / "in.pt")
    warmstart.run(job(tmp_path, stored_in=f"item.{MODULE}", num_rows=32))
    new = torch.nn.ModuleDict({"item": build(32), "user": build(16)}).eval()
    new.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert all(torch.equal(vectors(new[key], IDS), vectors(old[key], IDS)) for key in old)


def test_the_draft_keeps_namesakes_apart_and_asks_for_their_optimizer_s_order(tmp_path):
    model = torch.nn.ModuleDict({"item": build(16), "user": build(16)})
    state = torch.optim.Adagrad(model.parameters()).state_dict()
    torch.save({"model": model.state_dict(), "optimizer": state}, tmp_path / "in.pt")
    facts = inspect(tmp_path / "in.pt", "--json")
    assert [rule["rows"] for rule in facts["job"]["tensors"]] == ["skus", "skus_2"]
    assert "slots_in_order" in facts["decide"][-1]


def test_a_live_table_changes_its_ids_but_not_its_size(tmp_path):
    model = trained(tmp_path)
    before, state = vectors(model, IDS[2:]), eviction_state(model, IDS[2:])
    items = {"stored_in": MODULE, "new": [1, *IDS[2:]]}
    with pytest.raises(warmstart.UnsupportedError, match="its size in place"):
        warmstart.remap_module(model, {"vocabularies": {"items": {**items, "num_rows": 32}}})
    warmstart.remap_module(model, {"vocabularies": {"items": items}})
    assert torch.equal(vectors(model, IDS[2:]), before)
    assert eviction_state(model, IDS[2:]) == state


def shards(size):
    whole = mc.MCHManagedCollisionModule(size, CPU, mc.LFU_EvictionPolicy(), eviction_interval=1)
    bounds = [0, -(-size // 2), size]
    return [whole.rebuild_with_output_id_range(bounds[at : at + 2], bounds) for at in (0, 1)]


def rows_in(shard, ids):
    batch = KeyedJaggedTensor(["item"], torch.tensor(ids), lengths=torch.ones(len(ids)).int())
    return shard(batch.to_dict())["item"].values()


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_each_shard_keeps_its_ids_and_its_row_for_unknown_ones(tmp_path):
    old, own = shards(16), [[9, 3, 5], [8, 2]]
    for shard, ids in zip(old, own, strict=True):
        rows_in(shard, ids)
    state = {f"{MODULE}.{name}": values for name, values in old[0].state_dict().items()}
    for name in (name for name in old[0].state_dict() if name.startswith("_mch")):
        state[f"{MODULE}.{name}"] = torch.cat([shard.state_dict()[name] for shard in old])
    dcp.save({**state, WEIGHT: torch.randn(16, 4)}, checkpoint_id=tmp_path / "in")
    report = warmstart.run(job(tmp_path, "in", new=[2, 3, 5, 8, 9, 77], num_rows=31))
    assert "1 new ids get no row yet" in report.warnings[0]

    before, after = (warmstart.open_checkpoint(tmp_path / name) for name in ("in", "out"))
    for was, now, ids, part in zip(old, shards(31), own, (slice(16), slice(16, 31)), strict=True):
        values = {name: after[f"{MODULE}.{name}"].read() for name in now.state_dict()}
        now.load_state_dict(
            {n: torch.tensor(v[part] if "_mch" in n else v) for n, v in values.items()}
        )
        old_rows, new_rows = (rows_in(x.eval(), [*ids, UNKNOWN]).numpy() for x in (was, now))
        assert (after[WEIGHT].read()[new_rows] == before[WEIGHT].read()[old_rows]).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"num_rows": 8}, "to at least 9"),
        ({"new": [7, "x"]}, "'x' is not spelled as one"),
        ({"new": [7, EMPTY]}, "marks a free place"),
        ({"old": [7, 8]}, "other ids than `old`"),
    ],
)
def test_what_the_table_cannot_hold_is_refused(tmp_path, keys, message):
    trained(tmp_path)
    with pytest.raises(warmstart.WarmstartError, match=message):
        warmstart.run(job(tmp_path, **keys))


@pytest.mark.parametrize("keys", [{}, {"unchanged": [f"{MODULE}.*"]}])
def test_the_weights_do_not_move_without_their_keys(tmp_path, keys):
    trained(tmp_path)
    sides = {"stored_in": [], "old": list(range(16)), "new": list(range(16))[::-1]}
    with pytest.raises(warmstart.StaleEntryError, match=f"stored_in: .*{MODULE}"):
        warmstart.run(job(tmp_path, tensors=[{"name": WEIGHT, "rows": "items"}], **sides) | keys)


@pytest.mark.parametrize(
    "keys", [{"num_rows": 32}, {"stored_in": [], "old": range(16), "new": range(32)}]
)
def test_a_hashed_table_is_refused_by_name(tmp_path, keys):
    module = HashZchManagedCollisionModule(16, CPU, total_num_buckets=1)
    torch.save(build(16, module=module).state_dict(), tmp_path / "in.pt")
    with pytest.raises(warmstart.UnsupportedError, match="HashZchManagedCollisionModule"):
        warmstart.run(job(tmp_path, tensors=[{"name": WEIGHT, "rows": "items"}], **keys))


def test_inspect_drafts_the_job_of_a_collision_module(tmp_path):
    old, draft = trained(tmp_path), inspect(tmp_path / "in.pt", "--json")["job"]
    assert draft["vocabularies"] == {"skus": {"stored_in": [MODULE], "num_rows": 16}}
    draft["vocabularies"]["skus"]["num_rows"] = 32
    warmstart.run(draft | {"output": tmp_path / "out.pt"})
    assert torch.equal(vectors(loaded(tmp_path, 32)[0], IDS), vectors(old, IDS))
