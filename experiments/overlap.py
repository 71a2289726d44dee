"""What do common features cost workers that share one vector?"""

import parsgd
from experiments.common import Answer, Setup
from experiments.display import figure, pick, ratio, table
from parsgd import BufferedHogwild, Hogwild, Locked, Sequential

SKEWS = 0.0, 0.7, 1.0, 1.3
RIVALS = Locked(), Hogwild(), BufferedHogwild()
FEATURES, PER_ROW = 1_000_000, 20


def study(setup: Setup) -> Answer:
    deltas, found, size = [], [], 500_000 if setup.full else 150_000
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
        for (rival, rows), look in zip(by_rival.items(), ("o-", "s--", "^:"), strict=True):
            colour = parsgd.plots.colour(name := type(rival).__name__)
            low, middle, high = (
                [row[f"throughput_speedup{side}"] for row in rows] for side in ("_low", "", "_high")
            )
            ax.plot(deltas, middle, look, color=colour, label=f"{name}, {setup.cores} workers")
            ax.vlines(deltas, low, high, color=colour, alpha=0.4)
        ax.set(xscale="log", ylim=(0, None), ylabel="throughput over Sequential's")
        ax.set_xlabel("Δ, the share of rows that hold the commonest feature")
    rates = {
        type(rival).__name__: [f"{row['throughput_speedup']:.2f}×" for row in rows]
        for rival, rows in by_rival.items()
    }
    shares = [f"{100 * delta:.2g}%" for delta in deltas]
    conclusion = (
        f"On generated rows whose commonest feature is in {shares[0]} of them, Hogwild has "
        f"{rates['Hogwild'][0]} Sequential's throughput. With one in {shares[-1]}, it has "
        f"{rates['Hogwild'][-1]}, and BufferedHogwild, with its private copies of the common "
        f"weights, has {rates['BufferedHogwild'][-1]}."
    )
    cells = [(share, *map(ratio, rows)) for share, rows in zip(shares, found, strict=True)]
    return Answer(
        conclusion, table(("Rows with the commonest feature", *rates), cells), "overlap.png"
    )
