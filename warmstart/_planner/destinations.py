"""Where a job publishes, and the checks that it destroys nothing there."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, permutations

from warmstart._checkpoints.registry import read_checkpoint
from warmstart._errors import JobError, OutputExistsError, OutputIsInputError, WarmstartError
from warmstart._job import Job
from warmstart._job_paths import stated_outputs
from warmstart._manifest import manifest_url
from warmstart._planner.outputs import Output
from warmstart._protocols import Destinations, Storage
from warmstart._storage.router import real_location
from warmstart._urls import child, is_within, parent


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


def refuse_inputs(written: Iterable[str], inputs: Iterable[str], *, as_folders: bool) -> None:
    """With `as_folders`, all that lies inside an input counts as that input."""
    reals = {real_location(url): url for url in written}
    for source in inputs:
        real_source = real_location(source)
        for real, url in reals.items():
            holds_input = is_within(real_source, real) or is_within(source, url)
            if holds_input or (as_folders and is_within(real, real_source)):
                raise OutputIsInputError(
                    f"Writing {url} would change the input {source}, and no input is ever "
                    "written. Choose another path for the output."
                )


def refuse_existing(
    storage: Storage, destinations: Destinations, overwrite: bool, *, laid_out: bool
) -> None:
    """Only once the outputs are `laid_out` is it known which of them are folders."""
    for url in (*reversed(destinations.urls), destinations.manifest):
        is_file = storage.find(url) is not None
        if not is_file and next(storage.list(url), None) is None:
            continue
        if not overwrite:
            raise OutputExistsError(
                f"{url} exists, and is not the finished output of this job and these inputs. "
                "Set overwrite (--overwrite) to replace it, or choose another path."
            )
        if is_file or storage.find(manifest_url(url, True)):
            continue
        if laid_out and url not in destinations.folders:
            raise OutputExistsError(
                f"{url} is a folder, and overwrite would delete it to write one file in its "
                "place. Name a file inside it, or remove it yourself."
            )
        if not _is_checkpoint_folder(storage, url):
            raise OutputExistsError(
                f"{url} is a folder that holds other files than a checkpoint, and overwrite "
                "would delete them all. Remove it yourself, or name a path inside it."
            )


def _is_checkpoint_folder(storage: Storage, url: str) -> bool:
    if url.endswith(".zarr"):
        return True
    try:
        checkpoint = read_checkpoint(storage, url)
    except WarmstartError:
        return False
    # A training run's folder opens as the weights that lie in it, but holds much else.
    if checkpoint.format == "tf":
        return False
    if url in checkpoint.inputs:
        return True
    files = (file.url for file in storage.list(url))
    if storage.find(child(url, "config.json")):
        return all(parent(file) == url for file in files)
    return set(checkpoint.inputs).issuperset(files)
