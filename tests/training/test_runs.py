"""Rows are visited in runs only where neighbours are unrelated, or have been made so."""

import numpy as np
import pytest
from helpers import relative_gap, vector
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Problem, Simulator, run
from parsgd.kernels.sampling import Sampler, draw_rows
from parsgd.problem.rows import runs
from parsgd.strategies.hogwild import hogwild

X, Y = parsgd.make_sparse(8_000, 300, 12, seed=2)
BY_LABEL = np.argsort(Y, kind="stable")


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(runs, "_CACHE_BYTES", 1000)


def sorted_problem():
    return Problem(X[BY_LABEL], Y[BY_LABEL], "logistic", 1e-3, dtype="float64")


@pytest.mark.parametrize("size", [1, 5, 16, 17, 1000, 1024])
def test_an_epoch_has_every_row_once_however_it_is_drawn(size):
    sampler, whole = Sampler.create(size, 0, 0, "runs"), np.empty(3 * size, np.uint32)
    draw_rows(sampler, 0, whole)
    assert (np.sort(whole.reshape(3, size)) == np.arange(size)).all()
    for first in range(0, 3 * size, 7):
        draw_rows(sampler, first, part := np.empty(min(7, 3 * size - first), np.uint32))
        assert_array_equal(part, whole[first : first + 7])
    if size >= 1000:
        assert 0.9 < np.mean(np.diff(whole) == 1) < 0.95


def test_rows_that_are_sorted_in_any_way_are_told_from_shuffled_ones():
    feature = X[:, [X.sum(0).argmax()]].toarray().ravel()
    dense, target = parsgd.make_dense(8_000, 5)
    related = [
        sorted_problem(),
        Problem(X[np.arange(8_000) // 2], np.random.default_rng(0).permutation(Y), "logistic"),
        Problem(X, Y, "logistic", sample_weight=np.linspace(1, 9, 8_000)),
        Problem(dense[np.argsort(dense[:, 2])], target),
        Problem(X[np.argsort(feature)], Y, "logistic"),
    ]
    assert [runs.has_related_neighbours(given.risk.rows) for given in related] == [True] * 5
    for given in Problem(X, Y, "logistic"), Problem(dense, target):
        assert not runs.has_related_neighbours(given.risk.rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "workers"),
    [(parsgd.Sequential(), 1), (parsgd.Synchronous(), 4), (parsgd.CurvatureMerge(), 4)],
    ids=repr,
)
def test_a_file_that_is_sorted_by_label_does_not_suffer(strategy, workers, small_cache):
    given, gaps = sorted_problem(), {}
    for sampling in ("auto", "reshuffle"):
        options = {"sampling": sampling, "backend": Simulator(), "checkpoints": 1}
        results = [run(given, strategy, workers, 20, seed=seed, **options) for seed in range(21)]
        best = parsgd.optimum(given).objective
        gaps[results[0].settings["sampling"]] = np.median([relative_gap(r, best) for r in results])
    assert gaps["runs"] < 1.5 * gaps["reshuffle"]


def test_the_dual_variables_follow_their_rows_into_the_copy(small_cache):
    result = run(sorted_problem(), parsgd.DualAscent(), 1, 30)
    assert result.settings["sampling"] == "runs" and result.summary()["duality_gap"] < 1e-7


def test_the_users_shards_keep_their_rows():
    """One whole batch for each worker does not depend on the order within a shard."""
    options = {"shards": "label", "step": 1.0, "backend": Simulator()}
    ours, plain = (
        run(sorted_problem(), parsgd.Synchronous(3, 2_000), 4, 3, sampling=sampling, **options)
        for sampling in ("runs", "cyclic")
    )
    assert_allclose(vector(ours), vector(plain), atol=1e-12)


def test_only_code_that_can_see_the_numbers_of_rows_keeps_them(small_cache):
    class Rounds(parsgd.RoundStrategy):
        async def work(self, worker):
            await worker.train()

    class Rows(parsgd.SampleStrategy):
        def work(self, task, shared):
            hogwild(task)

    assert run(sorted_problem(), Rounds(), 1, 1).settings["sampling"] == "runs"
    assert run(sorted_problem(), Rows(), 1, 1).settings["sampling"] == "reshuffle"
    assert run(Problem(X, Y, dtype="float64"), Rows(), 1, 1).settings["sampling"] == "runs"
