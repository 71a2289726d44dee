"""Does SGD still converge when workers reconcile their versions?"""

from experiments.common import Answer, Setup, describe, figure, listing, pick, ratio
from parsgd import BufferedHogwild, Hogwild, Locked, Master, Sequential, Synchronous

PARALLEL = Synchronous(), Master(), Locked(), Hogwild(), BufferedHogwild()


def study(setup: Setup) -> Answer:
    strategies = Sequential(), *PARALLEL
    options = {"epochs": 3, "checkpoints": 10}
    results = setup.compare("convergence", setup.reviews, strategies, **options)
    title = (
        f"{describe(setup.reviews)}; real processes, each with its tuned step; medians and 90% "
        f"intervals of {setup.seeds} seeds; the dotted line is the target"
    )
    with figure(setup.folder / "convergence.png", title, 1, 2, (5, 3.4)) as axes:
        for ax, x in zip(axes, ("epochs", "seconds"), strict=True):
            results.plot(ax=ax, x=x)
    rows = {type(strategy).__name__: pick(results, strategy) for strategy in strategies}
    if missed := [name for name, row in rows.items() if row["reached"] < row["runs"]]:
        conclusion = f"Not always: {listing(missed)} missed a gap of 0.01 with some seed."
    else:
        conclusion = f"Yes: with {setup.cores} workers, every strategy reaches a gap of 0.01."
    lines = [
        "| | Gap after 3 epochs | Progress per sample | Throughput | Speed-up to a gap of 0.01 |",
        "|---|---|---|---|---|",
    ]
    for name, row in rows.items():
        ratios = (ratio(row, x) for x in ("progress_per_sample", "throughput_speedup", "speedup"))
        cells = ["1"] * 3 if name == "Sequential" else ratios
        marked = name + ("†" if row["oversubscribed"] else "")
        lines.append(f"| {marked} | {row['gap']:.1e} | {' | '.join(cells)} |")
    note = (
        "An interval that includes 1 cannot be told apart from Sequential. † had more processes "
        "than cores. An epoch of this data is short, so later answers measure throughput better."
    )
    return Answer(conclusion, "\n".join([*lines, "", note]), "convergence.png")
