"""Learning tokens from a corpus, beside the tokenizers library's own trainer."""

import sysconfig
from pathlib import Path

from benchmarks import measuring
from benchmarks.bench import MIB, Bench
from benchmarks.measuring import HERE, BenchmarkError, Command
from benchmarks.quality import DISTILGPT2, NUM_LEARNED, download

CORPUS_BYTES = 100_000_000
BUDGET = 512 * MIB


def _write_corpus(path: Path, size: int) -> None:
    """The source of the installed packages, which PyTorch and TensorFlow make long enough."""
    with path.open("wb") as corpus:
        for file in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
            corpus.write(file.read_bytes().decode(errors="ignore").encode())
            if corpus.tell() >= size:
                return
    raise BenchmarkError(f"The installed packages have under {size:,} bytes of source.")


def _check(run: measuring.Run) -> None:
    if (learned := run.report["vocabularies"]["tokenizer"]["num_missing"]) != NUM_LEARNED:
        raise BenchmarkError(f"{learned} tokens were learned, not {NUM_LEARNED}.")


def extend(bench: Bench) -> None:
    """Extend distilgpt2 by 2,000 tokens from 100 MB of text, and write the model."""
    corpus, model = bench.folder / "corpus.txt", download(DISTILGPT2)
    _write_corpus(corpus, round(CORPUS_BYTES * bench.scale))
    change = {"extend": {"corpus": corpus, "num_tokens": NUM_LEARNED}}
    job = {"source": model, "output": bench.out / "model", "tokenizer": change}
    peer = [HERE / "peers" / "train_bpe.py", corpus, NUM_LEARNED, bench.out / "tokenizer.json"]
    timings = bench.race(
        {
            "warmstart": measuring.warmstart(
                job | {"max_memory": BUDGET}, inputs=[corpus, model], check=_check
            ),
            "tokenizers, from nothing": Command(peer, inputs=[corpus]),
        }
    )
    corpus.unlink()
    bench.show("Learning 2,000 tokens", timings)
    ours, theirs = timings.values()
    bench.at_most("extend: time, as a multiple of tokenizers'", ours.seconds / theirs.seconds, 2)
    bench.within_budget("extend", ours, BUDGET)
