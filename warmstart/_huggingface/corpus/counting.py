"""Count the words or the tokens of a corpus, a text at a time on several threads."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.sizes import MIB
from warmstart._engine.runner import Buffers, ThreadRunner
from warmstart._huggingface.corpus.files import CorpusFiles
from warmstart._huggingface.corpus.merging import BYTES_PER_SYMBOL, BYTES_PER_TOKEN
from warmstart._huggingface.tokenizer import library
from warmstart._huggingface.tokenizer.model import Tokenizer

Result = TypeVar("Result")

WORKER_BYTES = 32 * MIB
"""To split one text, if each of its letters has several bytes and each byte is a token."""
MAX_WORD_LETTERS = 128
_MAX_WORKERS = 16
_WORD_OVERHEAD = 12
"""A word weighs as much as its letters and this many more."""
SAMPLE_BYTES_PER_LETTER = 24
_STRAY_SHARE = 0.01
"""A source tree has a few files in other encodings. Learning can do without them; a trim cannot."""


@dataclass(frozen=True)
class _Splitting(Generic[Result]):
    split: Callable[[str], Result]
    text: str

    def run(self, buffers: Buffers) -> Result:
        return self.split(self.text)


@dataclass(frozen=True)
class Scan:
    """One pass over a corpus."""

    files: CorpusFiles
    needs: int
    """The most that the job's work on this corpus may take, for the advice of a refusal."""

    def require(self, size: int) -> None:
        budget, purpose = self.files.context.budget, f"to study the corpus {self.files.label}"
        budget.require(size, purpose, later=lambda: max(0, self.needs - size))

    def results(
        self, split: Callable[[str], Result], spare: int = 0, stray_share: float = 0
    ) -> Iterator[Result]:
        """`split` of each text in order, on as many threads as fit beside `spare` bytes."""
        self.require(WORKER_BYTES)
        fitting = (self.files.context.budget.available() - spare) // WORKER_BYTES
        workers = max(1, min(self.files.context.settings.thread_count, _MAX_WORKERS, fitting))
        tasks = (_Splitting(split, text) for text in self.files.texts(stray_share))
        with closing(ThreadRunner()) as runner:
            yield from runner.run(tasks, workers)


def count_tokens(scan: Scan, tokenizer: Tokenizer) -> tuple[Ids, Ids]:
    """How often each token occurs in the running text, and in its lines taken one by one.

    Users do both, and the tokens at a line's ends differ between the two.
    """
    scan.require(library.library_memory(tokenizer) + WORKER_BYTES)
    splitter = library.load(tokenizer)
    # Past a gap in the ids, the library numbers added tokens in its own way.
    own_ids = np.arange(len(tokenizer) + len(tokenizer.added))
    own_ids[[splitter.token_to_id(t) for t in tokenizer.added]] = list(tokenizer.added.values())

    def ids_of(texts: list[str]) -> Ids:
        with library.explained(tokenizer):
            (encoded,) = splitter.encode_batch_fast([texts], is_pretokenized=True)
        return own_ids.take(np.array(encoded.ids, np.int64))

    def split(text: str) -> tuple[Ids, Ids]:
        lines = set(text.split("\n"))
        return ids_of([text]), ids_of([*lines.union(map(str.strip, lines))])

    running, by_line = np.zeros((2, len(tokenizer)), np.int64)
    for found in scan.results(split):
        np.add.at(running, found[0], 1)
        np.add.at(by_line, found[1], 1)
    return running, by_line


def sample_letters(num_tokens: int) -> int:
    """How much of a corpus's distinct words is held to learn this many tokens."""
    return max(4 << 20, 256 * num_tokens)


def corpus_memory(reading: int, num_tokens: int) -> int:
    """The most that any corpus takes, with a tokenizer that takes `reading` bytes to read."""
    sample = sample_letters(num_tokens) if num_tokens else 0
    return 3 * reading + WORKER_BYTES + BYTES_PER_SYMBOL * sample + BYTES_PER_TOKEN * num_tokens


