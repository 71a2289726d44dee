"""The optimum of a convex problem, from a Newton solver that shares no code with the kernels."""

import dataclasses
import json
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import linalg, special
from scipy.sparse.linalg import LinearOperator, cg

from parsgd.engine.updates.penalty import Penalty
from parsgd.kernels.cache import cache_folder, keep
from parsgd.kernels.compiler import Array
from parsgd.models.linear import Linear, Multinomial
from parsgd.models.losses import LOSSES
from parsgd.problem.problem import Problem
from parsgd.support.machine import require_memory

_HINGE_WIDTHS = 10.0 ** -np.arange(0, 4.1, 0.5)
_BARRIER_STAGES = 11
_SOLVER_VERSION = 3
_MOST_IN_BLOCK = 1000


@dataclasses.dataclass(frozen=True)
class Optimum:
    objective: float
    accuracy: float  # an estimate of how far `objective` may lie above the true minimum


def optimum(problem: Problem) -> Optimum | None:
    """The minimum for a linear model with a built-in loss, and None for anything else.

    It comes from a Newton solver that shares no code with the kernels. The answer has the
    `objective`, and its `accuracy`: how far that may lie above the true minimum.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.optimum(problem).objective
        0.40
    """
    if type(problem.model) not in (Linear, Multinomial) or problem.loss not in LOSSES:
        return None
    path = cache_folder() / "optima" / f"{problem.fingerprint}-{_SOLVER_VERSION}.json"
    try:
        found = Optimum(**json.loads(path.read_text()))
    except (OSError, ValueError, TypeError):
        found = None
    if problem.risk.spread.total(int(found is None)):  # MPI ranks solve together or not at all
        found = _Solver(problem).solve()
        keep(path, json.dumps(dataclasses.asdict(found)).encode())
    return found


class _BarrierPenalty(Penalty):
    """The penalty with l1·|w| rounded off by the log barrier of −u ≤ w ≤ u, at its best u.

    At the minimum, the true objective is within 2·mu for each weight of its own minimum.
    Koh, Kim and Boyd (2007).
    """

    mu: float = 0.0

    def _roots(self, w: Array) -> tuple[Array, Array]:
        """With a mask of the penalised weights."""
        return np.hypot(self.mu, self.l1 * w), np.arange(len(w))[:, None] >= self.unpenalised

    def value(self, w: Array) -> float:
        root, mask = self._roots(w)
        rounded = root - self.mu - self.mu * np.log((self.mu + root) / (2 * self.mu))
        return Penalty(self.l2, self.unpenalised).value(w) + float(np.sum(rounded * mask))

    def gradient(self, w: Array) -> Array:
        root, mask = self._roots(w)
        return mask * w * (self.l2 + self.l1**2 / (self.mu + root))

    def curvature(self, w: Array) -> Array:
        root, mask = self._roots(w)
        return mask * (self.l2 + self.l1**2 * self.mu / (root * (self.mu + root)))


