"""How seldom may workers merge if their data differ?"""

import parsgd
from experiments.common import Answer, Setup
from experiments.display import describe, figure, gap, table

WORKERS, EPOCHS, PERIODS = 8, 4, (32, 320, 3200)
SHARDS = {"random": "random shards", "label": "one class on each worker"}


def study(setup: Setup) -> Answer:
    results = setup.compare(
        "drift",
        setup.classifier,
        [parsgd.Synchronous()],
        workers=WORKERS,
        local_steps=list(PERIODS),
        shards=list(SHARDS),
        backend=parsgd.Simulator(),
        epochs=EPOCHS,
        checkpoints=EPOCHS,
        spacing="linear",
    )
    title = (
        f"Synchronous on the classifier; {describe(setup.classifier)}; {WORKERS} workers, "
        f"{EPOCHS} epochs and tuned learning rates; medians of {setup.seeds} seeds"
    )
    with figure(setup.folder / "drift.png", title, size=(7, 2)) as ax:
        results.plot("heatmap", ax, x="local_steps", y="shards", value="gap")
    found = results.table().set_index(["shards", "local_steps"])
    first, last = (found["gap"].xs(period, level=1) for period in (PERIODS[0], PERIODS[-1]))
    conclusion = (
        f"From merging every {PERIODS[0]} steps to every {PERIODS[-1]:,}, the gap after {EPOCHS} "
        f"epochs goes from {first['random']:.1e} to {last['random']:.1e} on random shards, but "
        f"from {first['label']:.1e} to {last['label']:.1e} with one class on each worker."
    )
    cells = [
        (f"{period:,}", *(gap(found.loc[shards, period]) for shards in SHARDS))
        for period in PERIODS
    ]
    headings = "Local steps", *(f"Gap with {words}" for words in SHARDS.values())
    note = (
        f"There are {WORKERS} workers, so the longest period is about one merge in an epoch. Real "
        "processes would give the same weights as the simulator, whose clock is not used here. "
        "Gaps whose intervals overlap cannot be told apart."
    )
    return Answer(conclusion, f"{table(headings, cells)}\n\n{note}", "drift.png")
