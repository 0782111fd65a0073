"""Jobs that need servers, which are started on loopback and share this machine's cores."""

import shutil

from benchmarks import measuring
from benchmarks.bench import MIB, Bench
from benchmarks.measuring import BenchmarkError


def s3(bench: Bench) -> None:
    """The benchmark job from S3 to S3, on SeaweedFS."""
    from tests.support.s3 import running_s3

    if not shutil.which("weed"):
        raise BenchmarkError("weed is not on PATH. Install SeaweedFS, as from conda-forge.")
    change = bench.table().change("shuffled")
    with running_s3(bench.folder / "s3") as server:
        inputs, outputs = server.new_folder(), server.new_folder()
        files = (change.table.source(), change.table.old_vocab, change.new_vocab)
        source, old, new = urls = [f"{inputs}/{file.name}" for file in files]
        for url, file in zip(urls, files, strict=True):
            server.put(url, file)
        job = change.job(source, f"{outputs}/table.npy")
        job["vocabularies"] = {"items": {"old": old, "new": new}}

        def check(run: measuring.Run) -> None:
            server.download(outputs, bench.out)
            change.check(bench.out / "table.npy")

        def reset() -> None:
            server.remove(outputs)
            measuring.empty(bench.out)

        command = measuring.warmstart(job, environment=server.environment(), check=check)
        timings = measuring.race({"warmstart": command}, bench.repeats, reset)
    shutil.rmtree(bench.folder / "s3")
    bench.show("S3 to S3", timings)
    bench.within_budget("S3 to S3", timings["warmstart"], change.max_memory)
    read = max(run.report["bytes_read"] for run in timings["warmstart"].runs)
    size = sum(file.stat().st_size for file in files)
    bench.at_most("S3 to S3: bytes read over the inputs' size", read / size, 1.2)


def dask(bench: Bench) -> None:
    """The benchmark job in zarr on two Dask workers, beside local threads."""
    from tests.support.dask_cluster import running_cluster

    change = bench.table().change("shuffled")
    with running_cluster(bench.folder / "dask", workers=2) as cluster:
        timings = bench.race(
            {
                "threads": change.command("zarr", bench.out),
                "Dask, 2 workers": change.command("zarr", bench.out, "--dask", cluster.address),
            }
        )
        peak = max(cluster.peak_memory())
    bench.show("Shuffled, zarr", timings)
    bench.within_budget("Dask client", timings["Dask, 2 workers"], change.max_memory)
    bench.at_most("Dask workers: peak RSS, MiB", peak / MIB, change.max_memory / MIB)


def service(bench: Bench) -> None:
    """How quickly the service ends a small job, and answers during the benchmark job."""
    from benchmarks import service_latency

    change = bench.table().change("shuffled")
    measuring.empty(bench.out)
    # Hard links, since the service follows no symbolic link out of its root.
    (bench.out / "old.npy").hardlink_to(change.table.source())
    (bench.out / "old.txt").hardlink_to(change.table.old_vocab)
    (bench.out / "new.txt").hardlink_to(change.new_vocab)
    found = service_latency.measure(bench.out)
    measuring.empty(bench.out)
    bench.at_most(
        "Service: a small job, median s", found.small_job_median, service_latency.SMALL_JOB_TARGET
    )
    bench.at_most(
        "Service: status under load, 99th percentile ms",
        1000 * found.status_p99,
        1000 * service_latency.STATUS_TARGET,
    )
