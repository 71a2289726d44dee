"""Measures how much a problem's rows overlap, and recommends a strategy from short trials."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.errors import ParsgdWarning
from parsgd.kernels.rows import DenseRows, PairRows
from parsgd.lab.analysis.tables import gain
from parsgd.lab.comparison import compare
from parsgd.lab.design import contenders
from parsgd.lab.design.specs import parse
from parsgd.lab.display.findings import why_unsettled
from parsgd.problem.compiled.conditioning import feature_scales, scale_trouble
from parsgd.problem.problem import Problem
from parsgd.steps.periods import useful_workers
from parsgd.support import machine

_EXACT_ROWS = 2000
_CANDIDATES, _SAMPLED_ROWS = 200, 20_000


@dataclasses.dataclass(frozen=True)
class Inspection:
    """The size, feature scales and overlap of a problem.

    Omega, delta and rho are defined as in the Hogwild paper. They leave out the intercept.
    """

    rows: int
    features: int
    entries: int
    loss: str
    smallest_scale: float  # root mean square of a feature's nonzero values, from a sample
    median_scale: float
    largest_scale: float
    omega: int  # the most features in a row
    delta: float  # the largest share of rows that hold one feature
    rho: float  # the largest share of rows that overlap one row
    rho_is_exact: bool
    warning: str | None


def inspect(problem: Problem, seed: int = 0) -> Inspection:
    """Describe the problem. On large data, rho is estimated from rows drawn with `seed`."""
    risk, n = problem.risk, problem.rows
    rows, scales = risk.data.X, feature_scales(risk)
    if isinstance(rows, DenseRows):  # an update writes every weight, even where a row has 0
        entries, omega, delta, rho = rows.values.size, problem.features, 1.0, 1.0
    else:
        starts = np.arange(n + 1) * 2 if isinstance(rows, PairRows) else rows.starts
        pattern = sp.csr_array(
            (np.ones(starts[-1], np.float32), rows.columns, starts), (n, problem.features)
        )
        counts = np.bincount(pattern.indices, minlength=problem.features)
        entries, omega, delta = int(starts[-1]), int(np.diff(starts).max()), counts.max() / n
        rho = max(delta, _largest_overlap(pattern, counts, np.random.default_rng(seed)))
    spread = np.quantile(scales, [0, 0.5, 1]).tolist() if scales.size else [0.0] * 3
    exact = n <= _EXACT_ROWS or delta == 1
    facts: Any = (
        n,
        problem.features,
        entries,
        problem.loss,
        *spread,
        omega,
        float(delta),
        float(rho),
    )
    return Inspection(*facts, bool(exact), scale_trouble(risk))  # type: ignore[call-arg]


def _largest_overlap(pattern: Any, counts: Any, rng: np.random.Generator) -> float:
    """Rho. On large data, a few candidate rows are compared with a sample of the others."""
    n = pattern.shape[0]
    candidates = sample = pattern
    if n > _EXACT_ROWS:  # the rows of the commonest features are the likely winners
        likely = np.argsort(pattern @ counts.astype(np.float32))[-_CANDIDATES // 2 :]
        candidates = pattern[np.append(likely, rng.choice(n, _CANDIDATES // 2, replace=False))]
        sample = pattern[rng.choice(n, min(n, _SAMPLED_ROWS), replace=False)]
    overlaps = np.diff((candidates @ sample.T).indptr)
    if n <= _SAMPLED_ROWS:
        return overlaps.max() / n
    # The best of many noisy counts is too high, so the winner is counted again on all rows.
    winner = candidates[[overlaps.argmax()]].toarray()[0]
    return np.count_nonzero(pattern @ winner) / n


def recommend(problem: Problem, progress: bool | None = None) -> tuple[dict[str, Any], Any]:
    """Return the strategy, workers and step that did best in short trials, and those trials."""
    cores = min(machine.default_cores(), useful_workers(problem.risk.entries, problem.risk.size))
    names = contenders.to_recommend(problem, cores > 1)
    counts = sorted(
        {min(cores, count) for count in (max(2, cores // 4), max(2, cores // 2), cores)}
    )
    with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
        trials = compare(problem, names, counts, epochs=5, checkpoints=20, progress=progress)
    if trials.interrupted:
        raise KeyboardInterrupt
    sound = [
        (entry, row) for entry, row in trials.study.measured if not row["failed"]
    ] or trials.study.measured

    def cost(found: Any) -> tuple[float, float]:
        row = found[1]
        seconds = row["seconds_to_target"]
        if math.isnan(seconds):  # without an optimum, the quickest of the nearly best wins
            start, best = trials.study.reference.start, min(r["objective"] for _, r in sound)
            seconds = (
                row["seconds"] if row["objective"] - best <= 0.02 * (start - best) else math.inf
            )
        # A parallel run is recommended only if it is at least 10% faster.
        return seconds * (1.1 if row["workers"] > 1 else 1), row["objective"]

    entry, row = min(sound, key=cost)
    name = next(name for name in names if repr(parse("strategy", name)) == entry["strategy"])
    step = f"auto:scale={entry['scale']:.3g},horizon=false" if "scale" in entry else "auto"
    leads = [
        (other, gain((entry, row), other, "seconds_to_target"))
        for other in sorted(sound, key=cost)[1:]
        if cost(other)[0] < math.inf
    ]
    close = [
        "{strategy} with workers={workers}: ".format_map(other[1])
        + (why_unsettled(lead) if math.isfinite(lead.value) else "the target gives no clear time")
        for other, lead in leads
        if not lead.is_above_one
    ]
    return {
        "strategy": name,
        "workers": row["workers"],
        "step": step,
        "first_step": row["first_step"],
        "cannot_tell_apart": close,
    }, trials
