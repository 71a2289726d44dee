"""Ratings that are visited in blocks, and the vector code of their update."""

import numpy as np
import pytest
from helpers import order
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Factorization, Problem, run
from parsgd.kernels.sampling import Sampler, draw_rows


@pytest.fixture(scope="module")
def many():
    pairs, ratings = parsgd.make_ratings(150_000, 18_000, 2_000, skew=0)
    weights = 1.0 + np.arange(ratings.size) % 3
    return (
        pairs,
        ratings,
        weights,
        Problem(pairs, ratings, model="factorization", sample_weight=weights),
    )


@pytest.mark.parametrize(("size", "span"), [(1000, 100), (1003, 100), (50, 70), (64, 1)])
def test_an_epoch_visits_each_row_once_and_each_block_in_one_go(size, span):
    rows, sampler = np.empty(2 * size, np.uint32), Sampler.create(size, 0, 0, "blocks", None, span)
    for first in range(0, rows.size, 37):
        draw_rows(sampler, first, rows[first : first + 37])
    for epoch in rows.reshape(2, -1):
        assert_array_equal(np.sort(epoch), np.arange(size))
        assert np.count_nonzero(np.diff(epoch // span)) == (size - 1) // span
    assert not np.array_equal(*rows.reshape(2, -1))


@pytest.mark.slow
def test_sorting_into_blocks_keeps_the_objective(many):
    pairs, ratings, weights, problem = many
    result = run(problem, epochs=1)
    assert result.settings["sampling"] == "blocks"
    loss = np.average((result.decision_function(pairs) - ratings) ** 2, weights=weights) / 2
    factors, biases = (result.parameters[name].astype(float) for name in ("weights", "biases"))
    spread = np.sqrt(np.cov(ratings, aweights=weights, ddof=0))
    squares = np.sum(factors**2) + np.sum(biases**2) / spread
    assert result.objective == pytest.approx(loss + problem.l2 / 2 * squares, rel=1e-6)
    assert_array_equal(problem.arrays()[1], ratings.astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [parsgd.Hogwild(), parsgd.Synchronous()], ids=repr)
def test_blocks_converge_as_a_full_shuffle_does(many, strategy):
    blocks, shuffled = (run(many[-1], strategy, 2, 6, sampling=s) for s in ("blocks", "reshuffle"))
    assert blocks.samples == 900_000
    assert blocks.objective == pytest.approx(shuffled.objective, rel=0.02)


@pytest.mark.parametrize("factors", [3, 8, 45])
def test_the_update_is_numpys(factors):
    pairs, y = parsgd.make_ratings(40, 5, 4)
    problem = Problem(pairs, y, l2=0.01, model=Factorization(factors), dtype="float64")
    seen = []
    result = run(problem, epochs=2, step=0.05, callback=lambda at: seen.append(at.parameters))
    X, y = problem.arrays()
    w, biases, counts = seen[0]["weights"], seen[0]["biases"], X.sum(0)
    for i in order(40, 2).ravel():
        both = X[[i]].indices
        slope = y.mean() + biases[both].sum() + np.dot(*w[both]) - y[i]
        divisors = 1 + 0.05 * 0.01 * 40 / counts[both]
        w[both] = (w[both] - 0.05 * slope * w[both[::-1]]) / divisors[:, None]
        biases[both] = (biases[both] - 0.05 * slope) / divisors
    assert_allclose(result.weights, w, atol=1e-12)
    assert_allclose(result.parameters["biases"], biases, atol=1e-12)


def test_the_automatic_step_has_room_to_spare():
    problem = Problem(*parsgd.make_ratings(20_000, 300, 200), model="factorization")
    usual, tripled = (run(problem, step=parsgd.schedules.Auto(k)).objective for k in (1, 3))
    assert tripled == pytest.approx(usual, rel=0.05)


def test_other_data_has_no_blocks():
    with pytest.raises(parsgd.OptionError, match="only ratings"):
        run(Problem(*parsgd.make_dense(20, 2)), sampling="blocks")
