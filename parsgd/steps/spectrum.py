"""Finds the directions in which a linear model's loss is steepest.

The Hessian is about c·XᵀX / n, where c is the mean second derivative of the loss. XᵀX / n is kept
as a few eigenvectors among the most frequent features, and a diagonal for all that they leave out.
With few features, every eigenvector is kept. Throughout, the intercept is feature 0.
"""

import numpy as np

from parsgd.engine.facts import Facts, Spectrum
from parsgd.engine.preparation import Preparation
from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.steps.second_moments import PRODUCTS_PER_NUMBER, WIDTH, SecondMoments
from parsgd.support.threads import one_blas_thread

_MOST_FOR_WHOLE = 512  # features; up to this, the whole matrix costs no more than 16 directions do
_FREQUENT = 4096  # sparse features; rarer ones hardly take part in a steep direction
_SPARE_DIRECTIONS, _ITERATIONS = 4, 2
_LEAST_LEFT = 0.3  # the share of a feature's square that stays in the diagonal, as a margin
_NEGLIGIBLE = 1e-10  # a squared length, over the largest, that may be mere rounding
# What a simulator charges: passes over the weights, and over a matrix for each of its rows.
_PASSES, _EIGH_PASSES = 40, 4


def find_spectrum(risk: CompiledRisk, facts: Facts, rank: int) -> Spectrum:
    moments = SecondMoments(risk, facts)
    moments.compile()
    with one_blas_thread(), facts.preparation.timed(numbers=_PASSES * risk.size):
        return _find(risk, facts, moments, rank)


def _find(risk: CompiledRisk, facts: Facts, moments: SecondMoments, rank: int) -> Spectrum:
    data, l2 = risk.rows.data, facts.penalty_curvature()
    places = _places(risk, data.features if data.X.is_dense() else min(data.features, _FREQUENT))
    squares, head = moments.diagonal(), places.shape[1]
    # The penalty's curvature counts too, since rescaled columns can differ widely in it.
    penalty = l2[places[0]] / risk.loss.curvature
    if head <= _MOST_FOR_WHOLE:
        matrix = moments.matrix(head)
        # The sample may lack a rare feature.
        np.fill_diagonal(matrix, np.maximum(np.diag(matrix), squares[:head]))
        values, directions = np.linalg.eigh(matrix + np.diag(penalty))
        facts.preparation.charge(numbers=_EIGH_PASSES * head**3)
        sizes = (values - penalty @ directions**2).clip(0)
        squares[:head], excess = 0, 0.0
    else:
        count = min(head, rank + _SPARE_DIRECTIONS)
        directions, sizes = _steepest(moments, penalty, count, facts.preparation)
        explained = directions[:, :rank] ** 2 @ sizes[:rank]
        squares[:head] = np.maximum(squares[:head] - explained, _LEAST_LEFT * squares[:head])
        by_diagonal = squares[:head] @ directions[:, rank:] ** 2
        excess = float((sizes[rank:] - 2 * by_diagonal).max(initial=0))
        directions, sizes = directions[:, :rank], sizes[:rank]
    return Spectrum(
        diagonal=_by_weight(risk, squares.astype(risk.dtype)),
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


def _by_weight(risk: CompiledRisk, by_feature: Array) -> Array:
    """The same numbers for every output, in the order of the weights."""
    outputs = risk.rows.data.outputs
    if risk.rows.data.X.is_dense():
        return np.append(np.repeat(by_feature[0], outputs), np.tile(by_feature[1:], outputs))
    return np.repeat(by_feature, outputs)


def _steepest(
    moments: SecondMoments, penalty: Array, count: int, preparation: Preparation
) -> tuple[Array, Array]:
    """The leading eigenvectors of XᵀX / n + diag(penalty), and the first term's size along each.

    This is subspace iteration. It fills the last pass's width, as more vectors converge sooner.
    """
    width = min(penalty.size, -(-count // WIDTH) * WIDTH)
    basis = np.random.default_rng(0).random((penalty.size, width)) - 0.5
    for _ in range(_ITERATIONS):
        basis = _orthonormal(moments.times(basis) + penalty[:, None] * basis)
    of_rows = basis.T @ moments.times(basis)
    turn = np.linalg.eigh(of_rows + basis.T @ (penalty[:, None] * basis))[1][:, ::-1][:, :count]
    products = (2 * _ITERATIONS + 3) * basis.size * width
    preparation.charge(numbers=products / PRODUCTS_PER_NUMBER)
    return basis @ turn, np.einsum("ij,ij->j", turn, of_rows @ turn).clip(0)


def _orthonormal(vectors: Array) -> Array:
    """Columns with the same span, several times sooner than by QR. Any that are left over are 0."""
    squares, turn = np.linalg.eigh(vectors.T @ vectors)
    is_real = squares > _NEGLIGIBLE * squares[-1]
    return vectors @ (turn * is_real / np.sqrt(np.where(is_real, squares, 1)))