class _Solver:
    """The unknowns are a (features + 1) × outputs matrix, with the intercepts first."""

    def __init__(self, problem: Problem) -> None:
        rows = problem.on_rows().rows
        stored, outputs = rows.data.X, rows.data.outputs
        # A Newton step holds about 8 arrays of the scores' size, and 14 of the weights'.
        arrays = 8 * outputs * (8 * rows.y.size + 14 * (problem.features + 1))
        purpose = "finding the optimum" + (f" for {outputs:,} classes" if outputs > 1 else "")
        require_memory(24 * max(stored.values.size, stored[1].size) + arrays, purpose)
        self.X, self.y = rows.matrix(), rows.y.astype(float)[:, None]
        weight = rows.sample_weight
        self.weight = (weight.astype(float)[:, None] if weight.size else 1.0) / problem.rows
        self.loss, self.total, self.intercept = problem.loss, rows.total, problem.intercept
        self.shape = problem.features + 1, outputs
        self.penalty = dataclasses.replace(problem.penalty, unpenalised=1)
        # The columns that most rows hold may be far from 0, or correlated, which Jacobi's
        # preconditioner cannot mend. So they are centred, and are solved for as one block.
        common = np.flatnonzero(rows.feature_counts >= problem.rows / 2)
        if self.intercept and common.size and rows.has_values:
            self.X = self.centred(common)
        if self.intercept and self.loss == "squared":
            self.y -= self.total(np.sum(self.y * self.weight))
        self.block = 1 + common[:_MOST_IN_BLOCK]
        if problem.l2 and not problem.l1:
            self.X = self.disentangled()
        self.squared = self.X.power(2) if problem.sparse else self.X**2
        self.products = self.products_of(self.dense(self.block - 1))

    def dense(self, columns: Array) -> Array:
        return self.X[:, columns].toarray() if sp.issparse(self.X) else self.X[:, columns]

    def products_of(self, columns: Array) -> Array:
        return self.total(columns.T @ (columns * self.weight))

    def disentangled(self) -> Any:
        """Turns columns that are nearly equal into their sum and difference, so to speak.

        Their products would lose that difference. A rotation leaves the L2 penalty as it is.
        """
        products = self.products_of(self.dense(self.block - 1))
        held = np.flatnonzero(np.diag(products))
        lengths = np.sqrt(np.diag(products)[held])
        sizes, directions = np.linalg.eigh(
            products[np.ix_(held, held)] / lengths / lengths[:, None]
        )
        tangled = held[(abs(directions[:, sizes < 1e-10]) > 1e-3).any(1)]
        if not tangled.size:
            return self.X
        turn = sp.lil_array(sp.eye_array(self.X.shape[1]))
        at = self.block[tangled] - 1
        turn[np.ix_(at, at)] = np.linalg.eigh(products[np.ix_(tangled, tangled)])[1]
        return self.X @ turn.tocsr()

    def centred(self, columns: Array) -> Any:
        """The intercept has no penalty, so it takes up the shift, and the minimum stays."""
        means = np.zeros(self.X.shape[1])
        means[columns] = self.backpropagate(np.ones_like(self.y))[1 + columns, 0]
        if not sp.issparse(self.X):
            return self.X - means
        return self.X - sp.csr_array(np.ones_like(self.y)) @ sp.csr_array(means[None])

    def preconditioner(self, of_loss: Array, diagonal: Array) -> LinearOperator:
        """The Hessian's `diagonal`, with the correlations that the block's columns have."""
        at, sizes, factors = self.block, np.diag(self.products), []
        for output in range(self.shape[1]):
            share = np.sqrt(of_loss[at, output] / diagonal[at, output] / np.where(sizes, sizes, 1))
            correlation = self.products * share * share[:, None]
            np.fill_diagonal(correlation, 1 + 1e-15 * at.size)
            factors.append(linalg.cho_factor(correlation))
        roots = np.sqrt(diagonal)

        def solve(flat: Array) -> Array:
            v = flat.reshape(self.shape) / roots
            for output, factor in enumerate(factors if at.size else ()):
                v[at, output] = linalg.cho_solve(factor, v[at, output], check_finite=False)
            return (v / roots).ravel()

        return LinearOperator((diagonal.size, diagonal.size), solve, dtype=float)

    def scores(self, w: Array) -> Array:
        return self.X @ w[1:] + w[0] if self.intercept else self.X @ w[1:]

    def backpropagate(self, slopes: Array, X: Any = None) -> Array:
        """The transpose of `scores`: it turns a slope for each row into a mean gradient."""
        slopes, X = slopes * self.weight, self.X if X is None else X
        of_intercept = slopes.sum(0) if self.intercept else np.zeros(slopes.shape[1])
        return self.total(np.vstack([of_intercept, X.T @ slopes]))

    def terms(self, scores: Array, width: float) -> tuple[Array, Array, Array]:
        """Each row's loss, slopes and second derivatives. The hinge is smoothed over `width`."""
        y = self.y
        if self.loss == "squared":
            return (scores - y) ** 2 / 2, scores - y, np.ones_like(scores)
        if self.loss == "logistic":
            miss = special.expit(-y * scores)
            return np.logaddexp(0, -y * scores), -y * miss, miss * (1 - miss)
        if self.loss == "hinge":
            shortfall = 1 - y * scores
            pull = np.clip(shortfall / width, 0, 1)
            corner = ((pull > 0) & (pull < 1)) / width
            return pull * (shortfall - width * pull / 2), -y * pull, corner
        logs, truth = special.log_softmax(scores, axis=1), y == np.arange(self.shape[1])
        return -(logs * truth).sum(1, keepdims=True), np.exp(logs) - truth, np.exp(logs)

    def value(self, w: Array, width: float) -> float:
        losses = self.terms(self.scores(w), width)[0]
        return float(self.total(np.sum(losses * self.weight)) + self.penalty.value(w))

    def newton_step(self, w: Array, width: float) -> tuple[Array, float]:
        """The step, and the decrease in the objective that the quadratic model predicts for it."""
        _, slopes, second = self.terms(self.scores(w), width)
        gradient = self.backpropagate(slopes) + self.penalty.gradient(w)
        penalty_curvature = self.penalty.curvature(w)
        of_loss = self.backpropagate(second, self.squared)
        diagonal = of_loss + penalty_curvature
        # Damping is needed because the Hessian can be singular for hinge, and is for softmax.
        damping = np.where(diagonal == 0, max(penalty_curvature.max(), 1e-12), 1e-12 * diagonal)

        def hessian_times(flat: Array) -> Array:
            v = flat.reshape(self.shape)
            change = second * self.scores(v)
            if self.loss == "softmax":
                change -= second * change.sum(1, keepdims=True)
            return (self.backpropagate(change) + (penalty_curvature + damping) * v).ravel()

        hessian = LinearOperator((w.size, w.size), hessian_times, dtype=float)
        inverse = self.preconditioner(of_loss, diagonal + damping)
        # A few unknowns can be solved in full, however badly they are scaled.
        tolerance = 1e-8 if w.size <= 64 else 1e-2
        step = cg(hessian, -gradient.ravel(), rtol=tolerance, maxiter=300, M=inverse)[0]
        return step.reshape(self.shape), float(-(gradient.ravel() @ step) / 2)

    def minimise(self, w: Array, width: float, goal: float) -> tuple[Array, float, float]:
        value, expected = self.value(w, width), np.inf
        for _ in range(60):
            step, expected = self.newton_step(w, width)
            if expected <= goal:
                break
            lengths = (0.5**k for k in range(50))
            tried = ((t, self.value(w + t * step, width)) for t in lengths)
            better = next(((t, v) for t, v in tried if v <= value - 0.01 * t * expected), None)
            if better is None:
                break
            w, value = w + better[0] * step, better[1]
        return w, value, max(expected, 0)

    def solve(self) -> Optimum:
        w, penalty, is_hinge = np.zeros(self.shape), self.penalty, self.loss == "hinge"
        start = self.value(w, 1.0)
        # The hinge's corner and that of the L1 penalty are rounded off, less at each stage.
        widths = _HINGE_WIDTHS if is_hinge else np.zeros(_BARRIER_STAGES if penalty.l1 else 1)
        slacks = start * np.geomspace(1, 1e-7 if is_hinge else 1e-10, widths.size)
        slacks = slacks if penalty.l1 else np.zeros_like(slacks)
        goal = 1e-10 if is_hinge else 1e-13 * start
        for width, slack in zip(widths, slacks, strict=True):
            if slack:
                self.penalty = _BarrierPenalty(penalty.l2, 1, penalty.l1, slack / (2 * w.size))
            w, _, expected = self.minimise(w, width, max(goal, 1e-3 * slack))
        self.penalty = penalty
        # The smoothed hinge lies below the true one, so its minimum is a lower bound.
        value, smooth = self.value(w, 1e-300), self.value(w, width)
        return Optimum(value, float(value - smooth + slack + 10 * expected + 1e-14 * start))
