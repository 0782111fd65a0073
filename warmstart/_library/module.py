"""Remap a live torch module and its optimizer, in place."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from warmstart._core.errors import ArgumentError, JobError
from warmstart._engine.runner import ThreadRunner
from warmstart._job.model import Job
from warmstart._job.report import Report
from warmstart._library.live.model import FORMAT, LiveModel
from warmstart._library.live.tensors import is_torch
from warmstart._library.load import load_plan
from warmstart._library.run import with_settings
from warmstart._planner.context import job_context
from warmstart._planner.outputs import check_order_is_kept
from warmstart._planner.plan import Expansion, make_plan
from warmstart._planner.sources import Source, Sources
from warmstart._run.existing import prepare_destinations
from warmstart._run.job import measured, write_plan

_FILE_KEYS = (
    "source", "output", "format", "companions", "include", "rename", "rnn", "tokenizer", "labels"
)  # fmt: skip
_SAVING_KEYS = ("vocabularies", "overwrite", "dry_run")


def remap_module(model: Any, job: Mapping[str, Any], optimizer: Any = None) -> Report:
    """Move the rows of `model`, and of its `optimizer` or list of optimizers, as `job` says.

    The job has no `source` or `output`, and names tensors as `model.state_dict()` does. If it is
    refused, nothing has changed.
    """
    _check_model(model)
    stated, settings = with_settings({**_keys(job), "source": "model"}, None, None, None, None)
    live = LiveModel(model, _optimizers(optimizer))
    sources = Sources(Source(live.checkpoint, format=FORMAT))
    with job_context(stated, settings) as context, sys.modules["torch"].inference_mode(False):
        # No later run could find the model, so the saved files' manifest leaves it out.
        aligning = {key: getattr(context.job, key) for key in _SAVING_KEYS}
        saving = replace(context, job=Job.model_construct(**aligning))
        saves = any(v.save_vocab or v.save_map for v in stated.vocabularies.values())
        saves = saves and not prepare_destinations(saving)
        plan = make_plan(context, Expansion(sources))
        check_order_is_kept(stated, plan)
        changes = live.check(plan, stated)
        arrays, report = load_plan(context, plan, with_copies=False)
        measured(report, context)
        changes += live.new_values(arrays)
        if saves:
            write_plan(saving, plan, ThreadRunner())
    # Nothing can fail from here on.
    for change in () if stated.dry_run else changes:
        change()
    return report


def _keys(job: object) -> Mapping[str, Any]:
    if not isinstance(job, Mapping):
        raise JobError(
            f"The job is a {type(job).__name__}. Give a dict with `vocabularies` and `tensors`."
        )
    for key in filter(job.get, _FILE_KEYS):
        raise JobError(
            f"`{key}` is for files, and remap_module changes the model in place. Remove the key, "
            "or call warmstart.run."
        )
    return job


def _check_model(model: Any) -> None:
    if not is_torch(model, "nn", "Module"):
        raise ArgumentError(f"model is a {type(model).__name__}. Give a torch.nn.Module.")
    for module in model.modules():
        is_wrapper = is_torch(module, "nn", "parallel", "DistributedDataParallel")
        is_wrapper |= is_torch(module, "distributed", "fsdp", "FullyShardedDataParallel")
        if is_wrapper or is_torch(module, "jit", "ScriptModule"):
            raise ArgumentError(
                f"The model is or holds a {type(module).__name__}, which keeps the old shapes. "
                "Remap the plain module, and then wrap it."
            )


def _optimizers(given: object) -> dict[str, Any]:
    found = {} if given is None else {"optimizer": given}
    if isinstance(given, list | tuple):
        found = {f"optimizer.{index}": optimizer for index, optimizer in enumerate(given)}
    for name, optimizer in found.items():
        if not (hasattr(optimizer, "param_groups") and hasattr(optimizer, "state")):
            raise ArgumentError(
                f"{name} is a {type(optimizer).__name__}. Give a torch optimizer, or a list."
            )
    return found
