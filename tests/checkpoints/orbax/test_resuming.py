"""Real Orbax restores each output, and real optax steps on from it."""

import numpy as np
import pytest

import warmstart
from tests.checkpoints.jobs import remap, rows, taken, tokens
from tests.support.recipes import run_recipe
from tests.support.tensors import assert_same_bits, random_bits, read_all
from warmstart._job.settings import Settings
from warmstart._run.verify import verify

pytestmark = pytest.mark.heavy
NEW = np.random.default_rng(0).permutation(56)[:44].tolist()
TABLES = [
    {"name": "state.params.params.embed.embedding", "rows": "v", "init": "zeros"},
    {"name": "state.params.params.head.kernel", "cols": "v", "init": "zeros"},
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def train_state(jx, size):
    embedding = jx.sharded(normal(size, 8), "devices")
    kernel = jx.sharded(normal(8, size).astype("bfloat16"), None, "devices")
    layers = {"embed": {"embedding": embedding}, "head": {"kernel": kernel}}
    params = {"params": {**layers, "v": {"kernel": jx.sharded(normal(8, 8))}}}
    opt_state = jx.optax.adam(0.1).init(params)
    opt_state = (opt_state[0]._replace(count=jx.sharded(opt_state[0].count)), opt_state[1])
    return {"step": 0, "params": params, "opt_state": opt_state}


def stepped(jx, state):
    updates, opt_state = jx.optax.adam(0.1).update(state["params"], state["opt_state"])
    params = jx.optax.apply_updates(state["params"], updates)
    return {"step": state["step"] + 1, "params": params, "opt_state": opt_state}


@pytest.fixture(scope="module")
def run(jx, tmp_path_factory):
    """A manager's folder with two steps, and the state of the later one."""
    folder, args = tmp_path_factory.mktemp("orbax") / "run", jx.ocp.args
    state = train_state(jx, 40)
    with jx.ocp.CheckpointManager(folder, metadata={"owner": "search"}) as manager:
        for step in (9, 10):
            state = stepped(jx, state)
            items = args.Composite(
                state=args.StandardSave(state),
                extra=args.PyTreeSave({"key": jx.jax.random.key(3), "note": "hi", "none": None}),
                data=args.JsonSave({"epoch": 2}),
                seen=args.ArraySave(np.arange(3)),
            )
            manager.save(step, args=items)
    return folder, state


def test_a_sharded_train_state_resumes_with_its_rows_and_moments(jx, run, tmp_path):
    (source, old), args, output = run, jx.ocp.args, tmp_path / "new"
    report = remap(source, output, 40, NEW, TABLES)
    assert sum(tensor.action == "remapped" for tensor in report.tensors) == 6
    assert verify(str(output), Settings()).compared_with_source
    assert remap(source, output, 40, NEW, TABLES).reused
    remap(source, output, 40, NEW, TABLES, overwrite=True)

    options = jx.ocp.CheckpointManagerOptions(cleanup_tmp_directories=True)
    with jx.ocp.CheckpointManager(output, options=options) as manager:
        assert manager.all_steps() == [10]
        assert manager.metadata().custom_metadata == {"owner": "search"}
        target = train_state(jx, 44)
        wanted = args.Composite(
            state=args.StandardRestore(target),
            extra=args.PyTreeRestore(),
            data=args.JsonRestore(),
            seen=args.ArrayRestore(),
        )
        found = manager.restore(10, args=wanted)
        new = found.state
        manager.save(11, args=args.Composite(state=args.StandardSave(stepped(jx, new))))
    for before, after in zip(*map(jx.jax.tree.leaves, (old, new)), strict=True):
        before = np.asarray(before)
        expected = taken(before, NEW, before.shape.index(40)) if 40 in before.shape else before
        assert_same_bits(np.asarray(after), expected)
    assert len(new["params"]["params"]["embed"]["embedding"].sharding.device_set) == 4
    assert found.extra == {"key": jx.jax.random.key(3), "note": "hi", "none": None}
    assert (found.data, found.seen.tolist()) == ({"epoch": 2}, [0, 1, 2])
    assert read_all(output)["state.opt_state.0.count"] == 3
    with pytest.raises(warmstart.OutputExistsError, match="11/"):
        remap(source, output, 40, NEW, TABLES, overwrite=True)


@pytest.mark.parametrize("source", ["", "10"])
def test_an_output_that_is_named_like_a_step_is_one(jx, run, tmp_path, source):
    remap(run[0] / source, tmp_path / "12", 40, NEW, TABLES)
    options = jx.ocp.options.AtomicityOptions(mode=jx.ocp.options.AtomicityMode.COMMIT_FILE)
    assert jx.ocp.path.step.is_path_finalized(tmp_path / "12", atomicity_options=options)
    assert jx.ocp.CheckpointManager(tmp_path).latest_step() == 12
    restored = jx.restore(tmp_path / "12/state")["params"]["params"]["head"]["kernel"]
    assert restored.sharding.shard_shape(restored.shape) == (8, 11)


def test_an_axis_that_its_shards_no_longer_divide_is_recorded_whole(jx, run, tmp_path):
    tables = [{**rule, "name": rule["name"].removeprefix("state.")} for rule in TABLES]
    report = remap(run[0] / "9/state", tmp_path / "out", 40, NEW[:43], tables)
    assert any("pad_to_multiple" in warning for warning in report.warnings)
    restored = jx.restore(tmp_path / "out")["params"]["params"]["embed"]["embedding"]
    assert restored.sharding.shard_shape(restored.shape) == (43, 8)


def test_excluded_and_renamed_leaves_give_a_tree_that_restores(jx, run, tmp_path):
    job = {"source": run[0] / "10", "output": tmp_path / "a/10"}
    rename = [{"pattern": r"state\.params\.params\.embed\.(.*)", "to": r"state.params.params.e.\1"}]
    warmstart.run({**job, "rename": rename, "exclude": ["seen.*"]})
    state = jx.restore(tmp_path / "a/10/state")
    assert state["opt_state"][0]["mu"]["params"].keys() == {"e", "head", "v"}
    assert not (tmp_path / "a/10/seen").exists()
    assert "seen" not in jx.ocp.CheckpointManager(tmp_path / "a").metadata(10).item_handlers
    warmstart.run({**job, "output": tmp_path / "b", "exclude": ["state.opt_state.*"]})
    assert jx.restore(tmp_path / "b/state").keys() == {"params", "step"}
    lists = jx.save(tmp_path / "lists", {"a": [np.ones(1) * n for n in range(12)]})
    warmstart.run({"source": lists, "output": tmp_path / "c", "exclude": ["a.1"]})
    assert [a and a[0] for a in jx.restore(tmp_path / "c")["a"]][1:] == [None, *range(2, 12)]
    with pytest.raises(warmstart.OutputFormatError, match="none of the checkpoint's items"):
        rename = [{"pattern": "state.step", "to": "step"}]
        warmstart.run({**job, "output": tmp_path / "d", "rename": rename})


def test_another_format_becomes_a_tree(jx, tmp_path):
    from safetensors.numpy import save_file

    names = ["float32", "bfloat16", "float8_e4m3fn", "bool", "complex64"]
    arrays = {f"layer.{name}": random_bits((3, 2), name) for name in names} | {"a/b": normal(2)}
    save_file(arrays, tmp_path / "in")
    warmstart.run({"source": tmp_path / "in", "output": tmp_path / "out", "format": "orbax"})
    tree = jx.restore(tmp_path / "out")
    assert_same_bits(tree["a/b"], arrays["a/b"])
    for name in names:
        assert_same_bits(tree["layer"][name], arrays[f"layer.{name}"])


def test_the_newer_api_loads_the_output(jx, tmp_path):
    from orbax.checkpoint import v1

    v1.save(tmp_path / "in", {"table": normal(40, 2)})
    remap(tmp_path / "in", tmp_path / "out", 40, NEW, rows("state.table"))
    assert_same_bits(v1.load(tmp_path / "out")["table"], taken(normal(40, 2), NEW))


def test_a_vocabulary_in_a_json_item_is_refused_or_rewritten(jx, tmp_path):
    old, args = tokens(range(40)), jx.ocp.args
    meta = {"items": old, "ids": {t: i for i, t in enumerate(old)}, "model": {"num_items": 40}}
    with jx.ocp.CheckpointManager(tmp_path / "in") as manager:
        tree = args.PyTreeSave({"table": normal(40, 2), "names": old})
        items = args.Composite(state=tree, meta=args.JsonSave(meta))
        manager.save(1, args=items, custom_metadata={"labels": old, "run": 7})
    job = (tmp_path / "in", tmp_path / "out", 40, NEW, rows("state.table"))
    with pytest.raises(warmstart.StaleEntryError) as raised:
        remap(*job)
    for name in (
        "meta.items",
        "meta.ids",
        "meta.model.num_items",
        "state.names",
        "metadata.labels",
    ):
        assert name in str(raised.value)
    stored = {"stored_in": ["meta.items", "meta.ids"], "size_in": "meta.model.num_items"}
    remap(*job, stored, exclude=["state.names", "custom_metadata.labels"])
    manager = jx.ocp.CheckpointManager(tmp_path / "out")
    found = manager.restore(1)
    ids = {token: row for row, token in enumerate(tokens(NEW))}
    assert found.meta == {"items": tokens(NEW), "ids": ids, "model": {"num_items": 44}}
    assert found.state.keys() == {"table"}
    assert manager.metadata(1).custom_metadata == {"run": 7}


def test_the_recipe_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    run_recipe("recipes/orbax.md", tmp_path)
    old, new = read_all(tmp_path / "monday"), read_all(tmp_path / "tuesday/1")
    for name in ("params.embed.embedding", "opt_state.0.nu.head.bias"):
        assert_same_bits(new[name][[0, 2, 3]], old[name][[2, 0, 1]])
    assert read_all(tmp_path / "tuesday")["opt_state.0.count"] == 2
