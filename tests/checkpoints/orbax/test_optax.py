"""New rows of optax's state hold what `init` gives them, and the others move with their tokens."""

import numpy as np
import pytest

import warmstart
from tests.checkpoints.jobs import remap, rows, taken
from tests.support.tensors import assert_same_bits

pytestmark = pytest.mark.heavy
NEW = np.random.default_rng(0).permutation(50)[:44].tolist()
OPTIMIZERS = {
    "amsgrad": lambda o: o.amsgrad(0.01),
    "momentum": lambda o: o.sgd(0.01, momentum=0.9),
    "adagrad": lambda o: o.adagrad(0.01),
    "rmsprop": lambda o: o.rmsprop(0.01, centered=True, momentum=0.9),
    "adadelta": lambda o: o.adadelta(0.01),
    "adan": lambda o: o.adan(0.01),
    "lion": lambda o: o.lion(0.01),
    "novograd": lambda o: o.novograd(0.01),
    "adafactor": lambda o: o.adafactor(0.01, min_dim_size_to_factor=4, momentum=0.9),
    "unfactored": lambda o: o.adafactor(0.01),
    "schedule_free": lambda o: o.contrib.schedule_free_adamw(0.001),
    "wrapped": lambda o: o.MultiSteps(
        o.multi_transform(
            {"a": o.inject_hyperparams(o.adamw)(0.01), "b": o.set_to_zero()},
            {"embed": "a", "head": "a", "other": "b"},
        ),
        2,
    ),
}
TABLES = [*rows("params.embed.table"), {"name": "params.head", "cols": "v", "init": "zeros"}]


def trained(jx, optimizer, size, width=8):
    rng = np.random.default_rng(1)
    table, head, other = (
        rng.normal(size=shape).astype(np.float32) for shape in [(size, width), (width, size), (3,)]
    )
    params = {"embed": {"table": table}, "head": head, "other": other}
    gradients = jx.jax.tree.map(lambda p: rng.normal(size=p.shape).astype(p.dtype), params)
    gradients["embed"]["table"][-1] = gradients["head"][:, -1] = 0  # One token is never seen.
    state, update = optimizer.init(params), jx.jax.jit(optimizer.update)
    for _ in range(3):
        _, state = update(gradients, state, params)
    return {"params": params, "opt_state": state}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_follows_its_parameter(jx, tmp_path, name):
    optimizer, leaves = OPTIMIZERS[name](jx.optax), jx.jax.tree.leaves
    old = trained(jx, optimizer, 40)
    remap(jx.save(tmp_path / "in", old), tmp_path / "out", 40, NEW, TABLES)
    params = {"embed": {"table": np.zeros((44, 8), "f4")}, "head": np.zeros((8, 44), "f4")}
    params["other"] = old["params"]["other"]
    fresh = {"params": params, "opt_state": optimizer.init(params)}
    new = jx.restore(tmp_path / "out", fresh)
    for before, start, after in zip(leaves(old), leaves(fresh), leaves(new), strict=True):
        expected = before = np.asarray(before)
        if 40 in before.shape:
            expected = taken(before, NEW, before.shape.index(40), np.asarray(start).flat[0])
        assert_same_bits(np.asarray(after), expected)


@pytest.mark.parametrize(("least", "width", "old", "new"), [(4, 42, 40, 44), (128, 200, 120, 130)])
def test_factors_that_adafactor_would_choose_otherwise_are_refused(
    jx, tmp_path, least, width, old, new
):
    optimizer = jx.optax.adafactor(0.1, min_dim_size_to_factor=least)
    job = (jx.save(tmp_path / "in", trained(jx, optimizer, old, width)), tmp_path / "out")
    with pytest.raises(warmstart.ShapeError, match="other factors") as raised:
        remap(*job, old, range(new), TABLES)
    patterns = ["opt_state.0?v*.embed.table", "opt_state.0?v*.head"]
    assert all(pattern in str(raised.value) for pattern in patterns)
    remap(*job, old, range(new), TABLES, exclude=patterns)
    assert jx.restore(job[1])["opt_state"][0]["v_row"].keys() == {"other"}


def test_each_train_state_keeps_its_own_moments_and_a_module_called_mu_is_none(jx, tmp_path):
    def train_state():
        table = np.ones((40, 2), np.float32)
        return {"params": {"table": table}, "opt_state": [{"mu": {"table": table}}]}

    tree = {"actor": train_state(), "critic": train_state(), "vae": {"mu": {"table": np.ones(40)}}}
    job = (jx.save(tmp_path / "in", tree), tmp_path / "out", 40, NEW, rows("actor.params.table"))
    with pytest.raises(warmstart.WarmstartError, match="vae.mu.table"):
        remap(*job, unchanged=["critic.params.table"])
    report = remap(*job, unchanged=["critic.params.table", "vae.*"])
    moved = {tensor.name for tensor in report.tensors if tensor.action == "remapped"}
    assert moved == {"actor.params.table", "actor.opt_state.0.mu.table"}