def count_words(scan: Scan, tokenizer: Tokenizer, num_tokens: int) -> tuple[dict[str, int], int]:
    """How often each word occurs, and how often any added token does.

    A word is a stretch of normalised text within which the tokenizer makes its tokens.
    """
    from tokenizers.trainers import WordLevelTrainer

    local = threading.local()

    def split(text: str) -> dict[str, int]:
        if not hasattr(local, "splitter"):
            local.splitter = _word_splitter(tokenizer)
        # Unlike `pre_tokenize_str`, training lets other threads run. Its counts are in its pickle.
        trainer = WordLevelTrainer(vocab_size=1, show_progress=False)
        with library.explained(tokenizer):
            local.splitter.train_from_iterator([text], trainer)
        counts: dict[str, int] = json.loads(trainer.__getstate__())["WordLevelTrainer"]["words"]
        return counts

    limit = sample_letters(num_tokens)
    words: Counter[str] = Counter()
    size = 0
    found = scan.results(split, SAMPLE_BYTES_PER_LETTER * limit, _STRAY_SHARE)
    for number, counts in enumerate(found):
        for word in [word for word in counts if len(word) > MAX_WORD_LETTERS]:
            count = counts.pop(word)
            for start in range(0, len(word), MAX_WORD_LETTERS):
                part = word[start : start + MAX_WORD_LETTERS]
                counts[part] = counts.get(part, 0) + count
        size += sum(len(word) + _WORD_OVERHEAD for word in counts if word not in words)
        words.update(counts)
        if size > limit:
            words = _thinned(words, 3 * limit // 4, number)
            size = 3 * limit // 4
        scan.require(SAMPLE_BYTES_PER_LETTER * size // 2 + WORKER_BYTES // 2)
    normalise = getattr(_word_splitter(tokenizer).normalizer, "normalize_str", str)
    added = {form for token in tokenizer.added for form in (token, normalise(token))}
    # They come out as words, some with the white space that they take in.
    stripped = {form.strip() for form in added} - {""}
    added.update(word for word in words if word.strip() in stripped)
    ordinary = {word: words[word] for word in sorted(words) if word not in added}
    return ordinary, words.total() - sum(ordinary.values())


def _word_splitter(tokenizer: Tokenizer) -> Any:
    from tokenizers import Regex, pre_tokenizers

    splitter = library.load(tokenizer, {"type": "WordLevel", "vocab": {}, "unk_token": ""})
    if not tokenizer.spelling.byte_level:
        # SentencePiece trains on words, but encodes a text whole.
        spaces = Regex(f"\\x{{{ord(tokenizer.spelling.space[0]):x}}}+")
        steps = [splitter.pre_tokenizer, pre_tokenizers.Split(spaces, "merged_with_next")]
        splitter.pre_tokenizer = pre_tokenizers.Sequence([s for s in steps if s is not None])
    return splitter


def _thinned(words: Counter[str], size: int, seed: int) -> Counter[str]:
    """Priority sampling: the rare words that stay stand for those that go, so sums keep no bias.

    Dropping the rarest would lose a language such as Chinese, whose phrases seldom repeat.
    """
    listed = sorted(words)
    counts = np.fromiter(map(words.__getitem__, listed), np.int64, len(listed))
    sizes = np.fromiter(map(len, listed), np.int64, len(listed)) + _WORD_OVERHEAD
    priorities = counts / (1 - np.random.default_rng(seed).random(len(listed)))
    order = np.argsort(-priorities, kind="stable")
    kept = order[: np.searchsorted(np.cumsum(sizes[order]), size)]
    weights = np.maximum(counts[kept], round(priorities[order[len(kept)]]))
    words.clear()
    return Counter({listed[i]: int(weight) for i, weight in zip(kept, weights, strict=True)})
