import os
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def jx():
    """JAX with four CPU devices, Orbax and optax."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import optax
    import orbax.checkpoint as ocp

    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.sharding.Mesh(jax.devices(), ("devices",))

    def sharded(array, *axes):
        return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*axes)))

    def save(path, tree, **options):
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)) as checkpointer:
            checkpointer.save(path, tree)
        return path

    def restore(path, target=None):
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(path, target)

    return SimpleNamespace(
        jax=jax, optax=optax, ocp=ocp, sharded=sharded, save=save, restore=restore
    )
