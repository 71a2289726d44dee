"""How much sooner do more workers reach a target? (simulated)"""

import functools
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

import parsgd
from experiments.common import Answer, Setup, describe, figure, process_pool
from parsgd import BufferedHogwild, CurvatureMerge, Hogwild, Locked, Sequential, Synchronous

STRATEGIES = CurvatureMerge(), BufferedHogwild(), Hogwild(), Locked(), Synchronous()
MACHINE, COUNTS = "xeon-gold-6242", (2, 8, 32)  # it has 32 cores
TARGET, EPOCHS, SCALES = 0.05, (2, 6), (2, 1, 0.5, 0.25)


def _problem(setup: Setup) -> parsgd.Problem:
    return setup.generated("text", setup.rows // 4)


def _timed(setup: Setup, problem: parsgd.Problem, machine: Any, strategy: Any, workers: int) -> Any:
    """The row of the table for one configuration, at the best of a few steps."""
    options: dict[str, Any] = {"target_gap": TARGET, "checkpoints": 6, "progress": False}
    step: Any = "tune"
    if not setup.full:  # a plain simulator is quicker, and needs as many samples
        steps = [parsgd.schedules.Auto(scale, horizon=False) for scale in SCALES]
        brief: dict[str, Any] = options | {
            "epochs": 1,
            "checkpoints": 1,
            "backend": parsgd.Simulator(),
        }
        trials = parsgd.compare(problem, [strategy], workers, [10**6], step=steps, **brief)
        step = steps[trials.table()["gap"].argmin()]
    for epochs in EPOCHS:  # the step does not depend on the budget, so only the cost does
        options |= {"epochs": epochs, "step": step, "backend": machine}
        results = parsgd.compare(problem, [strategy], workers, setup.seeds, **options)
        if results.interrupted:
            raise KeyboardInterrupt
        if results.table()["reached"].iloc[0] == setup.seeds:
            break
    setup.warnings += results.warnings
    settings = list(results.study.runs.values())[-1]["settings"]
    return dict(results.table().iloc[0]) | {"local_steps": settings.get("local_steps", math.nan)}


def _simulate(setup: Setup, machine: Any, strategy: Any) -> tuple[list[Any], list[str]]:
    """One strategy's rows of the table, and their warnings."""
    problem, counts = _problem(setup), COUNTS if strategy.parallel else [1]
    rows = [_timed(setup, problem, machine, strategy, workers) for workers in counts]
    return rows, setup.warnings


def study(setup: Setup) -> Answer:
    problem, strategies = _problem(setup), [*STRATEGIES, Sequential()]
    simulate = functools.partial(
        _simulate, Setup(setup.folder, setup.full), parsgd.Simulator(machine=MACHINE)
    )
    found = {}
    # Simulated time does not depend on how busy the machine is.
    with process_pool(len(strategies)) as pool:
        for strategy, (rows, warned) in zip(
            strategies, pool.map(simulate, strategies), strict=True
        ):
            found[type(strategy).__name__] = rows
            setup.warnings += warned
    (serial,) = found.pop("Sequential")
    table = pd.DataFrame([serial, *(row for rows in found.values() for row in rows)])
    table.to_csv(setup.folder / "tables" / "simulated.csv", index=False, float_format="%.10g")
    title = (
        f"Simulated on {MACHINE}; {describe(problem)}; medians of "
        f"{setup.seeds} seeds, with 90% intervals"
    )
    with figure(setup.folder / "simulated.png", title, size=(8, 3.6)) as ax:
        _draw(ax, 1e3 * serial["seconds_to_target"], found)
    lines = [f"| Workers | {' | '.join(map(str, COUNTS))} |", "|---" * (1 + len(COUNTS)) + "|"]
    lines += [f"| {name} | {' | '.join(map(_cell, rows))} |" for name, rows in found.items()]
    gains = {
        name: serial["seconds_to_target"] / rows[-1]["seconds_to_target"]
        for name, rows in found.items()
    }
    best, *_, worst = sorted(gains, key=gains.__getitem__, reverse=True)
    conclusion = (
        f"With {COUNTS[-1]} workers on {MACHINE}, the speed-up over one worker goes from "
        f"{gains[worst]:.1f}× for {worst} to {gains[best]:.1f}× for {best}."
    )
    step = "its tuned step" if setup.full else f"the best of {len(SCALES)} steps on another seed"
    note = (
        f'Each cell is the simulated time to a gap of {TARGET}, with any local steps that "auto" '
        f"chose. Sequential takes {_cell(serial)}. Every configuration has {step}. "
        "CurvatureMerge's time includes finding its directions. The intervals cover only the seeds."
    )
    return Answer(conclusion, "\n".join([*lines, "", note]), "simulated.png")


def _cell(row: Any) -> str:
    middle, low, high = (1e3 * row[f"seconds_to_target{side}"] for side in ("", "_low", "_high"))
    steps = "" if math.isnan(row["local_steps"]) else f", {row['local_steps']:,.0f} steps"
    return (
        "not reached" if middle == math.inf else f"{middle:.3g} ms [{low:.3g}, {high:.3g}]"
    ) + steps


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
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
