"""How much sooner do more workers reach a target? (simulated)"""

import math
from typing import Any

import numpy as np

import parsgd
from experiments.common import Answer, Setup, describe, figure, listing, pick, ratio
from parsgd import BufferedHogwild, CurvatureMerge, Hogwild, Locked, Sequential, Synchronous

STRATEGIES = CurvatureMerge(), BufferedHogwild(), Hogwild(), Locked(), Synchronous()
COUNTS = 2, 8, 32  # no measurement supports the simulator's contention beyond 56 threads
TARGET, EPOCHS = 0.05, 2


def study(setup: Setup) -> Answer:
    problem, machine = setup.text, parsgd.calibrate(setup.text)
    step = "tune" if setup.full else parsgd.schedules.Auto(horizon=False)
    options = {"workers": COUNTS, "backend": machine, "step": step, "target_gap": TARGET}
    options |= {"epochs": EPOCHS, "checkpoints": 6}
    results = setup.compare("simulated", problem, [Sequential(), *STRATEGIES], **options)
    found = {type(s).__name__: [pick(results, s, workers=p) for p in COUNTS] for s in STRATEGIES}
    title = (
        f"Simulated, with costs measured on {setup.cores} cores; {describe(problem)}; medians of "
        f"{setup.seeds} seeds, with 90% intervals"
    )
    with figure(setup.folder / "simulated.png", title, size=(8, 3.6)) as ax:
        _draw(ax, 1e3 * pick(results, Sequential())["seconds_to_target"], found)
    lines = [f"| Workers | {' | '.join(map(str, COUNTS))} |", "|---" * (1 + len(COUNTS)) + "|"]
    for name, rows in found.items():
        cells = (ratio(row, "speedup") + _period(row) for row in rows)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    # These stand on either side of the calibration's noise, which decides the order between them.
    best, locked = (found[name][-1]["speedup"] for name in ("CurvatureMerge", "Locked"))
    gains = [
        name for name in ("CurvatureMerge", "BufferedHogwild") if found[name][-1]["speedup"] > 2
    ]
    conclusion = (
        f"With {COUNTS[-1]} workers, {listing(gains)} can more than halve the time to the target"
    )
    conclusion += ", and a lock loses most of that gain." if not locked > best / 2 else "."
    note = (
        f"Each cell is the speed-up in simulated time to a gap of {TARGET} within {EPOCHS} epochs, "
        f"with {'a tuned' if setup.full else 'the automatic'} step, and any local steps that "
        '"auto" chose. The intervals cover the seeds and the rounds of the calibration, but not '
        "the simulator's own error, which the manual's page on performance gives."
    )
    return Answer(conclusion, "\n".join([*lines, "", note]), "simulated.png")


def _period(row: Any) -> str:
    steps = row.get("local_steps", math.nan)
    return "" if math.isnan(steps) else f", {steps:,.0f} steps"


def _draw(ax: Any, serial: float, found: dict[str, list[Any]]) -> None:
    ax.axhline(serial, color="black", linewidth=1, label="Sequential")
    ax.plot(COUNTS, serial / np.array(COUNTS), ":", color="#999999", label="ideal")
    for number, (name, rows) in enumerate(found.items()):
        low, middle, high = (
            1e3 * np.array([row[f"seconds_to_target{side}"] for row in rows])
            for side in ("_low", "", "_high")
        )
        colour, places = parsgd.plots.colour(name), np.array(COUNTS) * 1.02 ** (number - 2)
        ax.loglog(places, np.ma.masked_invalid(middle), "o-", color=colour, label=name)
        ax.vlines(places, low, np.ma.masked_invalid(high), colour, alpha=0.5)
        if (missed := places[np.isinf(middle)]).size:
            top: Any = {"transform": ax.get_xaxis_transform(), "color": colour}
            ax.plot(missed, [0.97] * missed.size, "x", label=f"{name}, not reached", **top)
    ax.set(xlabel="simulated workers", ylabel=f"simulated milliseconds to a gap of {TARGET}")
    ax.set_xticks(COUNTS, map(str, COUNTS))
    ax.set_xticks([], minor=True)
