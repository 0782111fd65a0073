"""The paths that a job states."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from warmstart._core.errors import OutsideRootsError
from warmstart._core.storage import Storage
from warmstart._core.urls import is_remote, resolve
from warmstart._job.model import Job
from warmstart._job.vocabulary_keys import VocabularySource

JobValue = TypeVar("JobValue")

_READ_KEYS = frozenset({"source", "path", "new", "donor", "aliases", "corpus"})
_WRITTEN_KEYS = frozenset({"output", "save_vocab", "save_map"})
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def _with_paths(part: JobValue, change: Callable[[BaseModel, str, str], str]) -> JobValue:
    """A copy of a part of a job in which `change(owner, key, path)` has replaced each path."""
    copy: Any = part
    if isinstance(part, list):
        copy = [_with_paths(item, change) for item in part]
    elif isinstance(part, dict):
        copy = {key: _with_paths(item, change) for key, item in part.items()}
    elif isinstance(part, BaseModel):
        changed: dict[str, object] = {}
        for key in sorted(part.model_fields_set):
            value = getattr(part, key)
            if isinstance(value, str) and key in _READ_KEYS | _WRITTEN_KEYS:
                changed[key] = change(part, key, value)
            elif key == "corpus":
                changed[key] = [change(part, key, path) for path in value]
            elif not (isinstance(part, VocabularySource) or key == "weights"):
                changed[key] = _with_paths(value, change)
        copy = part.model_copy(update=changed)
    return copy  # type: ignore[no-any-return]


def resolve_paths(job: Job, base: str | None, storage: Storage) -> Job:
    """Make every path absolute. What is left relative is a Hugging Face name."""

    def absolute(owner: BaseModel, key: str, path: str) -> str:
        url = resolve(path, base)
        names_model = key in ("new", "donor") or (owner is job and key == "source")
        if job.changes_model and names_model and HUB_NAME.fullmatch(path):
            try:
                return url if storage.find(url) or storage.is_folder(url) else path
            except OutsideRootsError:
                return url
        return url

    return _with_paths(job, absolute)


def stated_inputs(job: Job) -> list[str]:
    """What a resolved job says that it reads, less Hugging Face names."""
    found = []

    def note(owner: BaseModel, key: str, path: str) -> str:
        if key in _READ_KEYS and (path.startswith("/") or is_remote(path)):
            found.append(path)
        return path

    _with_paths(job, note)
    return found


def stated_outputs(job: Job) -> list[str]:
    """What a resolved job says that it writes, in the order of publishing."""
    saved = (url for v in job.vocabularies.values() for url in (v.save_vocab, v.save_map))
    urls = (*saved, *(companion.output for companion in job.companions), job.output)
    return [url for url in urls if url]
