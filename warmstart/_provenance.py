"""What an output was made from: writing that down, and recognising it on a rerun."""

import json
from collections.abc import Sequence
from importlib.metadata import version

from warmstart._checksums import is_whole
from warmstart._engine.writing import Receipt
from warmstart._errors import InputChangedError, WarmstartError
from warmstart._job import Job, job_keys, parse_job
from warmstart._manifest import (
    CheckpointRecord,
    FileRecord,
    Manifest,
    TensorRecord,
    file_fingerprint,
    fingerprint,
    read_manifest,
    to_stored_path,
)
from warmstart._planner.context import JobContext
from warmstart._planner.outputs import Output
from warmstart._planner.plan import Plan
from warmstart._protocols import Storage
from warmstart._report import Report
from warmstart._urls import child

_KEYS_WITHOUT_EFFECT = {"max_memory", "max_rows_in_memory", "overwrite", "dry_run"}


def input_fingerprints(context: JobContext, plan: Plan) -> dict[str, str]:
    """Each checkpoint's files or folder, and every other file that has been read."""
    storage = context.storage
    stated = [url for checkpoint in plan.sources.checkpoints for url in checkpoint.inputs]
    found = {url: fingerprint(storage, url) for url in stated if url not in storage.files_read}
    folders = tuple(child(url, "") for url in found)
    for url, file in list(storage.files_read.items()):
        if not url.startswith(folders):
            found[url] = file_fingerprint(file)
    return found


def make_manifest(
    context: JobContext,
    plan: Plan,
    outputs: Sequence[Output],
    receipts: Sequence[Receipt],
    report: Report,
) -> Manifest:
    main = outputs[-1].url
    inputs = input_fingerprints(context, plan)
    for url in inputs.keys() & context.storage.files_read.keys():
        if fingerprint(context.storage, url) != inputs[url]:
            raise InputChangedError.of(url)
    written = list(zip(outputs, receipts, strict=True))
    return Manifest(
        warmstart_version=version("warmstart"),
        job=job_keys(context.job),
        owner=context.settings.owner,
        report=report,
        inputs=inputs,
        checkpoints=[
            _checkpoint_record(output, receipt, main)
            for output, receipt in written
            if output.entries is not None
        ],
        files=[
            FileRecord(
                path=to_stored_path(file.url, main), size=file.size, spans=receipt.spans[file.url]
            )
            for output, receipt in written
            for file in output.layout.files
        ],
    )


def _checkpoint_record(output: Output, receipt: Receipt, main: str) -> CheckpointRecord:
    entries = output.entries or {}
    checksums = {id(entries[name].step): checksum for name, checksum in receipt.tensors.items()}
    tensors = {
        name: TensorRecord(
            shape=list(entry.step.shape),
            dtype=entry.step.dtype.name,
            checksum=checksums.get(id(entry.step)),
        )
        for name, entry in entries.items()
    }
    path = to_stored_path(output.url, main)
    return CheckpointRecord(path=path, algorithm=output.layout.checksum, tensors=tensors)


def changed_input(storage: Storage, manifest: Manifest) -> str | None:
    """An input that is gone or no longer what the job read."""
    return next(
        (url for url, was in manifest.inputs.items() if fingerprint(storage, url) != was), None
    )


def _effect(job: Job) -> str:
    return json.dumps(job.model_dump(exclude=_KEYS_WITHOUT_EFFECT))


def finished_report(context: JobContext, output: str) -> Report | None:
    """The earlier report, if `output` is what this job makes of these inputs, and is whole."""
    job, owner, storage = context.job, context.settings.owner, context.unrecorded_storage()
    if job.overwrite and owner is None:
        return None
    try:
        manifest = read_manifest(storage, output)
        if manifest is None or _effect(parse_job(manifest.job)) != _effect(job):
            return None
        # The job's own earlier attempt needs no second look at inputs that it may not reach.
        retried = owner is not None and manifest.owner == owner
        if not retried and (job.overwrite or changed_input(storage, manifest)):
            return None
    except WarmstartError:
        return None
    if not is_whole(storage, output, manifest, context.monitor):
        return None
    return manifest.report.model_copy(update={"reused": True, "dry_run": job.dry_run})
