"""Named machines, held against runs that others have published. Nothing is fitted.

Each publication's serial time gives the cost of a row, which is split evenly between the read and
the write. The data is generated in the published shapes.
"""

from typing import Any

import parsgd
from experiments.benchmarks.harness import Bench, Table
from experiments.benchmarks.recommendations import generated_pairs

# Ma, Rusu and Torres (2019), on 56 threads: rows, features, values in a row; seconds; speed-up.
MA = {
    "covtype": ((581_012, 54, 54), 0.150, 0.60),
    "w8a": ((64_700, 300, 12), 0.015, 2.54),
    "real-sim": ((72_309, 20_958, 51), 0.025, 3.09),
    "rcv1": ((677_399, 47_236, 73), 0.345, 4.86),
    "news20": ((19_996, 1_355_191, 455), 0.053, 6.09),
}
# On 2, 4, 8 and 16 threads, from zuevmaxim/PSGD and kakao/buffalo on GitHub.
THREADS = 2, 4, 8, 16
PSGD_SECONDS, PSGD = 0.177, (1.00, 1.19, 0.95, 0.63)
BUFFALO_ROW_SECONDS, BUFFALO = 9 / 12e6, (2.1, 3.7, 5.8, 6.7)
_MOST_ROWS = 200_000  # more change no cost


def _problem(bench: Bench, name: str) -> parsgd.Problem:
    rows, features, per_row = MA[name][0]
    if name == "w8a" and bench.path(name):
        X, y = bench.arrays(name)
    elif per_row == features:
        X, y = parsgd.make_dense(min(rows, _MOST_ROWS), features, task="classification")
    else:
        X, y = parsgd.make_sparse(min(rows, _MOST_ROWS), features, per_row)
    return parsgd.Problem(X, y, "logistic", intercept=False)


def _speedup(problem: parsgd.Problem, machine: str, row_seconds: float, threads: int) -> float:
    half = row_seconds / 2
    backend = parsgd.Simulator(machine=machine, read_seconds=half, write_seconds=half)
    options: dict[str, Any] = {"checkpoints": 1, "backend": backend}
    result = parsgd.run(problem, parsgd.Hogwild(), threads, _MOST_ROWS / problem.rows, **options)
    return result.throughput * row_seconds


def many_cores(bench: Bench) -> Table:
    cases = [
        ("Ma et al.", name, _problem(bench, name), "xeon-e5-2680-v4", seconds / shape[0], 56, real)
        for name, (shape, seconds, real) in MA.items()
    ]
    rcv1, stand_in = _problem(bench, "rcv1"), "xeon-e5-2630-v4"
    pairs = parsgd.Problem(generated_pairs(), model=parsgd.BPR(32, negatives="popular"))
    for source, name, problem, row_seconds, speedups in (
        ("PSGD", "rcv1", rcv1, PSGD_SECONDS / MA["rcv1"][0][0], PSGD),
        ("buffalo", "BPR", pairs, BUFFALO_ROW_SECONDS, BUFFALO),
    ):
        for threads, real in zip(THREADS, speedups, strict=True):
            cases.append((source, name, problem, stand_in, row_seconds, threads, real))
    table = [["Source", "Data", "Machine", "Threads", "Published", "Simulated", "Ratio"]]
    for source, name, problem, machine, row_seconds, threads, real in cases:
        found = _speedup(problem, machine, row_seconds, threads)
        figures = f"{real:.2f}×", f"{found:.2f}×", f"{found / real:.2f}"
        table.append([source, name, machine, str(threads), *figures])
    return table
