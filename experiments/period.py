"""What does the period of merging do to the throughput?"""

from experiments.common import Answer, Setup
from experiments.display import describe, figure, pick, ratio, table
from parsgd import Sequential, Synchronous

PERIODS = 16, 64, 256, 1024, 4096


def study(setup: Setup) -> Answer:
    strategies = [Sequential(), *map(Synchronous, PERIODS)]
    results = setup.rates("period", setup.classifier, strategies, diagnose=True, epochs=4)
    rows = [pick(results, Synchronous(period)) for period in PERIODS]
    title = (
        f"Synchronous on the classifier; {describe(setup.classifier)}; {setup.cores} real workers; "
        f"medians of {setup.seeds} seeds, with 90% intervals"
    )
    with figure(setup.folder / "period.png", title, 1, 2, (5, 3.1)) as (left, right):
        results.plot("sweep", left, x="local_steps", y="throughput_speedup")
        results.plot("breakdown", right)
    lost = [f"{1 - row['computing']:.0%}" for row in rows]
    rates = [f"{row['throughput_speedup']:.2f}×" for row in rows]
    conclusion = (
        f"With a merge every {PERIODS[0]} steps, merging and waiting take {lost[0]} of the time, "
        f"and the throughput is {rates[0]} Sequential's. With one every {PERIODS[-1]:,} steps they "
        f"take {lost[-1]}, and it is {rates[-1]}."
    )
    cells = zip((f"{period:,}" for period in PERIODS), lost, map(ratio, rows), strict=True)
    evidence = table(("Local steps", "Merging and waiting", "Throughput"), cells)
    note = (
        "The shares come from one further run of each period. The first rows after a merge must "
        "also fetch the merged weights, which counts as computing."
    )
    return Answer(conclusion, f"{evidence}\n\n{note}", "period.png")
