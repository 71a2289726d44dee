"""Measures how much a problem's rows overlap."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import DenseRows, PairRows
from parsgd.problem.compiled.conditioning import feature_scales, scale_trouble
from parsgd.problem.compiled.footprints import vectors_written
from parsgd.problem.problem import Problem

_EXACT_ROWS = 2000
_CANDIDATES, _SAMPLED_ROWS = 200, 20_000


@dataclasses.dataclass(frozen=True)
class Inspection:
    """The size, feature scales and overlap of a problem.

    Omega, delta and rho are defined as in the Hogwild paper. They leave out the intercept. For
    word vectors and BPR they count the vectors that a visit writes, in a sample of visits.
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
    """Describe the problem. On large data, rho is estimated from rows drawn with `seed`.

    The answer has the size, the feature scales, and the Hogwild paper's measures of overlap,
    without the intercept. `omega` is the longest row, `delta` the largest share of rows on one
    feature, and `rho` the largest share of rows that overlap one row. Past 2,000 rows, `rho` may be
    too low. For embeddings, all three count the vectors that a visit writes.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> found = parsgd.inspect(problem)
        >>> found.omega, found.delta
        (30, 0.64)
    """
    risk, n = problem.on_rows(), problem.rows
    rows, scales = risk.rows.data.X, feature_scales(risk)
    if not problem.encoder.has_targets:
        return _of_visits(problem, np.random.default_rng(seed))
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
    smallest, median, largest = np.quantile(scales, [0, 0.5, 1]) if scales.size else (0, 0, 0)
    return Inspection(
        rows=n,
        features=problem.features,
        entries=entries,
        loss=problem.loss,
        smallest_scale=float(smallest),
        median_scale=float(median),
        largest_scale=float(largest),
        omega=omega,
        delta=float(delta),
        rho=float(rho),
        rho_is_exact=bool(n <= _EXACT_ROWS or delta == 1),
        warning=scale_trouble(risk),
    )


def _of_visits(problem: Problem, rng: np.random.Generator) -> Inspection:
    """A row of a text or of pairs does not show all its vectors, so visits are tried."""
    n = problem.rows
    rows = np.sort(rng.choice(n, min(n, _SAMPLED_ROWS), replace=False)).astype(np.uint32)
    pattern = vectors_written(problem.risk, rows)
    counts = np.bincount(pattern.indices, minlength=pattern.shape[1])
    delta = float(counts.max() / rows.size)
    return Inspection(
        rows=n,
        features=problem.features,
        entries=round(pattern.nnz * n / rows.size),
        loss=problem.loss,
        smallest_scale=1.0,
        median_scale=1.0,
        largest_scale=1.0,
        omega=int(np.diff(pattern.indptr).max()),
        delta=delta,
        rho=max(delta, float(_largest_overlap(pattern, counts, rng))),
        rho_is_exact=False,
        warning=None,
    )


def _largest_overlap(pattern: sp.csr_array, counts: Array, rng: np.random.Generator) -> float:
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
