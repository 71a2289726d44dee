"""Finds the directions in which a linear model's loss is steepest.

The Hessian is about c·XᵀX / n, where c is the mean second derivative of the loss. XᵀX / n is kept
as a few eigenvectors among the most frequent features, and a diagonal for all that they leave out.
With few features, every eigenvector is kept.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.engine.facts import Facts, Spectrum
from parsgd.kernels.compiler import Array, kernel, u64
from parsgd.problem.compiled.objective import Objective
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.support.threads import in_parts, parts_for

_MOST_FOR_WHOLE = 512  # features; up to this, the whole matrix costs no more than 16 directions do
_FREQUENT = 4096  # sparse features; rarer ones hardly take part in a steep direction
_SAMPLED_ROWS = 8192
_SPARE_DIRECTIONS, _ITERATIONS = 4, 3
_LEAST_LEFT = 0.3  # the share of a feature's square that stays in the diagonal, as a margin


def find_spectrum(risk: CompiledRisk, facts: Facts, rank: int) -> Spectrum:
    return risk.memo.answer(Spectrum, lambda: _find(risk, facts, rank), (rank, facts.penalty))


def _find(risk: CompiledRisk, facts: Facts, rank: int) -> Spectrum:
    """Throughout, the intercept is feature 0."""
    data, l2 = risk.rows.data, facts.penalty_curvature()
    places = _places(risk, data.features if data.X.is_dense() else min(data.features, _FREQUENT))
    squares, head = _mean_squares(risk), places.shape[1]
    X = _sample(risk, head)
    # The penalty's curvature counts too, since rescaled columns can differ widely in it.
    penalty = l2[places[0]] / risk.loss.curvature
    if head <= _MOST_FOR_WHOLE:
        products = X.T @ X
        matrix = risk.rows.total(products.toarray() if sp.issparse(products) else products)
        # The sample may lack a rare feature.
        np.fill_diagonal(matrix, np.maximum(np.diag(matrix), squares[:head]))
        directions = np.linalg.eigh(matrix + np.diag(penalty))[1]
        sizes = np.einsum("ij,ij->j", directions, matrix @ directions).clip(0)
        squares[:head], excess = 0, 0.0
    else:
        directions = _steepest(risk, X, penalty, min(head, rank + _SPARE_DIRECTIONS))
        sizes = risk.rows.total(np.square(X @ directions).sum(0))
        explained = directions[:, :rank] ** 2 @ sizes[:rank]
        squares[:head] = np.maximum(squares[:head] - explained, _LEAST_LEFT * squares[:head])
        by_diagonal = squares[:head] @ directions[:, rank:] ** 2
        excess = float((sizes[rank:] - 2 * by_diagonal).max(initial=0))
        directions, sizes = directions[:, :rank], sizes[:rank]
    by_weight = np.empty(risk.size, risk.dtype)
    by_weight[_places(risk, data.features)] = squares
    return Spectrum(
        diagonal=by_weight,
        l2=l2.astype(risk.dtype),
        places=places,
        directions=np.ascontiguousarray(directions.T, risk.dtype),
        sizes=sizes,
        penalties=l2[places[0]] @ directions**2,
        left_out=excess,
    )


def _places(risk: CompiledRisk, features: int) -> Array:
    """For each output, where its intercept and its first features' weights lie in the vector."""
    outputs = np.arange(risk.rows.data.outputs)[:, None]
    if risk.rows.data.X.is_dense():
        weights = outputs * risk.rows.data.features + np.arange(features)
    else:
        weights = outputs + outputs.size * np.arange(features)
    return np.hstack([outputs, outputs.size + weights]).astype(np.uint32)


@kernel
def _add_squares(objective: Objective, first: int, last: int, out: Array) -> None:
    X = objective.data.X
    for i in range(u64(first), u64(last)):
        start, end = X.span(i)
        weight = objective.weight(i)
        for p in range(start, end):
            out[u64(1) + X.column(p, start)] += weight * X.value(p) * X.value(p)


def _mean_squares(risk: CompiledRisk) -> Array:
    def part(first: int, last: int) -> Array:
        _add_squares(risk.objective, first, last, sums := np.zeros(1 + risk.rows.data.features))
        return sums

    parts = parts_for(risk.entries, max(1, min(16, int(risk.entries) // (4 * risk.size))))
    squares = risk.rows.total(sum(in_parts(part, risk.rows.y.size, parts))) / risk.count
    squares[0] = 1 if risk.rows.data.intercept else 0
    return squares


def _sample(risk: CompiledRisk, width: int) -> Any:
    """Some rows, scaled so that XᵀX, summed over all processes, is the mean of their x·xᵀ."""
    rows, weights = risk.sampled_rows(least=_SAMPLED_ROWS), risk.rows.curvature_weights
    X = risk.rows.matrix(rows)[:, : width - 1]
    ones = np.full((rows.size, 1), 1.0 if risk.rows.data.intercept else 0.0)
    X = sp.hstack([sp.csr_array(ones), X], "csr") if sp.issparse(X) else np.hstack([ones, X])
    shares = weights[rows].astype(float) if weights.size else np.ones(rows.size)
    return (
        sp.diags_array(np.sqrt(shares * risk.rows.mean_bend / (risk.rows.total(shares.sum()) or 1)))
        @ X
    )


def _steepest(risk: CompiledRisk, X: Any, penalty: Array, count: int) -> Array:
    """The leading eigenvectors of XᵀX + diag(penalty), by subspace iteration."""

    def times(basis: Array) -> Array:
        return risk.rows.total(X.T @ (X @ basis)) + penalty[:, None] * basis

    basis = np.random.default_rng(0).standard_normal((X.shape[1], count))
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(times(basis))[0]
    scores = X @ basis
    small = risk.rows.total(scores.T @ scores) + basis.T @ (penalty[:, None] * basis)
    return basis @ np.linalg.eigh(small)[1][:, ::-1]
