"""When does lock-free win, as feature overlap changes?"""

import parsgd
from experiments.common import Answer, Setup, figure, pick, ratio
from parsgd import BufferedHogwild, Hogwild, Locked, Sequential

SKEWS = 0.0, 0.7, 1.0, 1.3
RIVALS = Locked(), Hogwild(), BufferedHogwild()
FEATURES, PER_ROW = 1_000_000, 20


def study(setup: Setup) -> Answer:
    deltas, found, size = [], [], setup.rows // 2
    for skew in SKEWS:
        X, y = parsgd.make_sparse(size, FEATURES, PER_ROW, skew=skew)
        problem = parsgd.Problem(X, y, "logistic", 1 / size, intercept=False)
        results = setup.rates(f"overlap-{skew}", problem, [Sequential(), *RIVALS], epochs=1)
        deltas.append((X != 0).sum(0).max() / size)
        found.append([pick(results, rival) for rival in RIVALS])
    by_rival = dict(zip(RIVALS, zip(*found, strict=True), strict=True))
    title = (
        f"Generated rows of {PER_ROW} features, {size:,} × {FEATURES:,}; real processes; "
        f"medians of {setup.seeds} seeds, with 90% intervals"
    )
    with figure(setup.folder / "overlap.png", title, size=(7.5, 3.4)) as ax:
        ax.axhline(1, color="black", linewidth=1, label="Sequential")
        for rival, rows in by_rival.items():
            colour = parsgd.plots.colour(name := type(rival).__name__)
            low, middle, high = (
                [row[f"throughput_speedup{side}"] for row in rows] for side in ("_low", "", "_high")
            )
            ax.plot(deltas, middle, "o-", color=colour, label=f"{name}, {setup.cores} workers")
            ax.vlines(deltas, low, high, color=colour, alpha=0.4)
        ax.set(xscale="log", ylim=(0, None), ylabel="throughput over Sequential's")
        ax.set_xlabel("Δ, the share of rows that hold the commonest feature")
    plain, buffered = by_rival[Hogwild()], by_rival[BufferedHogwild()]
    ends = [row["throughput_speedup"] for row in (plain[0], plain[-1], buffered[-1])]
    if ends[0] > 1 > ends[1]:
        conclusion = (
            "Hogwild beats one worker while no feature is common, and loses once one is in about "
            "half of the rows"
        )
    else:
        conclusion = "Hogwild does not go from a win to a loss over this range of overlap"
    conclusion += "; private copies of the common weights win it back." if ends[2] > 1 else "."
    evidence = (
        f"Where the commonest feature is in {deltas[0]:.2%} of the rows, Hogwild has "
        f"{ratio(plain[0])} Sequential's throughput. Where it is in {deltas[-1]:.0%}, Hogwild has "
        f"{ratio(plain[-1])}, and BufferedHogwild {ratio(buffered[-1])}."
    )
    return Answer(conclusion, evidence, "overlap.png")
