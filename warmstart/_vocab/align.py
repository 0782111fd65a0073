"""From a job's vocabulary to a row map."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from warmstart._core.errors import LimitError, VocabSizeError, VocabularyError
from warmstart._core.findings import Findings, set_aside
from warmstart._core.row_map import MISSING, PADDING, RowMap
from warmstart._core.storage import Storage
from warmstart._job.vocabulary_keys import Vocabulary, VocabularySource
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.spill import ScratchColumn
from warmstart._vocab.batches.workspace import MINIMUM_MEMORY, Workspace
from warmstart._vocab.changes.append import appended
from warmstart._vocab.changes.buckets import GrownBuckets
from warmstart._vocab.changes.renaming import Renaming, renamed
from warmstart._vocab.changes.reset import reset_rows
from warmstart._vocab.changes.stable import fitted_old_side, stabilised
from warmstart._vocab.doubts.checks import check_matches, check_sides
from warmstart._vocab.formats.registry import format_of
from warmstart._vocab.join.hashed import Matches, join
from warmstart._vocab.join.overlap import check_dropped, check_overlap, vocabulary_report
from warmstart._vocab.join.prefix import match_prefix
from warmstart._vocab.join.row_map import ArrayRowMap
from warmstart._vocab.join.scratch_map import ScratchRowMap
from warmstart._vocab.needs import library_memory, memory_for_vocabularies
from warmstart._vocab.sides.cluster import read_on_cluster
from warmstart._vocab.sides.reserved import IndexedAxis, new_side, old_side, padded
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList, read_token_list
from warmstart._vocab.sides.unnamed_rows import (
    keep_spare_rows,
    map_buckets,
    named_rows,
    with_leading_names,
)


def minimum_memory(spec: Vocabulary, storage: Storage) -> int:
    """The least `Workspace.memory` that works, unless the files turn out to need more."""
    return MINIMUM_MEMORY + library_memory(spec, storage)


def align_vocabulary(
    name: str,
    spec: Vocabulary,
    space: Workspace,
    indexed: IndexedAxis | None,
    read: Callable[[Workspace], tuple[TokenList, TokenList]] | None = None,
) -> Aligned:
    """Align `spec`, whose paths are absolute. The result works until the scratch is closed.

    `read` gives the old and the new tokens, if `spec` alone does not.
    """
    storage, overhead = space.storage, space.overhead
    enough = space.enough or (lambda: overhead + memory_for_vocabularies([spec], storage))
    sizes = [(source, _size(source, storage)) for source in (spec.old, spec.new)]
    space = replace(space, enough=enough, total=max(1, sum(size for _, size in sizes)))
    if libraries := library_memory(spec, storage):
        space.require(MINIMUM_MEMORY + libraries, f"for vocabulary {name!r}")
        space = replace(space, memory=space.memory - libraries, overhead=overhead + libraries)
    # The size of a text file tells enough to refuse before reading it.
    text_bytes = sum(size for source, size in sizes if format_of(source) == "text")
    space.fit_to(2 * text_bytes, f"for vocabulary {name!r}")
    old_tokens, new_tokens = read(space) if read else read_both(name, spec.old, spec.new, space)
    try:
        old = fitted_old_side(spec, old_tokens, indexed)
    except VocabSizeError:
        # What is in doubt may be why the sizes differ, so the refusal lists that too.
        with suppress(VocabularyError, LimitError):
            rows = indexed.size if indexed else None
            _matched(name, spec, replace(old_side(old_tokens, None), tensor_rows=rows), new_tokens)
        raise
    old, renaming, new, matches = _matched(name, spec, old, new_tokens)
    check_overlap(name, spec, renaming.old, new, matches)
    output, reordered = new, spec.mode == "stable"
    if spec.mode == "append":
        output, matches, reordered = appended(spec, renaming.old, new, matches)
    elif spec.mode == "stable":
        output, matches = stabilised(name, spec, renaming.old, new, matches)
    check_dropped(name, spec, matches)
    old_ids = matches.old_ids
    num_reset, restarted = reset_rows(name, spec, output, old_ids, old.num_rows)
    redirects = [x for x in (restarted, renaming.merged_into(output)) if x is not None]
    report = vocabulary_report(matches, output.num_rows, renaming.count, num_reset)

    old_named = named_rows(old, space)
    buckets_grow = map_buckets(old_ids, old, output, space)
    keep_spare_rows(old_ids, old, output, old_named)
    parts = old_ids, old.num_rows, old_named, output.bucket_rows
    is_spilled = isinstance(old_ids, ScratchColumn)
    row_map: RowMap = ScratchRowMap(space, *parts) if is_spilled else ArrayRowMap(*parts)
    if buckets_grow:
        row_map = GrownBuckets(row_map, old.bucket_rows)
    space.advance(1.0)
    column = next((s.column for s in (spec.old, spec.new) if isinstance(s.column, str)), None)
    return Aligned(
        row_map, report, reordered, old, output, column, spec.spelling == "exact", redirects
    )


def _matched(
    name: str, spec: Vocabulary, old: Side, new_tokens: TokenList
) -> tuple[Side, Renaming, Side, Matches]:
    """Both sides, the aliases between them and their join, with every doubt recorded."""
    new = new_side(new_tokens, old)
    given = with_leading_names(old, new)
    renaming = renamed(name, spec, given, new)
    old = renaming.old
    check_sides(spec, old, new)
    if spec.mode == "replace":
        new = padded(new, spec.new, old)
    repeats = MISSING if spec.mode == "replace" else PADDING
    matches = match_prefix(old, new, old.space) or join(old, new, old.space, repeats=repeats)
    check_matches(spec, old, new, matches)
    return given, renaming, new, matches


def read_both(
    name: str, old: VocabularySource, new: VocabularySource, space: Workspace
) -> tuple[TokenList, TokenList]:
    """Read two vocabularies. If both are faulty, the error is the old one's."""
    labels = [f"`{side}` of vocabulary {name!r}" for side in ("old", "new")]
    if space.cluster:
        old_tokens, new_tokens = read_on_cluster([old, new], labels, space)
        return old_tokens, new_tokens
    # Other formats hold the interpreter's lock, or much of the memory, while they are parsed.
    if space.threads == 1 or not all(
        s.path and format_of(s) in ("text", "npy") for s in (old, new)
    ):
        return read_token_list(old, labels[0], space), read_token_list(new, labels[1], space)

    def read_new() -> tuple[TokenList, Findings]:
        # Set aside, so that the findings come in one order whichever thread is faster.
        with set_aside() as findings:
            return read_token_list(new, labels[1], space), findings

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_new)
        try:
            old_tokens = read_token_list(old, labels[0], space)
            new_tokens, findings = reading.result()
        except BaseException as failure:
            space.stop(failure)
            raise
    findings.hand_on()
    return old_tokens, new_tokens


def _size(source: VocabularySource, storage: Storage) -> int:
    """Roughly the bytes of a vocabulary, as the measure of progress."""
    file = storage.find(source.path) if source.path else None
    return file.size if file else 8 * len(source.tokens or ())
