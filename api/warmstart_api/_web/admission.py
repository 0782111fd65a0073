"""From a request's body to a job that may be queued. Nothing here reads a job's files."""

import json

from fastapi import HTTPException, Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from warmstart._core.errors import LimitError, OutsideRootsError
from warmstart._core.sizes import format_size
from warmstart._core.urls import is_within, resolve
from warmstart._job.model import Job, job_keys
from warmstart._job.paths import stated_outputs
from warmstart._job.settings import Settings
from warmstart._job.tensor_keys import InitOptions
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._run.job import check_paths
from warmstart._storage.router import real_location
from warmstart_api._config import ServerConfig
from warmstart_api._database.jobs import NewJob
from warmstart_api._database.tables import digest_of

_SQLITE_SUFFIXES = ("", "-wal", "-shm")


async def read_body(request: Request, limit: int) -> bytes:
    """Refuses as soon as the body is known to be too large."""
    too_large = HTTPException(
        413,
        f"The request is larger than the limit of {format_size(limit)}. "
        "Move long token lists into files under a root.",
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The request ended early. Send it again.") from None
    return bytes(body)


def describe(job: Job, config: ServerConfig) -> NewJob:
    keys = job_keys(job)
    written = [] if job.dry_run else _written_locations(job, config)
    return NewJob(
        text=json.dumps(keys),
        digest=digest_of(json.dumps(keys, sort_keys=True)),
        base=config.roots[0],
        target=digest_of(written[0]) if written else None,
        source=job.source,
        output=job.output,
        max_memory=job.max_memory,
        dry_run=job.dry_run,
    )


def check_admissible(job: Job, config: ServerConfig, database_file: str | None) -> None:
    if job.max_memory > config.max_job_memory:
        raise LimitError(
            f"max_memory is {format_size(job.max_memory)}, over this service's limit of "
            f"{format_size(config.max_job_memory)}. Lower it: a job of any size can run in less."
        )
    if (count := _count_inline_tokens(job)) > config.max_inline_tokens:
        raise LimitError(
            f"The job lists {count:,} tokens, over this service's limit of "
            f"{config.max_inline_tokens:,}. Move them into files under a root."
        )
    check_paths(job, Settings(roots=config.roots, allow_downloads=config.allow_downloads))
    own_files = [database_file + suffix for suffix in _SQLITE_SUFFIXES] if database_file else []
    for location in _written_locations(job, config):
        if any(is_within(file, location) for file in own_files):
            raise OutsideRootsError(f"{location} holds the service's database. Write elsewhere.")


def _written_locations(job: Job, config: ServerConfig) -> list[str]:
    """The main output first."""
    paths = reversed(stated_outputs(job))
    return [real_location(resolve(path, config.roots[0])) for path in paths]


def _count_inline_tokens(part: object) -> int:
    if isinstance(part, VocabularySource):
        return sum(len(tokens or ()) for tokens in (part.tokens, part.before, part.after))
    if isinstance(part, InitOptions) and part.weights:
        listed = sum(1 + len(shares) for shares in part.weights.values())
        return listed + _count_inline_tokens(part.fallback)
    if isinstance(part, BaseModel):
        part = dict(part)
    if isinstance(part, dict):
        part = list(part.values())
    return sum(map(_count_inline_tokens, part)) if isinstance(part, list) else 0
