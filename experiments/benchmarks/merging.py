"""What many workers gain, and what a round costs."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import parsgd
from experiments.benchmarks.harness import Bench, Table, epoch_seconds, spread
from parsgd import SAGA, BufferedHogwild, CurvatureMerge, Hogwild, Sequential, Synchronous

TARGET, _MOST_EPOCHS, _SEEDS = 3e-3, 12, 3
MACHINE = "xeon-gold-6242"  # it has 32 cores


def _gap_on(problem: parsgd.Problem) -> Callable[[parsgd.Result], float]:
    best, start = parsgd.optimum(problem), problem.objective()
    assert best is not None
    return lambda result: (result.objective - best.objective) / (start - best.objective)


def curvature_merge(bench: Bench) -> Table:
    table = [["Data", "Sequential", "32 workers", "128 workers", "128 workers, SAGA"]]
    cases: Any = [(Sequential(), 1), (CurvatureMerge(), 32), (CurvatureMerge(), 128)]
    cases.append((CurvatureMerge(rule=SAGA()), 128))
    for name in bench.present("text", "imdb", "a9a", "w8a", "dense", "correlated", "dna"):
        gap = _gap_on(problem := bench.problem(name))
        run = partial(parsgd.run, problem, epochs=5, checkpoints=1, backend=parsgd.Simulator())
        serial, *merged, saga = (
            np.median([gap(run(*case, seed=seed)) for seed in range(_SEEDS)]) for case in cases
        )
        ratios = (f"{each:.1e}, {each / serial:.2f}×" for each in merged)
        table.append([name, f"{serial:.1e}", *ratios, f"{saga:.1e}"])
    return table


def _shortest_run(problem: parsgd.Problem, strategy: Any, workers: int = 1, **options: Any) -> Any:
    """The default run with the fewest epochs that ends at the target, or None."""
    gap = _gap_on(problem)
    for epochs in itertools.chain(range(1, 7), range(8, _MOST_EPOCHS + 1, 4)):
        result = parsgd.run(problem, strategy, workers, epochs, checkpoints=1, **options)
        if gap(result) <= TARGET:
            return result
    return None


def time_to_gap(bench: Bench) -> Table:
    strategies = CurvatureMerge(), CurvatureMerge(rule=SAGA()), BufferedHogwild(), Hogwild()
    table = [["Data", "Workers", *(f"`{strategy!r}`" for strategy in strategies)]]
    for name in ("text", "skewed"):
        problem = bench.problem(name)
        machines = {
            MACHINE: parsgd.Simulator(machine=MACHINE),
            "calibrated": parsgd.calibrate(problem),
        }
        for label, machine in machines.items():
            serial = _shortest_run(problem, Sequential(), backend=machine)
            row = [name, f"32, simulated, {label}"]
            for strategy in strategies:
                found = _shortest_run(problem, strategy, 32, backend=machine)
                row.append(f"{serial.seconds / found.seconds:.1f}×" if found else "not reached")
            table.append(row)
        table.append(
            [name, "2, real", *(_two_workers(bench, problem, serial, s) for s in strategies)]
        )
    return table


def _two_workers(
    bench: Bench, problem: parsgd.Problem, serial: parsgd.Result, strategy: Any
) -> str:
    if (found := _shortest_run(problem, strategy, 2)) is None:
        return "not reached"

    def seconds(*arguments: Any) -> float:
        return parsgd.run(problem, *arguments, checkpoints=1).seconds

    one = partial(seconds, Sequential(), 1, serial.settings["epochs"])
    two = partial(seconds, strategy, 2, found.settings["epochs"])
    times = bench.interleave({"one": one, "two": two})
    return spread(times["one"] / times["two"])


def curvature_profile(bench: Bench) -> Table:
    """Where the time of four epochs on text goes."""
    problem = bench.problem("text")
    table = [["Workers", "Time", "Directions", "Rows", "Merges", "Waiting"]]
    cases: Any = {
        "2, real": (2, parsgd.Processes()),
        f"32, simulated, {MACHINE}": (32, parsgd.Simulator(machine=MACHINE)),
    }
    for label, (workers, backend) in cases.items():
        options = {"checkpoints": 1, "backend": backend, "diagnose": True}
        runs = [
            parsgd.run(problem, CurvatureMerge(), workers, 4, **options)
            for _ in range(1 if backend.simulated else 1 + bench.repeats)
        ]
        result = sorted(runs, key=lambda each: each.seconds)[len(runs) // 2]
        found, directions = result.diagnosis, result.resources["preparation_seconds"]
        assert found is not None
        computing, merging, waiting = map(np.mean, (found.computing, found.merging, found.waiting))
        parts = directions, computing - directions, merging, waiting
        shares = (f"{part / result.seconds:.0%}" for part in parts)
        table.append([label, f"{1e3 * result.seconds:.3g} ms", *shares])
    return table


def round_cost(bench: Bench) -> Table:
    table, rows, steps = [["Weights", "A round beyond its rows"]], 100_000, 256
    for size in (200, 47_236):
        problem = parsgd.Problem(*parsgd.make_sparse(rows, size, 20), "logistic", intercept=False)
        times = bench.interleave(
            {k: partial(epoch_seconds, problem, Synchronous(k), 2, epochs=4) for k in (steps, rows)}
        )
        extra_rounds = -(-rows // (2 * steps)) - 1
        table.append(
            [f"{size:,}", spread(1e6 * (times[steps] - times[rows]) / extra_rounds, " µs", 0)]
        )
    return table


def overlap(bench: Bench) -> Table:
    """Both send the same bytes, and differ only in when they wait for them."""
    table, rule = [["Weights", "Blocking over overlapped, in time"]], parsgd.SGD()
    for size in (200, 47_236, 1_000_000):
        problem = parsgd.Problem(
            *parsgd.make_sparse(200_000, size, 40), "logistic", intercept=False
        )
        strategies = {
            delay: parsgd.DiLoCo(4096, momentum=0.5, rule=rule, fragments=2, delay=delay)
            for delay in (0, 1024)
        }
        times = bench.interleave(
            {k: partial(epoch_seconds, problem, own, 2, epochs=10) for k, own in strategies.items()}
        )
        table.append([f"{size:,}", spread(times[0] / times[1024])])
    return table
