"""Where a job publishes, and the checks that it destroys nothing there."""

from collections.abc import Iterable, Sequence

from warmstart._checkpoints.registry import read_checkpoint
from warmstart._errors import JobError, OutputExistsError, OutputIsInputError, WarmstartError
from warmstart._job import Job
from warmstart._job_paths import stated_outputs
from warmstart._manifest import manifest_url
from warmstart._planner.outputs import Output
from warmstart._protocols import Destinations, Storage
from warmstart._storage.router import real_location
from warmstart._urls import is_within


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
    files = sorted([manifest, *(file.url for o in outputs for file in o.layout.files)])
    for url in files:
        if sum(is_within(other, url) for other in files if other.startswith(url)) > 1:
            raise JobError(f"Two of the job's files need the path {url}. Move one of them.")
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


def refuse_existing(storage: Storage, destinations: Destinations, overwrite: bool) -> None:
    for url in (*reversed(destinations.urls), destinations.manifest):
        is_file = storage.find(url) is not None
        if not is_file and next(storage.list(url), None) is None:
            continue
        if not overwrite:
            raise OutputExistsError(
                f"{url} exists, and is not the finished output of this job and these inputs. "
                "Set overwrite (--overwrite) to replace it, or choose another path."
            )
        if not is_file and not _is_checkpoint_folder(storage, url):
            raise OutputExistsError(
                f"{url} is a folder that holds other files than a checkpoint, and overwrite "
                "would delete them all. Remove it yourself, or name a path inside it."
            )


def _is_checkpoint_folder(storage: Storage, url: str) -> bool:
    if url.endswith(".zarr") or storage.find(manifest_url(url, True)):
        return True
    try:
        # A folder of TensorFlow prefixes is a training run's, and holds much else.
        return read_checkpoint(storage, url).format != "tf"
    except WarmstartError:
        return False
