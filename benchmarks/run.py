"""Run the benchmarks, and hold each figure to its target. Linux only.

Every output is checked against its source, and a wrong one fails the run. A missed target does not:
timings depend on the machine. The full set needs about 40 GB of disk and 12 GB of memory.
"""

import argparse
import compileall
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench, print_table
from benchmarks.cases import aligning, corpus, disk, features, memory, scaling, servers, stored
from benchmarks.measuring import HERE, BenchmarkError

CASES = {
    "shuffled": disk.shuffled,
    "cached": disk.cached,
    "uncached": disk.uncached,
    "ordered": disk.ordered,
    "large": disk.large,
    "append": disk.append,
    "scattered": disk.scattered,
    "help": disk.start_up,
    "formats": disk.formats,
    "orbax": disk.orbax,
    "s3": servers.s3,
    "dask": servers.dask,
    "narrow": disk.narrow,
    "stored": stored.stored,
    "integers": aligning.integers,
    "dask-align": aligning.on_dask,
    "extend": corpus.extend,
    "features": features.features,
    "features-10x": features.ten_times,
    "memory": memory.memory,
    "scaling": scaling.scaling,
    "service": servers.service,
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.run",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {name:12} {c.__doc__}" for name, c in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME", help="cases to run")
    add("--repeats", type=int, default=5, metavar="N", help="runs of each command (default: 5)")
    add("--folder", type=Path, metavar="DIR", help="where to work (default: the temporary folder)")
    add("--scale", type=float, default=1.0, help="a factor on all row counts, for a quick trial")
    add("--baseline", type=Path, metavar="DIR", help="a checkout for `cached` to compare with")
    arguments = parser.parse_args()
    if arguments.baseline and not (arguments.baseline / "warmstart").is_dir():
        parser.error("--baseline must be a checkout of warmstart")
    if arguments.repeats < 1 or not arguments.scale > 0:
        parser.error("--repeats and --scale must be above 0")
    return arguments


def main() -> int:
    arguments = _parse_arguments()
    if arguments.folder:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, {platform.machine()}, Python {platform.python_version()}")
    # An installed package comes compiled, as the peers' libraries do.
    for package in ("warmstart", "api"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    if baseline := arguments.baseline and arguments.baseline.resolve():
        compileall.compile_dir(baseline / "warmstart", quiet=1)
    # So that the servers are stopped and the tables removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = False
    with tempfile.TemporaryDirectory(prefix="warmstart-bench-", dir=arguments.folder) as folder:
        bench = Bench(Path(folder).resolve(), arguments.repeats, arguments.scale, baseline)
        for name in arguments.only:
            print(f"{name}: {CASES[name].__doc__}", file=sys.stderr, flush=True)
            try:
                CASES[name](bench)
            except BenchmarkError as error:
                print(error, file=sys.stderr)
                bench.verdicts.append((name, "", "runs, and is exact", "FAILED"))
                failed = True
    print_table(("Figure", "Measured", "Target", ""), bench.verdicts)
    if arguments.scale != 1:
        print(f"\nThe tables had {arguments.scale:g} of their rows. Targets hold for full size.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
