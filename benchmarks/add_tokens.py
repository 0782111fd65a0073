"""Add 2,000 tokens to xlm-roberta-base, beside transformers' load, resize and save.

    python -m benchmarks.add_tokens [--repeats N] [--scratch FOLDER]

Each side is a whole process, timed through a flush. The two take turns.
"""

import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import measuring
from benchmarks.quality import download

MODEL = "FacebookAI/xlm-roberta-base"
NUM_TOKENS = 2000
MAX_MEMORY_MIB = 512
MIN_RATIO = 3


def made_up_words():
    rng = random.Random(0)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = set()
    while len(words) < NUM_TOKENS:
        words.add("".join(rng.choices(syllables, k=rng.randint(4, 6))))
    return sorted(words)


def resize_with_transformers(model_folder, tokens_file, output):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    model = AutoModelForMaskedLM.from_pretrained(model_folder)
    tokenizer.add_tokens(tokens_file.read_text().split())
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(output)
    tokenizer.save_pretrained(output)


def check_all_were_added(run):
    added = run.report["vocabularies"]["tokenizer"]["num_missing"]
    if added != NUM_TOKENS:
        raise measuring.BenchmarkError(f"{added} tokens were added, not {NUM_TOKENS}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="where the outputs go: 1.1 GB at a time")
    parser.add_argument("--peer", nargs=3, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        return resize_with_transformers(*options.peer)
    model = download(MODEL)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        tokens, output = Path(scratch, "tokens.txt"), Path(scratch, "output")
        tokens.write_text("\n".join(made_up_words()) + "\n")
        job = {
            "source": model,
            "output": output,
            "tokenizer": {"add": tokens},
            "max_memory": f"{MAX_MEMORY_MIB}MiB",
        }
        commands = {
            "warmstart": measuring.warmstart(job, check=check_all_were_added),
            "transformers": measuring.Command(
                ["-m", "benchmarks.add_tokens", "--peer", model, tokens, output],
                environment={"PYTHONPATH": str(Path(__file__).parent.parent)},
            ),
        }
        timings = measuring.race(
            commands, options.repeats, lambda: shutil.rmtree(output, ignore_errors=True)
        )
    for name, timing in timings.items():
        print(f"{name:12}  {timing.seconds:6.2f} s  {timing.peak / 2**20:6,.0f} MiB")
    ours = timings["warmstart"]
    ratio = timings["transformers"].seconds / ours.seconds
    is_met = ratio >= MIN_RATIO and ours.peak <= MAX_MEMORY_MIB << 20
    verdict = "met" if is_met else "MISSED"
    print(
        f"{ratio:.1f} times as fast. Target: {MIN_RATIO} times, in {MAX_MEMORY_MIB} MiB: {verdict}"
    )
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
