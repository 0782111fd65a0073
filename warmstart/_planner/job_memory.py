"""What a whole job will need, for a refusal that comes before all of its inputs are read."""

from contextlib import suppress

from warmstart._checkpoints.registry import checkpoint_memory
from warmstart._core.errors import WarmstartError
from warmstart._core.sizes import MIB
from warmstart._core.storage import Storage
from warmstart._job.model import Job
from warmstart._vocab.needs import memory_for_vocabularies

_MOVING_BYTES = 16 * MIB
FEATURES_BYTES = 256 * MIB
"""Enough to read a table of attributes and fit to it, unless rows or vectors are very wide."""


def features_memory(job: Job) -> int:
    inits = (init for rule in job.tensors for init in (rule.init, rule.slot_init))
    kinds = {step.kind for init in inits if init for step in init.chain}
    return FEATURES_BYTES * ("features" in kinds)


def job_memory(job: Job, storage: Storage) -> int:
    """A folder that is in an output's place counts too, since it is opened to see what it is."""
    later = _MOVING_BYTES + features_memory(job)
    needed = memory_for_vocabularies([*job.vocabularies.values()], storage, later)
    for source, output in [
        (job.source, job.output),
        *((c.source, c.output) for c in job.companions),
    ]:
        with suppress(WarmstartError):  # What is wrong with it is told when it is read.
            needed += checkpoint_memory(storage, source) if source else 0
            if output and storage.is_folder(output):
                needed += checkpoint_memory(storage, output)
    return needed
