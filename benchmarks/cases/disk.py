"""Jobs on local disk, beside `cp`, a hand-written script and TensorFlow."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import measuring
from benchmarks.bench import Bench
from benchmarks.measuring import HERE, Command, Timing
from benchmarks.tables import FORMATS, Change, Table


def copy_command(table: Table, out: Path) -> Command:
    # A reflink would move no bytes.
    return Command(
        ["cp", "--reflink=never", table.source(), out], is_python=False, inputs=[table.source()]
    )


def script_command(change: Change, out: Path) -> Command:
    table, output = change.table, out / "table.npy"
    arguments = [HERE / "peers/by_hand.py", table.source(), table.old_vocab, change.new_vocab]
    return Command([*arguments, output], inputs=change.inputs(), check=change.checker(output))


def _tensorflow_command(change: Change, out: Path) -> Command:
    table, output = change.table, out / "table-tf"
    arguments = [HERE / "peers/tensorflow_ops.py", table.source("tf"), table.old_vocab]
    arguments += [change.new_vocab, output, len(change.old_ids), table.columns]
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    return Command(
        arguments, environment=quiet, inputs=change.inputs("tf"), check=change.checker(output)
    )


def shuffled(bench: Bench) -> None:
    """The benchmark job: 4M x 128, a tenth of the tokens replaced, the order shuffled."""
    change = bench.table().change("shuffled")
    timings = bench.race(
        {
            "warmstart": change.command("npy", bench.out),
            "cp": copy_command(change.table, bench.out),
            "script": script_command(change, bench.out),
            "TensorFlow": _tensorflow_command(change, bench.out),
        }
    )
    bench.show("Shuffled", timings)
    ours = timings["warmstart"].seconds
    bench.at_least("Shuffled: times as fast as the script", timings["script"].seconds / ours, 2.5)
    bench.at_least("Shuffled: times as fast as TensorFlow", timings["TensorFlow"].seconds / ours, 4)
    bench.within_budget("Shuffled", timings["warmstart"], change.max_memory)


def _beside_copy(
    bench: Bench, title: str, change: Change, limit: float, *, cached: bool = True, **peers: Command
) -> dict[str, Timing]:
    ours, copy = change.command("npy", bench.out), copy_command(change.table, bench.out)
    commands = {"warmstart": ours, "cp": copy, **peers}
    uncached = [] if cached else [change.table.source()]
    timings = bench.race({name: replace(x, uncached=uncached) for name, x in commands.items()})
    bench.show(title, timings)
    ratio = timings["warmstart"].seconds / timings["cp"].seconds
    bench.at_most(f"{title}: time over cp's", ratio, limit)
    bench.within_budget(title, timings["warmstart"], change.max_memory)
    return timings


def cached(bench: Bench) -> None:
    """The benchmark job beside `cp` alone, and beside --baseline."""
    change, peers = bench.table().change("shuffled"), {}
    if bench.baseline:
        environment = {"PYTHONPATH": str(bench.baseline)}
        command = change.command("npy", bench.out)
        peers["baseline"] = replace(command, environment=environment, check=None)
    timings = _beside_copy(bench, "Cached", change, 1.4, **peers)
    if peers:
        ratio = timings["warmstart"].cpu_seconds / timings["baseline"].cpu_seconds
        bench.at_most("Cached: CPU time over the baseline's", ratio, 0.67)


def uncached(bench: Bench) -> None:
    """The benchmark job with its table not in the page cache."""
    _beside_copy(bench, "Uncached", bench.table().change("shuffled"), 1.4, cached=False)


def ordered(bench: Bench) -> None:
    """The same table, not cached: 2% of the tokens replaced, the order kept."""
    _beside_copy(bench, "Order kept, uncached", bench.table().change("ordered"), 1.25, cached=False)


def large(bench: Bench) -> None:
    """4M x 512 (8 GB), shuffled, not cached."""
    with bench.passing_table(4_000_000, 512) as table:
        _beside_copy(bench, "8 GB, uncached", table.change("shuffled"), 1.6, cached=False)


def append(bench: Bench) -> None:
    """The same table with 1% more tokens at its end."""
    _beside_copy(bench, "Appended", bench.table().change("appended"), 1.5)


def narrow(bench: Bench) -> None:
    """40M x 32, shuffled: the vocabularies alone exceed the budget."""
    with bench.passing_table(40_000_000, 32) as table:
        _beside_copy(bench, "Narrow", table.change("shuffled"), 3)


def scattered(bench: Bench) -> None:
    """1,000 scattered rows of the table, and the share of it that is read."""
    change = bench.table().change("scattered").using(init="zeros")
    names = ("npy", "safetensors")
    timings = bench.race({name: change.command(name, bench.out) for name in names}, repeats=1)
    bench.show("Scattered rows", timings)
    job = change.job(None, None)
    aligning = measuring.warmstart({key: job[key] for key in ("vocabularies", "max_memory")})
    vocabulary_bytes = measuring.run_once(aligning).report["bytes_read"]
    for name, timing in timings.items():
        share = (timing.runs[0].report["bytes_read"] - vocabulary_bytes) / change.table.nbytes
        bench.at_most(f"Scattered rows of {name}: % of the table read", 100 * share, 2)


def formats(bench: Bench) -> None:
    """The benchmark job from each format to the same format."""
    change = bench.table().change("shuffled")
    timings = bench.race({name: change.command(name, bench.out) for name in FORMATS})
    bench.show("Shuffled, by format", timings)
    for name, timing in timings.items():
        if name != "npy":
            bench.at_most(f"{name}: time over npy's", timing.seconds / timings["npy"].seconds, 1.5)
        bench.within_budget(name, timing, change.max_memory)


def orbax(bench: Bench) -> None:
    """The benchmark job from Orbax to Orbax, beside a script that restores, gathers and saves."""
    change, script = bench.table().change("shuffled"), HERE / "peers/orbax_script.py"
    source, output = change.table.folder / "table-orbax", bench.out / "table-orbax"
    vocabularies, on_cpu = [change.table.old_vocab, change.new_vocab], {"JAX_PLATFORMS": "cpu"}
    measuring.run_once(Command([script, change.table.source(), source], environment=on_cpu))
    shared = {"inputs": [source, *vocabularies], "check": change.checker(output)}
    timings = bench.race(
        {
            "warmstart": measuring.warmstart(change.job(source, output), **shared),
            "script": Command(
                [script, source, *vocabularies, output], environment=on_cpu, **shared
            ),
        }
    )
    shutil.rmtree(source)
    bench.show("Orbax", timings)
    ratio = timings["script"].seconds / timings["warmstart"].seconds
    bench.at_least("Orbax: times as fast as the script", ratio, 2)
    bench.within_budget("Orbax", timings["warmstart"], change.max_memory)


def start_up(bench: Bench) -> None:
    """`warmstart --help` beside importing numpy."""
    program = Path(sys.executable).with_name("warmstart")
    commands = {
        "warmstart --help": Command([program, "--help"], is_python=False),
        "import numpy": Command([sys.executable, "-c", "import numpy"], is_python=False),
    }
    timings = measuring.race(commands, 2 * bench.repeats + 1, lambda: None, flush=False)
    bench.show("Start-up", timings)
    ratio = timings["warmstart --help"].seconds / timings["import numpy"].seconds
    bench.at_most("--help: time over importing numpy", ratio, 2)
