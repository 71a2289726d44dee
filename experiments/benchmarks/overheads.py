"""What is spent outside the epochs: starting, reading, and memory."""

import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import psutil
from sklearn.datasets import load_svmlight_file

import parsgd
from experiments.benchmarks.harness import Bench, Table, seconds, spread

SCIKIT_LEARN = """
import sys
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import SGDClassifier
X, y = load_svmlight_file(sys.argv[1])
X.indices, X.indptr = X.indices.astype("i4"), X.indptr.astype("i4")
SGDClassifier("log_loss", max_iter=20, tol=None).fit(X, y)
"""
PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
# Prints the megabytes of all processes together, of the largest's own, and of the data.
IN_USE = """
import sys, psutil, parsgd
X, y = parsgd.make_sparse(int(sys.argv[1]), 47_236, 76)
problem, size = parsgd.Problem(X, y, "logistic"), 6 * X.nnz
del X, y
parsgd.run(problem, parsgd.Hogwild(), 2, 1)
used = [p.memory_full_info() for p in (psutil.Process(), *psutil.Process().children())]
print(sum(u.pss for u in used) / 1e6, max(u.uss for u in used) / 1e6, size / 1e6)
"""


def python(*arguments: Any) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _off_the_clock(problem: parsgd.Problem, strategy: Any, workers: int) -> float:
    results = []
    whole = seconds(lambda: results.append(parsgd.run(problem, strategy, workers, 1)))
    return 1e3 * (whole - results[0].seconds)


def _whole_job(X: Any, y: Any) -> None:
    parsgd.run(parsgd.Problem(X, y, "logistic"), parsgd.BufferedHogwild(), 2, 5)


def overheads(bench: Bench) -> Table:
    table = [["Measure", "Result"]]
    for name in bench.present("a9a", "text", "wide"):
        again = partial(_off_the_clock, bench.problem(name), parsgd.Hogwild(), 2)
        cost = spread(bench.interleave({"": again})[""], " ms", 0)
        table.append(
            [
                f"A second `run` on {name} with 2 Hogwild workers: all time off the clock",
                cost,
            ]
        )
    if path := bench.path("a9a"):
        commands = {"ours": ("-m", "parsgd", "run", path), "theirs": ("-c", SCIKIT_LEARN, path)}
        times = bench.interleave(
            {side: partial(seconds, python, *line) for side, line in commands.items()}
        )
        cost = f"{np.median(times['ours']):.2f} s, {spread(times['ours'] / times['theirs'])}"
        table.append(["`parsgd run a9a` as a process, over the same scikit-learn script", cost])
    if bench.present("imdb"):
        path = bench.libsvm_file("imdb")
        tenth = bench.scratch / "tenth.svm"
        tenth.write_text("".join(path.read_text().splitlines(keepends=True)[::10]))
        readers: dict[str, Any] = {
            "ours": (parsgd.load, path, "logistic"),
            "tenth": (parsgd.load, tenth, "logistic"),
            "theirs": (load_svmlight_file, path),
        }
        times = bench.interleave({side: partial(seconds, *call) for side, call in readers.items()})
        table.append(
            [
                "`load` of imdb, preparation included: speed over scikit-learn's reader",
                spread(times["theirs"] / times["ours"], digits=1),
            ]
        )
        table.append(
            [
                "The same, time over that of a tenth of its rows",
                spread(times["ours"] / times["tenth"], digits=1),
            ]
        )
        if psutil.LINUX:
            peak = int(python("-c", f"import parsgd; parsgd.load({str(path)!r}); {PEAK}")) * 1024e-6
            size = 8e-6 * bench.arrays("imdb")[0].nnz
            table.append(
                [
                    "The same, peak memory of the process",
                    f"{peak:.0f} MB, for {size:.0f} MB of arrays",
                ]
            )
    X, y = bench.arrays("text")
    jobs = {rows: partial(seconds, _whole_job, X[:rows], y[:rows]) for rows in (40_000, 400_000)}
    times = bench.interleave({str(rows): job for rows, job in jobs.items()})
    table.append(
        [
            "Arrays to 5 epochs on text: time for ten times the rows",
            spread(times["400000"] / times["40000"], digits=1),
        ]
    )
    if psutil.LINUX:
        small, large = ([float(x) for x in python("-c", IN_USE, rows).split()] for rows in jobs)
        memory = "{0:.0f} MB, of which data {2:.0f} MB; at most {1:.0f} MB private to one"
        memory = memory.format(*large)
        table.append(["Memory of the parent and 2 workers on text (summed PSS)", memory])
        table.append(["The same, over that for a tenth of the rows", f"{large[0] / small[0]:.1f}×"])
    return table
