"""Tokens in bulk: one buffer, and where in it each token lies."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._core.phrases import printable, shortened
from warmstart._job.inline_tokens import token_bytes, token_text

BLANK = -1
"""The length of a blank line, or of a null. An empty token has 0."""
HEAD_BYTES = 256
SAMPLE_CHARACTERS = 1000
"""A report shows a token of up to this length whole."""
_QUOTED_CHARACTERS = 80


@dataclass(frozen=True, slots=True)
class Batch:
    """One or more tokens of a vocabulary, and the buffer that holds their bytes."""

    data: bytes
    starts: Ids
    lengths: Ids
    numbers: Ids
    """Each token's line or position in its file, from 1, for messages."""
    ids: Ids | None = None
    """The rows that the file states, if it does."""

    @classmethod
    def of(
        cls,
        tokens: Sequence[bytes],
        numbers: Sequence[int] | Ids | None = None,
        ids: Sequence[int] | Ids | None = None,
    ) -> "Batch":
        lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
        return cls(
            b"\n".join(tokens) + b"\n",
            (lengths + 1).cumsum() - lengths - 1,
            lengths,
            np.arange(1, len(tokens) + 1) if numbers is None else np.asarray(numbers, np.int64),
            None if ids is None else np.asarray(ids, np.int64),
        )

    @property
    def rows(self) -> Ids:
        """`ids`, where the batch is known to have them."""
        assert self.ids is not None
        return self.ids

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: slice | Array) -> "Batch":
        ids = None if self.ids is None else self.ids[chosen]
        return Batch(
            self.data, self.starts[chosen], self.lengths[chosen], self.numbers[chosen], ids
        )

    def tokens(self) -> list[bytes]:
        data, stops = self.data, self.starts + np.maximum(self.lengths, 0)
        return [data[a:b] for a, b in zip(self.starts.tolist(), stops.tolist(), strict=True)]

    def texts(self) -> list[str]:
        """The tokens as `token_text` gives them. Lines are decoded in one piece."""
        stops = self.starts + self.lengths
        if np.array_equal(self.starts[1:], stops[:-1] + 1):
            texts = token_text(self.data[self.starts[0] : stops[-1]]).split("\n")
            between = np.frombuffer(self.data, np.uint8)[stops[:-1]]
            if len(texts) == len(self) and (between == ord("\n")).all():
                return texts
        return list(map(token_text, self.tokens()))

    def heads(self) -> "Batch":
        """The tokens for a closer look, which needs only the start of a long one."""
        return replace(self, lengths=np.minimum(self.lengths, HEAD_BYTES))

    def by_row(self) -> list[tuple[int, bytes]]:
        return list(zip(self.rows.tolist(), self.tokens(), strict=True))

    def from_row(self, start: int) -> "Batch":
        """The tokens in the rows from `start` on."""
        return replace(self, ids=np.arange(start, start + len(self)))

    def token(self, index: int) -> bytes:
        return self[index : index + 1].tokens()[0]

    def compacted(self) -> "Batch":
        """The same tokens in a buffer of their own."""
        packed = Batch.of(self.tokens())
        return replace(self, data=packed.data, starts=packed.starts)


def batches_of(
    numbered: Iterable[tuple[bytes, int] | tuple[bytes, int, int]], batch_bytes: int
) -> Iterator[Batch]:
    """Gather tokens, each with its number and any stated id."""
    held, size = [], 0
    for item in numbered:
        held.append(item)
        size += len(item[0]) + 16
        if size >= batch_bytes:
            yield Batch.of(*zip(*held, strict=True))
            held, size = [], 0
    if held:
        yield Batch.of(*zip(*held, strict=True))


def abridged(token: bytes, limit: int = SAMPLE_CHARACTERS) -> bytes:
    """Without the middle of a token of over `limit` characters."""
    return token if len(token) <= limit else token_bytes(shortened(token_text(token), limit))


def escaped(token: bytes) -> str:
    return printable(token.decode("utf-8", "backslashreplace"))


def quoted(*tokens: bytes) -> str:
    return ", ".join(f"'{escaped(_quotable(token))}'" for token in tokens)


def _quotable(token: bytes) -> bytes:
    if len(token) == HEAD_BYTES:  # Most likely one of `heads`, which has lost its end.
        return token_bytes(token_text(token)[: HEAD_BYTES // 4 - 1]) + b"..."
    return abridged(token, _QUOTED_CHARACTERS)
