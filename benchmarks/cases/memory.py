"""The plan's `projected_memory` against the measured peak, over many kinds of job."""

from benchmarks.bench import MIB, Bench, print_table

# Rows and columns, then the jobs on that table: change, format, init, budget in MiB.
SWEEP = {
    (2_000, 16): [("shuffled", "npy", "mean", 1024)],
    (500_000, 128): [
        ("shuffled", "npy", "normal", 160),
        ("shuffled", "npy", "mean", 256),
        ("shuffled", "npy", "normal", 2048),
        ("appended", "npy", "mean", 160),
        ("appended", "safetensors", "normal", 1024),
        ("scattered", "safetensors", "zeros", 512),
        ("shuffled", "torch", "normal", 256),
        ("shuffled", "tf", "column_normal", 256),
        ("shuffled", "zarr", "normal", 256),
        ("shuffled", "zarr", "mean", 1024),
        ("appended", "zarr", "normal", 256),
        ("shuffled", "dcp", "normal", 256),
        ("shuffled", "keras", "normal", 256),
    ],
    (4_000_000, 8): [
        ("shuffled", "npy", "normal", 192),
        ("shuffled", "npy", "mean", 1024),
        ("appended", "npy", "normal", 256),
    ],
    (16_000, 4096): [
        ("shuffled", "safetensors", "mean", 192),
        ("shuffled", "safetensors", "normal", 1024),
    ],
}


def memory(bench: Bench) -> None:
    """Projected against measured memory, over shapes, formats, strategies and budgets."""
    rows = []
    for shape, jobs in SWEEP.items():
        with bench.passing_table(*shape) as table:
            for kind, format, init, budget in jobs:
                change = table.change(kind).using(init=init, max_memory=budget * MIB)
                name = f"{table.rows:,} x {table.columns}, {kind}, {format}, {init}"
                (run,) = bench.race({name: change.command(format, bench.out)}, 1)[name].runs
                peak, projected = run.peak / MIB, run.report["projected_memory"] / MIB
                passed = peak <= projected <= min(1.5 * peak + 64, budget)
                strategy = run.report["tensors"][0]["strategy"]
                figures = (f"{size:,.0f}" for size in (budget, projected, peak))
                rows.append((name, strategy, *figures, "pass" if passed else "MISS"))
    print_table(("Job", "Strategy", "Budget, MiB", "Projected", "Peak RSS", ""), rows)
    passes = sum(row[-1] == "pass" for row in rows)
    figure = "Jobs with peak <= projected <= 1.5 peak + 64 MiB"
    bench.verdict(figure, str(passes), f"all {len(rows)}", passes == len(rows))
