"""How much sooner do many workers reach a target? (simulated)"""

import itertools
from typing import Any

import parsgd
from experiments.common import Answer, Setup, process_pool
from experiments.display import describe, draw_ratios, figure, listing, ratio, table
from parsgd import BufferedHogwild, Hogwild, Locked, Master, Sequential, Synchronous

STRATEGIES = Master(), Locked(), Hogwild(), BufferedHogwild(), Synchronous()
MACHINE, CORES = "xeon-gold-6242", 32
EPOCHS = 6
COLUMNS = {
    "throughput_speedup": "Throughput",
    "progress_per_sample": "Progress per row",
    "speedup": "Speed-up",
}


def _simulate(setup: Setup, strategy: Any) -> tuple[Any, list[str]]:
    """This strategy's row of the table, and its warnings."""
    results = setup.compare(
        f"simulated-{type(strategy).__name__}",
        setup.classifier,
        [Sequential(), strategy],
        workers=CORES - isinstance(strategy, Master),
        backend=parsgd.Simulator(machine=MACHINE),
        target_gap=setup.target_gap,
        epochs=EPOCHS,
        checkpoints=EPOCHS,
        spacing="linear",
    )
    return results.table().iloc[-1], setup.warnings


def study(setup: Setup) -> Answer:
    rows = {}
    # Simulated time does not depend on how busy the machine is.
    with process_pool(len(STRATEGIES)) as pool:
        light = itertools.repeat(setup.for_another_process())
        for row, warnings in pool.map(_simulate, light, STRATEGIES):
            rows[row["family"]] = row
            setup.warnings += warnings
    title = (
        f"The classifier on {CORES} simulated cores of {MACHINE}; {describe(setup.classifier)}; "
        f"medians of {setup.seeds} seeds, with 90% intervals"
    )
    with figure(setup.folder / "simulated.png", title, 1, 3, (3.8, 2.2)) as axes:
        for ax, (column, words) in zip(axes, COLUMNS.items(), strict=True):
            draw_ratios(ax, rows, column)
            ax.set_xlabel(f"{words.lower()} over Sequential's")
    reached = [
        name for name, row in rows.items() if row["speedup"] > 0 and not row["speedup_doubt"]
    ]
    reached.sort(key=lambda name: -rows[name]["speedup"])
    speedups = [f"{rows[name]['speedup']:.2f}× for {name}" for name in reached]
    conclusion = (
        f"On {CORES} simulated cores, the classifier's speed-up to a gap of {setup.target_gap} "
        f"is {listing(speedups)}."
    )
    for name in sorted(rows.keys() - reached):
        conclusion += f" {name} ends its {EPOCHS} epochs at {rows[name]['gap']:.2g}."
    cells = [(name, *(ratio(row, column) for column in COLUMNS)) for name, row in rows.items()]
    note = (
        f"Each strategy has its tuned learning rate, and up to {EPOCHS} epochs. The master has one "
        f"of the cores of the simulated {MACHINE}. Times are interpolated between the ends of "
        "epochs. The intervals cover only the seeds, and not the simulator's own error."
    )
    evidence = table(("Strategy", *COLUMNS.values()), cells)
    return Answer(conclusion, f"{evidence}\n\n{note}", "simulated.png")
