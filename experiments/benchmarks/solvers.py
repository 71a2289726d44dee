"""From arrays to a relative gap of 1e-4 in logistic regression, preparation included."""

import bisect
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import parsgd
from experiments.benchmarks.harness import Bench, Table, is_installed, seconds, spread

TARGET = 1e-4
EPOCHS = [3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 25, 32, 48, 64, 96, 128, 192, 256]
TOLERANCES = [3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 1e-3, 3e-4, 1e-4]
Solver = Callable[[Any, Any, float, Any], Any]  # X, y, l2, effort -> weights


def _ours(strategy: Any, workers: int) -> Solver:
    def solve(X: Any, y: Any, penalty: float, epochs: int) -> Any:
        problem = parsgd.Problem(X, y, "logistic", penalty, intercept=False)
        return parsgd.run(problem, strategy, workers, epochs, checkpoints=1).weights

    return solve


def _liblinear(flags: str) -> Solver:
    def solve(X: Any, y: Any, penalty: float, tolerance: float) -> Any:
        from liblinear import liblinearutil

        model = liblinearutil.train(y, X, f"{flags} -c {1 / (penalty * len(y))} -e {tolerance} -q")
        return np.ctypeslib.as_array(model.w, (X.shape[1],)) * model.get_labels()[0]

    return solve


def _snap(X: Any, y: Any, penalty: float, epochs: int) -> Any:
    from snapml import LogisticRegression

    model = LogisticRegression(
        max_iter=epochs,
        regularizer=penalty * len(y),
        n_jobs=2,
        tol=0,
        dual=True,
        normalize=False,
        fit_intercept=False,
    )
    model.fit(X, y)
    return np.ravel(model.coef_)


def _tick(X: Any, y: Any, penalty: float, epochs: int) -> Any:
    from tick.linear_model import ModelLogReg
    from tick.prox import ProxL2Sq
    from tick.solver import SAGA

    model = ModelLogReg(fit_intercept=False).fit(X, y)
    solver = SAGA(
        step=1 / (3 * model.get_lip_max()),
        max_iter=epochs,
        tol=0,
        verbose=False,
        n_threads=2,
        record_every=10**6,
        seed=0,
    )
    return solver.set_model(model).set_prox(ProxL2Sq(penalty)).solve()


def _scikit_learn(X: Any, y: Any, penalty: float, epochs: int) -> Any:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(
        C=1 / (penalty * len(y)),
        solver="saga",
        max_iter=epochs,
        tol=0,
        fit_intercept=False,
        random_state=0,
    )
    return model.fit(X, y).coef_[0]


# Each with the module that it needs, its ladder of effort, and the precision that it wants.
CONTENDERS: dict[str, tuple[str, Solver, list[Any], Any]] = {
    "parsgd DualAscent, 2 workers": ("parsgd", _ours(parsgd.DualAscent(), 2), EPOCHS, np.float32),
    "parsgd DualAscent": ("parsgd", _ours(parsgd.DualAscent(), 1), EPOCHS, np.float32),
    "parsgd BufferedHogwild, SAGA, 2 workers": (
        "parsgd",
        _ours(parsgd.BufferedHogwild(rule=parsgd.SAGA()), 2),
        EPOCHS,
        np.float32,
    ),
    "parsgd CurvatureMerge, SAGA, 2 workers": (
        "parsgd",
        _ours(parsgd.CurvatureMerge(rule=parsgd.SAGA()), 2),
        EPOCHS,
        np.float32,
    ),
    "parsgd Sequential, SAGA": (
        "parsgd",
        _ours(parsgd.Sequential(rule=parsgd.SAGA()), 1),
        EPOCHS,
        np.float32,
    ),
    "parsgd Newton, 2 workers": ("parsgd", _ours(parsgd.Newton(), 2), EPOCHS, np.float32),
    "parsgd Newton": ("parsgd", _ours(parsgd.Newton(), 1), EPOCHS, np.float32),
    "LIBLINEAR Newton, 2 threads": ("liblinear", _liblinear("-s 0 -m 2"), TOLERANCES, np.float64),
    "LIBLINEAR dual": ("liblinear", _liblinear("-s 7"), TOLERANCES, np.float64),
    "Snap ML dual, 2 threads": ("snapml", _snap, [1, 2, *EPOCHS], np.float32),
    "tick ASAGA, 2 threads": ("tick", _tick, EPOCHS, np.float64),
    "scikit-learn SAGA": ("sklearn", _scikit_learn, EPOCHS, np.float32),
}


def least_effort(ladder: list[Any], suffices: Callable[[Any], bool]) -> Any:
    """The first rung that suffices, or None. Cheap rungs are tried first."""
    passes = functools.cache(lambda rung: suffices(ladder[rung]))
    top = next((k for k in (*range(3, len(ladder) - 1, 4), len(ladder) - 1) if passes(k)), None)
    if top is None:
        return None
    return ladder[bisect.bisect_left(range(top), True, lo=max(0, top - 3), key=passes)]


def _race(bench: Bench, name: str, is_weak: bool = False) -> list[str]:
    X, y = bench.arrays(name)
    problem = bench.problem(name).replace(l2=1 / (100 * len(y)) if is_weak else None)
    best = parsgd.optimum(problem)
    assert best is not None
    goal = best.objective + TARGET * (problem.objective() - best.objective)
    cells, entrants = {}, {}
    for label, (module, solver, ladder, dtype) in CONTENDERS.items():
        if not is_installed(module):
            cells[label] = "absent"
            continue
        solve = functools.partial(solver, X.astype(dtype, copy=False), y.astype(dtype), problem.l2)
        effort = least_effort(ladder, lambda effort: problem.objective(solve(effort)) <= goal)  # noqa: B023
        cells[label] = "not reached"
        if effort is not None:
            entrants[label] = functools.partial(_after_a_rest, solve, effort)
    times = bench.interleave(entrants)
    own_rows = [t for label, t in times.items() if label.startswith("parsgd")]
    ours = min(own_rows or times.values(), key=np.median)
    for label, own in times.items():
        cells[label] = f"{np.median(own):.3g} s" + (
            f", {spread(own / ours, digits=1)}" if own is not ours else ""
        )
    return list(cells.values())


def _after_a_rest(solve: Any, effort: Any) -> float:
    time.sleep(0.05)  # for the threads of the solver before to stop spinning
    return seconds(solve, effort)


def to_target(bench: Bench) -> Table:
    names = bench.present("text", "imdb", "a9a")
    columns = [list(CONTENDERS), *(_race(bench, name) for name in names)]
    return [["Solver", *names], *map(list, zip(*columns, strict=True))]


def weak_penalty(bench: Bench) -> Table:
    names = bench.present("a9a", "w8a", "mushrooms")
    columns = [list(CONTENDERS), *(_race(bench, name, is_weak=True) for name in names)]
    return [["Solver", *names], *map(list, zip(*columns, strict=True))]
