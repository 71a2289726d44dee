"""The simulator and MPI, held against real processes."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import parsgd
from experiments.benchmarks.harness import (
    GENERATED,
    Bench,
    Table,
    epoch_seconds,
    is_installed,
    seconds,
    spread,
)
from parsgd import BufferedHogwild, Hogwild, Locked, Sequential, Simulator, Synchronous

ON_RANKS = """
import json, sys, parsgd
from mpi4py import MPI
def megabytes(field):
    [line] = [line for line in open("/proc/self/status") if field in line]
    return int(line.split()[1]) * 1024e-6
backend = parsgd.MPI()
def train(path):
    problem = parsgd.load(path, "logistic", 2.5e-6, False, backend=backend)
    options = {"epochs": 3, "checkpoints": 1, "backend": backend}
    return problem, parsgd.run(problem, parsgd.Synchronous(), **options)
train(sys.argv[2])  # a few rows, so that the interpreter has all its kernels
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
problem, result = train(sys.argv[1])
peak = MPI.COMM_WORLD.allreduce(megabytes("VmHWM") - before, MPI.MAX)
answer = {"epoch": result.seconds / 3, "peak": peak}
if sys.argv[3:]:
    machine = parsgd.calibrate(problem, backend)
    names = "read_seconds", "write_seconds", "latency", "bandwidth"
    answer["costs"] = {name: getattr(machine, name) for name in names}
if MPI.COMM_WORLD.rank == 0:
    print(json.dumps(answer))
"""


def simulator(bench: Bench) -> Table:
    """The machine's speed drifts, so each round calibrates afresh and is measured at once."""
    strategies = Hogwild(), Locked(), Synchronous(), BufferedHogwild()
    table, close = [["Data", *(type(strategy).__name__ for strategy in strategies)]], 0
    for name in GENERATED:
        timed, errors = partial(epoch_seconds, problem := bench.problem(name), workers=2), []
        for _ in range(bench.repeats):
            machine = parsgd.calibrate(problem)
            real = np.array([timed(strategy, epochs=2) for strategy in strategies])
            errors.append(real / [timed(each, epochs=1, backend=machine) for each in strategies])
        close += int(np.sum(abs(np.log(np.median(errors, 0))) <= np.log(1.5)))
        table.append([name, *map(spread, np.transpose(errors))])
    cells = len(GENERATED) * len(strategies)
    return [*table, [f"Within 1.5×: {close} of {cells}", *[""] * len(strategies)]]


def simulator_gaps(bench: Bench) -> Table:
    problem = bench.problem("text")
    best, start, machine = parsgd.optimum(problem), problem.objective(), Simulator()
    assert best is not None
    table = [
        [
            "Strategy, 2 workers",
            "Epochs whose simulated gap is within the real seeds' range",
            "Largest difference of the medians",
        ]
    ]
    for strategy in Hogwild(), Locked(), Synchronous():
        pairs = [
            [
                parsgd.run(problem, strategy, 2, 5, seed=seed, backend=b)
                for b in (parsgd.Processes(), machine)
            ]
            for seed in range(7)
        ]
        real, simulated = (
            np.array([[r.history["objective"][1:] for r in pair] for pair in pairs]).swapaxes(0, 1)
            - best.objective
        ) / (start - best.objective)
        middle = np.median(simulated, 0)
        inside = np.sum((real.min(0) <= middle) & (middle <= real.max(0)))
        difference = np.abs(middle / np.median(real, 0) - 1).max()
        table.append([type(strategy).__name__, f"{inside} of 5", f"{difference:.1%}"])
    return table


def simulator_speed(bench: Bench) -> Table:
    problem, memory = bench.problem("text"), dict[Any, int]()

    def simulated(workers: int, times: str) -> float:
        before, began = psutil.Process().memory_info().rss, time.perf_counter()

        def note_memory(_: Any) -> None:
            added = psutil.Process().memory_info().rss - before
            memory[workers, times] = max(memory.get((workers, times), 0), added)

        options: dict[str, Any] = {"checkpoints": 2, "backend": Simulator(times)}
        parsgd.run(problem, Hogwild(), workers, 10, callback=note_memory, **options)
        return time.perf_counter() - began

    cases = [(256, "constant"), (256, "exponential"), (10_000, "constant"), (10_000, "exponential")]
    contenders: dict[Any, Any] = {case: partial(simulated, *case) for case in cases}
    contenders["one"] = partial(seconds, parsgd.run, problem, epochs=10, checkpoints=2)
    found = bench.interleave(contenders)
    return [["Workers", "Job times", "Wall time over Sequential's", "Memory added"]] + [
        [
            f"{case[0]:,}",
            case[1],
            spread(found[case] / found["one"], digits=1),
            f"{memory[case] / 1e6:.0f} MB",
        ]
        for case in cases
    ]


def _on_ranks(bench: Bench, ranks: int, *more: str) -> Any:
    whole, few = bench.libsvm_file("text"), bench.scratch / "few.svm"
    with whole.open() as rows:
        few.write_text("".join(rows.readlines(200_000)))
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [
        mpiexec,
        "-n",
        str(ranks),
        sys.executable,
        "-c",
        ON_RANKS,
        str(whole),
        str(few),
        *more,
    ]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def mpi(bench: Bench) -> Table:
    if not is_installed("mpi4py") or sys.platform != "linux":
        return [["mpi4py"], ["absent"]]
    processes = partial(epoch_seconds, bench.problem("text"), Synchronous(), 2)
    times = bench.interleave({"mpi": lambda: _on_ranks(bench, 2)["epoch"], "processes": processes})
    peak, size = _on_ranks(bench, 4)["peak"], 8e-6 * bench.arrays("text")[0].nnz
    return [
        ["Measure", "Result"],
        [
            "Synchronous on 2 ranks: throughput over that on 2 processes",
            spread(times["processes"] / times["mpi"]),
        ],
        [
            "4 ranks load text from a file and train: largest peak above the interpreter's own",
            f"{peak:.0f} MB, {peak / size:.0%} of the data's {size:.0f} MB as float32 CSR",
        ],
    ]


def projection(bench: Bench) -> Table:
    if not is_installed("mpi4py") or sys.platform != "linux":
        return [["mpi4py"], ["absent"]]
    machine = Simulator(**_on_ranks(bench, 2, "calibrate")["costs"])
    problem, counts = bench.problem("text"), [4, 16, 64, 256]
    options: dict[str, Any] = {
        "seeds": 1,
        "epochs": 10,
        "checkpoints": 10,
        "step": "auto",
        "backend": machine,
    }
    table = parsgd.compare(problem, [Sequential(), Synchronous()], counts, **options).table()
    costs = f"latency {1e6 * machine.latency:.0f} µs, {(machine.bandwidth or 0) / 1e9:.1f} GB/s"
    rows = [
        [str(r.workers), f"{r.throughput_speedup:.1f}×", f"{r.gap:.1e}"] for r in table.itertuples()
    ]
    return [[f"Ranks ({costs})", "Projected throughput over one", "Gap after 10 epochs"], *rows]
