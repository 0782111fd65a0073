"""Looking for a few tokens among many."""

import numpy as np

from warmstart._vocab.batches import records as recs
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerType
from warmstart._vocab.batches.store import Placed, StoredBatch


class Search:
    """A task's work. `integers` is the type of the tokens to search, if they have one."""

    def __init__(self, tokens: list[bytes], integers: IntegerType | None) -> None:
        self._wanted, self._integers = set(tokens), integers
        self._lengths = list({len(token) for token in tokens})
        packed = recs.pack(Batch.of(tokens).from_row(0), integers)
        self._hashes = {key: recs.hashes_of(records) for key, records in packed if len(records)}

    def may_be_in(self, part: Placed) -> bool:
        is_text = self._integers is None or not isinstance(part.tokens, StoredBatch)
        return is_text or recs.INTEGERS in self._hashes

    def __call__(self, parts: list[Placed]) -> list[tuple[int, bytes]]:
        """The first and the last row of each wanted token that is there."""
        first: dict[bytes, int] = {}
        last: dict[bytes, int] = {}
        for batch in map(Placed.read, parts):
            if self._integers is None:
                batch = batch[np.isin(batch.lengths, self._lengths)]
            for size_class, records in recs.pack(batch, self._integers) if len(batch) else ():
                hashes = self._hashes.get(size_class, np.empty(0, np.uint64))
                alike = records[np.isin(recs.hashes_of(records), hashes)]
                for row, token in recs.unpack(alike).by_row():
                    if token in self._wanted:
                        first.setdefault(token, row)
                        last[token] = row
        return [(row, token) for rows in (first, last) for token, row in rows.items()]
