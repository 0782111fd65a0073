"""Time and memory against the size of the table, as a plot."""

from pathlib import Path

from benchmarks.bench import MIB, Bench
from benchmarks.cases.disk import copy_command, script_command
from benchmarks.measuring import HERE, Timing

ROWS = (500_000, 1_000_000, 2_000_000, 4_000_000, 8_000_000)
BUDGET = 512 * MIB
_STYLES = {"script": ("#d55e00", "s"), "warmstart": ("#0072b2", "o"), "cp": ("#777777", "^")}


def scaling(bench: Bench) -> None:
    """The benchmark job at five sizes. At full scale it draws docs/images/scaling.png."""
    results = {}
    for rows in ROWS:
        with bench.passing_table(rows, 128) as table:
            change = table.change("shuffled").using(max_memory=BUDGET)
            commands = {
                "warmstart": change.command("npy", bench.out),
                "cp": copy_command(table, bench.out),
                "script": script_command(change, bench.out),
            }
            results[table.nbytes / 1e9] = timings = bench.race(commands)
        bench.show(f"{table.rows:,} x 128", timings)
    highest = max(timings["warmstart"].peak for timings in results.values())
    bench.at_most("All sizes: peak RSS, MiB", highest / MIB, BUDGET / MIB)
    path = HERE.parent / ("docs/images" if bench.scale == 1 else "build") / "scaling.png"
    _draw(results, path)
    print(f"\nDrew {path}")


def _draw(results: dict[float, dict[str, Timing]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    times, peaks = figure.subplots(1, 2)
    for name, (color, marker) in _STYLES.items():
        line = [timings[name] for timings in results.values()]
        style = {"label": name, "color": color, "marker": marker}
        times.plot(list(results), [timing.seconds for timing in line], **style)
        if name != "cp":
            peaks.plot(list(results), [timing.peak / MIB for timing in line], **style)
    peaks.axhline(BUDGET / MIB, color="black", linestyle=":", linewidth=1, label="max_memory")
    for axes, label in ((times, "Seconds, flush included"), (peaks, "Peak RSS, MiB")):
        axes.set(xlabel="Table size, GB", ylabel=label, xlim=(0, None), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
