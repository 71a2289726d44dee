"""The cost of an epoch: beside peers, beside the memory's limit, and with more workers."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import SGDClassifier, SGDRegressor

import parsgd
from experiments.benchmarks.harness import (
    Bench,
    Table,
    epoch_seconds,
    is_installed,
    l2,
    seconds,
    spread,
)
from parsgd import BufferedHogwild, DualAscent, Hogwild, Locked, Master, Sequential, Synchronous


def _scikit_learn(name: str, X: Any, y: Any) -> float:
    """The difference of two fits, so that its checks and copies are left out."""
    kind = SGDRegressor if name == "dense" else partial(SGDClassifier, loss="log_loss")
    model = partial(
        kind, alpha=l2(name), fit_intercept=False, tol=None, learning_rate="constant", eta0=1e-3
    )
    extra = 3 if len(y) > 100_000 else 12
    long, short = (seconds(model(max_iter=epochs).fit, X, y) for epochs in (1 + extra, 1))
    return (long - short) / extra


def _vowpal_wabbit(bench: Bench, name: str) -> Any:
    from vowpalwabbit import Workspace

    source = bench.scratch / f"{name}.vw"
    with bench.libsvm_file(name).open() as rows, source.open("w") as out:
        out.writelines(row.replace(" ", " | ", 1) for row in rows)
    options = [
        "-d",
        str(source),
        "-c",
        "--sgd",
        "--loss_function=logistic",
        "--holdout_off",
        "--quiet",
    ]
    options += ["--l2", str(l2(name)), "-b", str(bench.arrays(name)[0].shape[1].bit_length())]

    def passes(count: int) -> float:
        return seconds(lambda: Workspace(arg_list=[*options, "--passes", str(count)]).finish())

    passes(2)  # writes the cache
    return lambda: (passes(4) - passes(2)) / 2


def _stream(X: Any) -> Any:
    """Merely reading, in order, as many bytes as parsgd holds."""
    per_value = 4
    if sp.issparse(X):
        per_value = (2 if X.shape[1] <= 1 << 16 else 4) + (4 if (X.data != 1).any() else 0)
    words = np.ones(X.size * per_value // 8, np.int64)
    return lambda: seconds(np.bitwise_or.reduce, words)


def sequential(bench: Bench) -> Table:
    table = [
        ["Data", "Epoch", "Over scikit-learn", "Over Vowpal Wabbit", "Times the streaming limit"]
    ]
    for name in bench.present("text", "wide", "dense", "a9a", "imdb"):
        X, y = bench.arrays(name)
        contenders = {
            "ours": partial(epoch_seconds, bench.problem(name), Sequential(), 1),
            "scikit-learn": partial(_scikit_learn, name, X, y),
            "stream": _stream(X),
        }
        times, vw = bench.interleave(contenders), "absent"
        if name in ("wide", "dense"):
            vw = "not run"
        elif is_installed("vowpalwabbit"):
            pair = bench.interleave({"ours": contenders["ours"], "vw": _vowpal_wabbit(bench, name)})
            vw = spread(pair["vw"] / pair["ours"], digits=1)
        ours = times["ours"]
        table.append(
            [
                name,
                f"{1e3 * np.median(ours):.3g} ms",
                spread(times["scikit-learn"] / ours, digits=1),
                vw,
                spread(ours / times["stream"], digits=1),
            ]
        )
    return table


def scaling(bench: Bench) -> Table:
    strategies: Any = Hogwild(), BufferedHogwild(), Synchronous(), DualAscent(), Locked(), Master()
    strategies += (parsgd.CurvatureMerge(),)
    table = [["Data", *(type(strategy).__name__ for strategy in strategies)]]
    for name in ("text", "wide", "skewed", "dense"):
        problem, row = bench.problem(name), [name]
        for strategy in strategies:
            pair = {"one": (Sequential(), 1), "two": (strategy, 2)}
            times = bench.interleave(
                {k: partial(epoch_seconds, problem, *v, epochs=2) for k, v in pair.items()}
            )
            row.append(spread(times["one"] / times["two"]))
        table.append(row)
    return table


def buffered(bench: Bench) -> Table:
    table = [["Data", "Sequential", "2 workers", "Ratio", "8 workers, simulated"]]
    for name in bench.present("text", "dense", "a9a", "mushrooms"):
        problem = bench.problem(name)
        best, start = parsgd.optimum(problem), problem.objective()
        assert best is not None
        cases: Any = (
            (Sequential(), 1, parsgd.Processes()),
            (BufferedHogwild(), 2, parsgd.Processes()),
            (BufferedHogwild(), 8, parsgd.Simulator()),
        )
        ends = [
            [
                parsgd.run(problem, s, p, 10, seed=k, checkpoints=1, backend=b).objective
                for k in range(5)
            ]
            for s, p, b in cases
        ]
        one, two, eight = (np.median(ends, axis=1) - best.objective) / (start - best.objective)
        table.append([name, f"{one:.1e}", f"{two:.1e}", f"{two / one:.2f}", f"{eight:.1e}"])
    return table


def many_workers(bench: Bench) -> Table:
    problem = bench.problem("text")
    best, start = parsgd.optimum(problem), problem.objective()
    assert best is not None
    cases: Any = [(Sequential(), 1, 10), (Synchronous(), 32, 10), (Synchronous(), 128, 10)]
    cases += [(parsgd.ParameterServer(), 32, 10), (parsgd.BackupWorkers(), 32, 10)]
    table = [["Strategy", "Workers", "Epochs", "Gap"]]
    for strategy, workers, epochs in [*cases, (DualAscent(), 32, 16)]:
        result = parsgd.run(problem, strategy, workers, epochs, backend=parsgd.Simulator())
        gap = (result.objective - best.objective) / (start - best.objective)
        table.append([type(strategy).__name__, str(workers), str(epochs), f"{gap:.1e}"])
    return table


def crowding(bench: Bench) -> Table:
    X, y = parsgd.make_sparse(200_000, 5000, 30)
    problem = parsgd.Problem(X, y, "logistic", intercept=False)
    table = [["Strategy", "8 workers over 2", "Time with `diagnose=True`"]]
    for kind in parsgd.strategies.BUILT_IN:
        if kind.parallel:
            epochs = 1 if kind.in_rounds and kind().has_server else 4
            # A round for every row, which is Gossip's default, would take minutes.
            strategy = parsgd.Gossip(local_steps=256) if kind is parsgd.Gossip else kind()
            epoch = partial(epoch_seconds, problem, strategy, epochs=epochs)
            times = bench.interleave(
                {
                    "2": partial(epoch, 2),
                    "8": partial(epoch, 8),
                    "on": partial(epoch, 2, diagnose=True),
                }
            )
            table.append(
                [
                    kind.__name__,
                    spread(times["2"] / times["8"]),
                    spread(times["on"] / times["2"], digits=1),
                ]
            )
    return table
