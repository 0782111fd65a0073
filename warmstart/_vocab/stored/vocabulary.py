"""A vocabulary with `stored_in`: its two sides, and what its entries become.

The trainer takes its ids from the rewritten entries, not from `new`. So the new tokens may be
arranged as those entries need: behind the same reserved rows, once each, and sorted.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from warmstart._checkpoints.entries.token_maps import NewItems, NotRewritable, Replacement, about
from warmstart._core.errors import VocabularyError
from warmstart._core.findings import doubt, notice
from warmstart._job.inline_tokens import token_bytes, token_text
from warmstart._job.vocabulary_keys import Vocabulary, VocabularySource
from warmstart._vocab.align import align_vocabulary
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.batch import Batch, batches_of
from warmstart._vocab.batches.spill import discard
from warmstart._vocab.batches.store import StoredBatch, new_store
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.join.hashed import join
from warmstart._vocab.sides.reserved import IndexedAxis
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList, read_token_list
from warmstart._vocab.stored.direction import VALUES
from warmstart._vocab.stored.entry import Fit, StoredEntry
from warmstart._vocab.stored.values import is_special

SORTING_BYTES = 200
"""For each token."""
_ARRAYS = ("array", "ndarray", "tensor")
_SORTED_BY_DESIGN = 12
"""Fewer tokens may ascend by chance."""
_SORTED_NAME = re.compile(r"classes_$|categories_\.\d+$|(?<!un)sorted[^.]*$")


class StoredVocabulary:
    def __init__(self, name: str, spec: Vocabulary, entries: Sequence[StoredEntry]) -> None:
        self.name, self.spec, self.entries = name, spec, entries
        self._is_arranged = False
        """Whether some token has another row than its place in `new`."""
        self.is_reordered = False
        """Whether the tokens are in another order than in `new`."""
        self._first: TokenList | None = None
        self._fits: list[Fit] = []
        self._sorted: list[StoredEntry] = []

    def align(self, space: Workspace, indexed: IndexedAxis | None) -> Aligned:
        read = partial(self._read_sides, indexed.size if indexed else None)
        aligned = align_vocabulary(self.name, self.spec, space, indexed, read)
        self._check(aligned)
        return replace(aligned, reordered=aligned.reordered or self._is_arranged)

    def _read_sides(self, num_rows: int | None, space: Workspace) -> tuple[TokenList, TokenList]:
        spec, first = self.spec, self.entries[0]
        if spec.old.gives_tokens:
            old = read_token_list(spec.old, f"`old` of vocabulary {self.name!r}", space)
        else:
            first.orient(num_rows, spec.old.id_column)
            stated: dict[str, object] = {"id_column": None}
            capacity = first.map.reserved and first.map.reserved.capacity
            if capacity == num_rows and spec.old.padding is None:
                stated["num_rows"] = spec.old.num_rows or capacity
            old = self._first = first.read(spec.old.model_copy(update=stated), space)
        new = read_token_list(spec.new, f"`new` of vocabulary {self.name!r}", space)
        for entry in self.entries:
            if self._may_be_bisected(entry, new):
                if entry is not first or self._first is None:
                    entry.orient(num_rows)
                self._sorted += [entry] * entry.ascends()
        if self._first and not first.map.reserved:
            old = self._with_reserved(old, new)
        return old, new if new.ids else self._arranged(new, old)

    def _may_be_bisected(self, entry: StoredEntry, new: TokenList) -> bool:
        """An array alone has no other quick lookup, and sorting it is right either way."""
        if entry.map.must_ascend or _SORTED_NAME.search(entry.name):
            return len(entry.map.columns) == 1
        is_alone = all(other.map.kind in _ARRAYS for other in self.entries)
        is_free = self.spec.mode == "replace" and not new.ids
        return is_alone and is_free and entry.map.length >= _SORTED_BY_DESIGN

    def _with_reserved(self, old: TokenList, new: TokenList) -> TokenList:
        """An entry lists its reserved rows among the tokens, and a catalogue does not."""
        source, ends = old.listing.source, {}
        for key, sample in (("before", old.sample), ("after", old.sample[::-1])):
            if (stated := getattr(source, key)) is not None:
                names = list(map(token_bytes, stated if key == "before" else stated[::-1]))
                names = names if sample[: len(names)] == names else []
            else:
                names = list(takewhile(is_special, sample))
                is_kept = self.spec.mode == "replace" and len(Side(new).find(names)) < len(names)
                names = names if is_kept and len(names) < old.count else []
            rows = sorted(Side(old).find(names).values())
            stop = len(names) if key == "before" else Side(old).listed_rows.stop
            if names and rows == list(range(stop - len(names), stop)):
                ends[key] = list(map(token_text, names if key == "before" else names[::-1]))
                self._is_arranged |= stated is None
        if source.before is None and "before" not in ends:
            self._check_first_id(old, new)
        if not ends:
            return old
        start, stop = len(ends.get("before", ())), old.count - len(ends.get("after", ()))
        tokens = _relisted(old, old.between(start, stop), source.model_copy(update=ends))
        if tokens.ids and old.ids:  # The rows between the last token and `after` stay.
            tokens.ids = range(tokens.ids.start, old.ids.stop - len(ends.get("after", ())))
        return tokens

    def _check_first_id(self, old: TokenList, new: TokenList) -> None:
        """Among ids, padding has no name. An item in its row would never be trained."""
        first = old.sample[0]
        if first not in (b"0", b"-1") or old.first_id or self.spec.mode == "append":
            return
        is_apart = first == b"-1" or not Side(old).find([b"1"])
        if is_apart and not Side(new).find([first]):
            doubt(
                VocabularyError(
                    f"{old.listing.label} has the id {first.decode()} in row 0, and `new` lacks "
                    f"it. If that row is padding, give `old` `before: [{first.decode()}]`. If it "
                    "is an item like any other, give `old` `before: []`."
                )
            )

    def _arranged(self, new: TokenList, old: TokenList) -> TokenList:
        source, space = new.listing.source, new.listing.space
        ahead = [*map(token_bytes, old.listing.source.before or ())]
        if self._first and self.spec.old.before is source.before is None:
            # Of the entry's special tokens, `new` may list some. All of them keep their rows.
            listed_rows = [*Side(new).find(ahead).values()]
            if 0 < len(listed_rows) < new.count:
                rest = (b[~np.isin(b.rows, listed_rows)].compacted() for b in Side(new).listed())
                new = _relisted(new, (replace(batch, ids=None) for batch in rest if len(batch)))
        if source.duplicates != "error":
            side = Side(new)
            in_use = join(side, side, space).old_ids
            kept = (
                b[in_use[int(b.rows[0]) : int(b.rows[-1]) + 1] == b.rows] for b in side.listed()
            )
            distinct = _relisted(new, (replace(b.compacted(), ids=None) for b in kept if len(b)))
            discard(in_use)
            self._is_arranged |= distinct.count != new.count
            new = distinct
        if self._sorted:
            new = _relisted(new, self._in_order(new, self._sorted[0]))
        reserved = (old.listing.source.before, source.before, new.listing.before)
        has_front = any(names is not None for names in reserved) or "before" in (
            s.oov_position for s in (source, old.listing.source)
        )
        if self._first and old.first_id and not has_front and self.spec.mode == "replace":
            # The rows ahead of the first id are reserved, unless `new` starts with their names.
            listed = len(list(takewhile(is_special, new.sample)))
            if unnamed := max(0, old.first_id - listed):
                self._is_arranged = True
                new = _relisted(new, Side(new, unused_ahead=unnamed).listed())
        return new

    def _in_order(self, new: TokenList, entry: StoredEntry) -> Iterator[Batch]:
        space = new.listing.space
        size = sum(len(batch.data) for batch in map(StoredBatch.read, new.stored))
        space.require(SORTING_BYTES * new.count + 3 * size, f"to sort {new.listing.label}")
        tokens = [token for stored in new.stored for token in stored.read().tokens()]
        with about(entry.label):
            keys = (
                [*map(entry.types.value, tokens)] if entry.types.usual in (int, float) else tokens
            )
            if len(set(map(type, keys))) > 1:
                raise NotRewritable("must stay sorted, and `new` has both numbers and text.")
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))  # type: ignore[arg-type]
        if (np.diff(order) < 0).any():
            self._is_arranged = self.is_reordered = True
            notice(f"The new tokens of {self.name!r} are sorted, as {entry.name!r} was.")
        return batches_of(((tokens[at], at + 1) for at in order), space.batch_bytes)

    def _check(self, aligned: Aligned) -> None:
        """Hold every entry to the old side."""
        old, _ = aligned.sides
        for entry in self.entries:
            if self._first and entry is self.entries[0]:
                self._fits.append(entry.fit(self._first, old, is_its_source=True))
            else:
                entry.orient(old.num_rows, known=old)
                self._fits.append(entry.fit(entry.read(VocabularySource(), old.space), old))
        self._first = None

    def new_items(self, entry: StoredEntry, aligned: Aligned) -> NewItems:
        fit, (old, output) = self._fits[self.entries.index(entry)], aligned.sides
        if entry.row_column == VALUES and output.num_tokens > aligned.report.num_new:
            raise NotRewritable(
                "has one row for each token, and the output repeats some. Remove the repeats."
            )
        rows = output.listed_rows
        has_free_rows = len(rows) > output.tokens.count or rows.stop < old.listed_rows.stop
        if self.spec.mode == "stable" and entry.row_column is None and has_free_rows:
            raise NotRewritable(
                "has a token's row as its position, and `mode: stable` leaves rows free, which a "
                "list cannot skip. Use `mode: append`, or save the entry as a dict of token to row."
            )
        return entry.new_items(fit, old, output, must_ascend=entry in self._sorted)

    def followers(self, index: int) -> Sequence[str]:
        return self.entries[index].map.followers

    def replacement(self, index: int, aligned: Aligned) -> Replacement:
        entry = self.entries[index]
        with about(entry.label):
            return entry.map.rebuild(self.new_items(entry, aligned))


def _relisted(
    like: TokenList, batches: Iterable[Batch], source: VocabularySource | None = None
) -> TokenList:
    tokens = TokenList(replace(like.listing, source=source or like.listing.source))
    spool = new_store(like.listing.space)
    for batch in batches:
        tokens.add(spool, batch)
    tokens.first_id, tokens.skipped = tokens.ids.start if tokens.ids else None, like.skipped
    tokens.file_rows = like.file_rows
    return tokens
