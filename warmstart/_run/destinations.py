"""Where a job publishes."""

from collections.abc import Sequence
from itertools import pairwise, permutations

from warmstart._core.errors import JobError
from warmstart._core.storage import Destinations
from warmstart._core.urls import is_within
from warmstart._job.model import Job
from warmstart._job.paths import stated_outputs
from warmstart._planner.outputs import Output
from warmstart._run.manifest import manifest_url
from warmstart._storage.router import real_location


def stated_destinations(job: Job) -> Destinations | None:
    """What is known before planning. None if the job writes nothing."""
    urls = stated_outputs(job)
    if not urls:
        return None
    for index, url in enumerate(reals := [real_location(url) for url in urls]):
        if url in reals[:index]:
            raise JobError(f"The job writes {urls[index]} twice. Give each output its own path.")
    outermost = _outermost(urls)
    return Destinations(urls[-1], outermost, frozenset(), manifest_url(urls[-1], False))


def aligning_attempt(attempt: str) -> str:
    """The name under which an attempt stages what a cluster makes while aligning."""
    return f"{attempt}-align"


def destinations_of(outputs: Sequence[Output]) -> Destinations:
    urls = [url for output in outputs for url in output.layout.destinations]
    folders = frozenset(o.layout.destinations[0] for o in outputs if o.layout.is_folder)
    main = outputs[-1]
    manifest = manifest_url(main.url, main.layout.is_folder)
    files = [manifest, *(file.url for o in outputs for file in o.layout.files)]
    # In this order, whatever lies inside a path comes right after it.
    for url, following in pairwise(sorted(files, key=lambda url: url.split("/"))):
        if is_within(following, url):
            raise JobError(f"Two of the job's files need the path {url}. Move one of them.")
    for output, other in permutations(outputs, 2):
        if any(chunks.claims(other.url) for chunks in output.layout.chunked.values()):
            raise JobError(f"{other.url} is a name kept for the chunks of {output.url}. Move it.")
    if main.layout.destinations[-1] not in _outermost(urls):
        raise JobError(f"{main.url} lies inside another of the job's outputs. Move it out.")
    return Destinations(main.url, _outermost(urls), folders & set(_outermost(urls)), manifest)


def _outermost(urls: Sequence[str]) -> tuple[str, ...]:
    """A file inside a folder output is published with that folder."""
    return tuple(u for u in urls if not any(u != other and is_within(u, other) for other in urls))
