"""The centre and unit of a stream's real targets, of which a batch of one row says nothing."""

import warnings
from typing import NamedTuple

import numpy as np

from parsgd.data.statistics import ColumnStatistics
from parsgd.errors import ParsgdWarning
from parsgd.kernels.compiler import Array
from parsgd.models.losses import Loss
from parsgd.problem.compiled.score_units import own_units
from parsgd.problem.problem import Problem
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.statistics import KnownTargets
from parsgd.support.notices import without_notes

_SAMPLED = 1024  # targets, which give their quantiles to a few percent of their spread


class SeenTargets(NamedTuple):
    """The exact moments of the targets so far, and a sample on which a user's loss is measured.

    It is a priority sample, which allows for weights. Duffield, Lund and Thorup (2007).
    """

    rows: int = 0
    moments: ColumnStatistics = ColumnStatistics()
    sample: Array = np.zeros((3, 0))  # the targets, their weights and their priorities
    threshold: float = 0.0  # the highest priority that was left out

    def after(self, y: Array, weights: Array) -> "SeenTargets":
        y = y.astype(float)
        moments = self.moments.joined(ColumnStatistics.of(y[:, None], weights))
        priorities = weights / (1 - np.random.default_rng(self.rows).random(y.size))
        new = np.array([y, weights, priorities])[:, priorities > self.threshold]
        sample, threshold = np.hstack([self.sample, new]), self.threshold
        if sample.shape[1] > _SAMPLED:
            order = np.argpartition(-sample[2], _SAMPLED)
            sample, threshold = sample[:, order[:_SAMPLED]], float(sample[2, order[_SAMPLED]])
        return SeenTargets(self.rows + y.size, moments, sample, threshold)

    @property
    def mean(self) -> float:
        return float(np.squeeze(self.moments.mean))

    @property
    def spread(self) -> float:
        """0 if the targets differ only by rounding."""
        spread = float(np.sqrt(np.squeeze(self.moments.variance)))
        return spread if spread > np.finfo(float).eps * abs(self.mean) else 0.0

    def known(self, loss: Loss) -> KnownTargets:
        """Equal targets have no spread, so their size stands in for it."""
        spread = self.spread or abs(self.mean) or 1.0
        if loss.is_quadratic:
            return KnownTargets(self.mean, spread, self.mean)
        y, weights = self.sample[0], np.maximum(self.sample[1], self.threshold)
        risk = _without_columns(y, weights, loss)
        units = own_units(risk)
        if units is None and not loss.states_curvature():
            # A robust loss is flat between the middle two of a few targets. One more ends the tie.
            extra = self.mean if self.spread else self.mean / 2
            more = np.append(y, extra), np.append(weights, weights.mean())
            units = own_units(_without_columns(*more, loss))
        return KnownTargets(self.mean, spread, float(risk.best_constant().scores[0]), units)


def _without_columns(y: Array, weights: Array, loss: Loss) -> RiskOnRows:
    with warnings.catch_warnings(action="ignore", category=ParsgdWarning), without_notes():
        X = np.zeros((y.size, 1))
        return Problem(X, y, loss, 0, sample_weight=weights, dtype=X.dtype).on_rows()
