"""Reading vocabularies on the workers of a cluster, which leave the tokens in shared scratch."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from warmstart._core.errors import WarmstartError
from warmstart._core.findings import Findings, set_aside
from warmstart._core.sizes import MIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._job.vocabulary_keys import Vocabulary, VocabularySource
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.formats.model import READING_SHARE
from warmstart._vocab.sides.token_list import TokenList, read_token_list

_SMALLEST_BYTES = MIB
"""Less is aligned in the time that a cluster takes to answer."""

_Read = tuple[TokenList, Findings]


def suits_a_cluster(spec: Vocabulary, storage: Storage) -> bool:
    """Whether it is large, and only a join. Other changes go through the tokens in order."""
    if spec.mode != "replace" or spec.aliases or spec.reset:
        return False
    files = [file for source in (spec.old, spec.new) for file in _files(source, storage)]
    return sum(file.size for file in files) >= _SMALLEST_BYTES


def read_on_cluster(
    sources: Sequence[VocabularySource], labels: Sequence[str], space: Workspace
) -> list[TokenList]:
    """A task for each file. What a worker cannot read is read here, or refused here."""
    sides = list(enumerate(zip(sources, labels, strict=True)))
    work = [(n, x, label, _files(x, space.storage)) for n, (x, label) in sides if x.path]
    done: dict[int, _Read] = {}
    space.run(partial(_read, space), work, done.update, len(work) * READING_SHARE)
    lists = []
    for index, (source, label) in sides:
        if index in done:
            tokens, findings = done[index]
            tokens.listing.space = space
            findings.hand_on()
        else:
            tokens = read_token_list(source, label, space)
        lists.append(tokens)
    return lists


def _read(
    space: Workspace, work: tuple[int, VocabularySource, str, set[FileInfo]]
) -> dict[int, _Read]:
    index, source, label, files = work
    with suppress(WarmstartError), set_aside() as findings:
        # The worker may have no file of that name, or another.
        if _files(source, space.storage) == files:
            return {index: (read_token_list(source, label, space), findings)}
    return {}


def _files(source: VocabularySource, storage: Storage) -> set[FileInfo]:
    if source.path is None:
        return set()
    file = storage.find(source.path)
    return {file} if file else set(storage.list(source.path))
