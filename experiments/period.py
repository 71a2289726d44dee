"""What does explicit synchronisation cost, as the period changes?"""

import parsgd
from experiments.common import Answer, Setup, describe, figure, pick, ratio
from parsgd import Sequential, Synchronous

PERIODS = 64, 256, 1024, 4096, 16_384


def study(setup: Setup) -> Answer:
    strategies = [Sequential(), *map(Synchronous, PERIODS)]
    results = setup.rates("period", setup.text, strategies, diagnose=True, epochs=1)
    rows = [pick(results, Synchronous(period)) for period in PERIODS]
    predicted = [setup.cores * row["computing"] for row in rows]
    title = (
        f"Synchronous on {describe(setup.text)}; {setup.cores} real workers; medians of "
        f"{setup.seeds} seeds, with 90% intervals"
    )
    with figure(setup.folder / "period.png", title, 1, 2, (5, 3.1)) as (left, right):
        results.plot("sweep", left, x="local_steps", y="throughput_speedup")
        look = {"color": parsgd.plots.colour("Synchronous"), "linestyle": ":", "marker": "x"}
        left.plot(PERIODS, predicted, label="workers × their share of computing", **look)
        left.set_xlabel("local steps between merges")
        results.plot("breakdown", right)
    lost = [1 - row["computing"] for row in rows]
    if lost[0] > 0.5 > lost[-1]:
        conclusion = (
            f"Merging every {PERIODS[0]} steps takes most of the workers' time, and merging every "
            f"{PERIODS[-1]:,} leaves most of it for computing."
        )
    else:
        conclusion = "The share of merging does not pass one half between these periods."
    lines = [
        "| Local steps | Merging and waiting | Throughput that this implies | Measured |",
        "|---|---|---|---|",
        *(
            f"| {period:,} | {share:.0%} | {implied:.2f}× | {ratio(row)} |"
            for period, share, implied, row in zip(PERIODS, lost, predicted, rows, strict=True)
        ),
        "",
        "The shares come from one further run of each period, and the throughput from the others. "
        "The first rows after a merge find the caches cold, which counts as computing. So at short "
        "periods the share implies too high a throughput.",
    ]
    return Answer(conclusion, "\n".join(lines), "period.png")
