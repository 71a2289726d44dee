"""What does each further core add?"""

import parsgd
from experiments.common import Answer, Setup
from experiments.display import figure, listing, pick, ratio, table

STRATEGIES = parsgd.Hogwild(), parsgd.Locked(), parsgd.Synchronous()


def study(setup: Setup) -> Answer:
    counts = sorted({setup.cores, *(2**k for k in range(setup.cores.bit_length()))})
    strategies = [parsgd.Sequential(), *STRATEGIES]
    results = setup.rates("scaling", setup.word_vectors, strategies, workers=counts, epochs=0.2)
    title = f"Word vectors on real cores; medians of {setup.seeds} seeds, with 90% intervals"
    with figure(setup.folder / "scaling.png", title, size=(7.5, 3.4)) as ax:
        results.plot("speedup", ax, by="throughput")
    rows = [[pick(results, each, workers=count) for each in STRATEGIES] for count in counts]
    rates = [f"{row['throughput_speedup']:.2f}× under {row['family']}" for row in rows[-1]]
    conclusion = f"The throughput of {setup.cores} workers over one is {listing(rates)}."
    cells = [(count, *map(ratio, own)) for count, own in zip(counts, rows, strict=True)]
    evidence = table(("Workers", *(row["family"] for row in rows[0])), cells)
    return Answer(conclusion, evidence, "scaling.png")
