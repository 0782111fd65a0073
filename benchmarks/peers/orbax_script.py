"""The script that JAX users write: restore the tree, gather its rows, and save it.

Arguments: the checkpoint, the old vocabulary, the new vocabulary, the output.
With an npy file and an output only, it saves that table as a trainer on up to 8 devices would.
"""

import math
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

source, *vocabularies, output = (Path(argument).absolute() for argument in sys.argv[1:])

if vocabularies:
    old_tokens, new_tokens = (path.read_bytes().splitlines() for path in vocabularies)
    row_of = {token: row for row, token in enumerate(old_tokens)}
    old_ids = np.array([row_of.get(token, -1) for token in new_tokens])
    as_numpy = {"array": ocp.RestoreArgs(restore_type=np.ndarray)}
    table = ocp.PyTreeCheckpointer().restore(source, restore_args=as_numpy)["array"][old_ids]
    is_new = old_ids < 0
    shape = (np.count_nonzero(is_new), table.shape[1])
    table[is_new] = 0.02 * np.random.default_rng(0).standard_normal(shape, np.float32)
else:
    table = np.load(source, mmap_mode="r")
    jax.config.update("jax_num_cpu_devices", math.gcd(8, len(table)))
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    table = jax.device_put(table, jax.NamedSharding(mesh, jax.P("rows")))

with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(output, {"array": table})
