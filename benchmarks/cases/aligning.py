"""Matching 40 million tokens a side."""

import numpy as np

from benchmarks import measuring
from benchmarks.bench import MIB, Bench
from benchmarks.measuring import HERE, BenchmarkError, Command, Run

_TOKENS = 40_000_000


def integers(bench: Bench) -> None:
    """40M int64 ids from npy, shuffled and a tenth replaced, beside pandas' get_indexer."""
    with bench.passing_table(_TOKENS, 1) as table:
        table.folder.mkdir(parents=True, exist_ok=True)
        old, new = paths = [table.folder / f"{side}.npy" for side in ("old", "new")]
        # An odd factor spreads the ids over all of int64, and keeps them distinct.
        factor, places = 0x5851F42D4C957F2D, table.places("shuffled")
        np.save(old, np.arange(table.rows) * factor)
        np.save(new, places * factor)
        old_ids = np.where(places < table.rows, places, -1)
        job = {"vocabularies": {"ids": {"old": old, "new": new}}, "max_memory": 512 * MIB}
        timings = bench.race(
            {
                "warmstart": measuring.warmstart(job, inputs=paths),
                "pandas": Command([HERE / "peers/pandas_indexer.py", *paths], inputs=paths),
            }
        )
        job["vocabularies"] = {"ids": {"old": old, "new": new, "save_map": bench.out / "map.npy"}}
        measuring.run_once(measuring.warmstart(job), flush=False)
        if not np.array_equal(np.load(bench.out / "map.npy"), old_ids):
            raise BenchmarkError("The map of the integer ids is wrong.")
    bench.show("Integer ids", timings)
    ratio = timings["warmstart"].seconds / timings["pandas"].seconds
    bench.at_most("Integer ids: time over pandas'", ratio, 0.5)
    bench.within_budget("Integer ids", timings["warmstart"], 512 * MIB)


def on_dask(bench: Bench) -> None:
    """40M x 4 with text tokens, aligned and moved on two Dask workers: who does the work."""
    from tests.support.dask_cluster import running_cluster

    with (
        bench.passing_table(_TOKENS, 4) as table,
        running_cluster(bench.folder / "dask", workers=2) as cluster,
    ):
        change, output = table.change("shuffled"), bench.out / "table.zarr"
        job, spent = change.job(table.source(), output), [cluster.cpu_seconds()]

        def check(run: Run) -> None:
            spent.append(cluster.cpu_seconds())
            change.check(output)

        command = measuring.warmstart(
            job, "--dask", cluster.address, inputs=change.inputs(), check=check
        )
        # CPU time hardly varies, so one run is enough.
        timings = bench.race({"client": command}, repeats=1)
        peak = max(cluster.peak_memory())
    bench.show("Aligned on Dask", timings)
    client, workers = timings["client"].cpu_seconds, spent[1] - spent[0]
    bench.verdict("Aligned on Dask: the workers' CPU s", f"{workers:.2f}", "", True)
    bench.at_most("Aligned on Dask: the client's CPU time over the workers'", client / workers, 0.2)
    bench.within_budget("Aligned on Dask, client", timings["client"], change.max_memory)
    bench.at_most("Aligned on Dask, workers: peak RSS, MiB", peak / MIB, change.max_memory / MIB)
