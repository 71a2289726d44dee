"""The merge follows its formula, keeps the serial progress, and notices when it overshoots."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import arrays, order, problem, relative_gap, shards, vector
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_pinball_loss

import parsgd
from parsgd import SAGA, SGD, CurvatureMerge, Problem, Sequential, Simulator, Synchronous, run
from parsgd.estimators import ParallelSGDClassifier
from parsgd.training.methods import first_method


def gap(given, strategy, workers=1, epochs=5, **options):
    result = run(given, strategy, workers, epochs, checkpoints=1, backend=Simulator(), **options)
    return relative_gap(result, parsgd.optimum(given).objective)


@pytest.mark.parametrize("rule", [SGD(), SAGA()], ids=repr)
def test_least_squares_follows_the_formula_in_numpy(rule):
    X, y = arrays()
    X, step, workers, steps = np.column_stack([X.toarray(), np.ones(60)]), 0.02, 3, 10
    l2, w, mean, stored = np.append(np.full(7, 0.05), 0), np.zeros(8), np.zeros(8), np.zeros(60)
    total_step, hessian = step * workers * steps, X.T @ X / 60
    solved = np.linalg.inv(np.eye(8) + total_step * (hessian + np.diag(l2)))
    merge = np.diag(1 / (workers + total_step * l2)) + (1 - 1 / workers) * solved
    own = [rows[order(20, 2, stream=k)].reshape(-1, steps) for k, rows in enumerate(shards(60, 3))]
    for visits in zip(*own, strict=True):
        pull, total = l2 * w + mean, np.zeros(8)
        for rows in visits:
            local = w.copy()
            for k, i in enumerate(rows):
                seen = local / (1 + k * step * l2) if rule == SGD() else local - k * step * pull
                slope = X[i] @ seen - y[i]
                if rule == SAGA():
                    slope, stored[i] = slope - stored[i], slope
                local -= step * slope * X[i]
            total += local - w
        w, mean = w + merge @ (total - total_step * pull), stored @ X / 60
    strategy = CurvatureMerge(steps, rule=rule)
    result = run(problem(loss="squared"), strategy, workers, 2, step, backend=Simulator())
    assert_allclose(vector(result), w, atol=1e-12)


def test_processes_give_the_bits_of_the_simulator_whatever_the_checkpoints():
    given = problem(1001)
    real = run(given, CurvatureMerge(rule=SAGA()), 3, 3, checkpoints=1)
    simulated = run(given, CurvatureMerge(rule=SAGA()), 3, 3, checkpoints=17, backend=Simulator())
    assert_array_equal(vector(real), vector(simulated))
    assert real.resources["preparation_seconds"] > 0 and real.settings["directions"] == 8


@pytest.mark.slow
def test_many_workers_keep_the_serial_progress_where_a_mean_does_not():
    given = Problem(*parsgd.make_sparse(20_000, 3_000, 30, seed=5), "logistic")
    serial = gap(given, Sequential())
    assert gap(given, CurvatureMerge(), 64) < 2 * serial < gap(given, Synchronous(), 64) / 3


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 4])
def test_rare_weights_are_merged_once_an_epoch_and_still_converge(workers):
    given = Problem(*parsgd.make_sparse(4_000, 100_000, 20, seed=5), "logistic", 1e-3)
    result = run(given, CurvatureMerge(rule=SAGA()), workers, 30, backend=Simulator())
    assert relative_gap(result, parsgd.optimum(given).objective) < 1e-5
    assert result.settings["frequent_weights"] < 5_000
    assert result.history["bytes"].iloc[-1] / 30 < 2 * workers * 4e5  # two vectors an epoch


@pytest.mark.slow
def test_a_round_that_overshoots_is_taken_back():
    """Every column is there 20 times, and with no directions the merge cannot know that."""
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(4_000, 30)), 20, axis=1)
    given = Problem(sp.csr_array(X), X[:, ::20].sum(1) + rng.normal(size=4_000), "squared")
    options = {"backend": Simulator(), "diagnose": True}
    plain = parsgd.schedules.Auto(precondition=False)
    result = run(given, CurvatureMerge(60, rank=0), 16, 8, plain, **options)
    assert result.diagnosis.reported["rounds_taken_back"] > 0
    assert relative_gap(result, parsgd.optimum(given).objective) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("workers", [2, 32])
def test_a_heavy_row_is_not_mistaken_for_an_overshoot(workers):
    X, y = parsgd.make_dense(10_000, 20, task="classification")
    weights = np.random.default_rng(0).lognormal(0, 2, y.size)
    given = Problem(X, y, "logistic", 1e-4, sample_weight=weights)
    best = parsgd.optimum(given).objective

    def worst_gap(strategy, workers):
        runs = [run(given, strategy, workers, 30, seed=s, backend=Simulator()) for s in range(3)]
        return max(relative_gap(result, best) for result in runs)

    assert worst_gap(CurvatureMerge(), workers) < 2 * worst_gap(Sequential(), 1)


class Quantile(parsgd.Loss):
    smooth = False

    def value(self, score, y):
        return max(0.9 * (y - score), 0.1 * (score - y))

    def slope(self, score, y):
        return -0.9 if y > score else 0.1


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["hinge", Quantile()], ids=repr)
def test_many_workers_keep_the_serial_fit_where_few_rows_are_near_a_corner(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 16))
    y = X @ np.full(16, 1.5) + rng.logistic(size=len(X))
    if loss == "hinge":
        y = y > np.quantile(y, 0.98)
        of_constant = 2 * y.mean()
    else:
        y = 30 * y
        of_constant = mean_pinball_loss(y, np.full(y.size, np.quantile(y, 0.9)), alpha=0.9)
    given, options = Problem(X, y, loss), {"checkpoints": 1, "backend": Simulator()}
    serial = run(given, Sequential(), 1, 20, **options).objective
    assert run(given, CurvatureMerge(), 64, 20, **options).objective < serial + 0.03 * of_constant


@pytest.mark.slow
@pytest.mark.parametrize("rule", [SGD(), SAGA()], ids=repr)
@pytest.mark.parametrize("epochs", [0.01, 0.3, 1.02])
@pytest.mark.filterwarnings("ignore:the model fits worse")
def test_a_run_that_ends_within_an_epoch_merges_every_weight(epochs, rule):
    given = Problem(*parsgd.make_sparse(4_000, 100_000, 20, seed=5), "hinge", 1e-3)
    result = run(given, CurvatureMerge(rule=rule), 4, epochs, backend=Simulator())
    assert result.settings["frequent_weights"] < 50_000
    assert result.samples == round(4_000 * epochs) and result.objective < given.objective()
    assert result.history["disagreement"].iloc[-1] == 0


@pytest.mark.parametrize("rule", [SGD(), SAGA()], ids=repr)
def test_an_epoch_with_a_step_of_zero_changes_nothing(rule):
    def pausing(epochs):
        return 0.0 if 2 <= epochs < 3 else 0.02

    given = problem(loss="squared")
    result = run(given, CurvatureMerge(rule=rule), 3, 200, pausing, backend=Simulator())
    assert result.history["objective"][2] == result.history["objective"][3]
    best = parsgd.optimum(given).objective
    assert relative_gap(result, best) < (1e-9 if rule == SAGA() else 1e-2)


def test_the_simulator_charges_for_the_merge():
    result = run(problem(), CurvatureMerge(5), 3, 1, backend=Simulator(), diagnose=True)
    assert min(result.diagnosis.merging) > 0


@pytest.mark.parametrize(
    ("given", "rule", "words"),
    [
        ({"model": "mlp"}, SGD(), "linear model"),
        ({"l1": 0.1}, SGD(), "L1"),
        ({}, parsgd.Adam(), "SGD or SAGA"),
    ],
)
def test_what_it_cannot_do_is_refused(given, rule, words):
    with pytest.raises(parsgd.OptionError, match=words):
        run(problem(**given), CurvatureMerge(rule=rule), 2)


@pytest.mark.parametrize(
    ("rows", "l1", "wanted"),
    [
        (200, 0, (Sequential(), 1)),
        (20_000, 0, (CurvatureMerge(), 24)),
        (20_000, 1e-3, (parsgd.BufferedHogwild(), 8)),
    ],
)
def test_an_estimator_starts_no_more_workers_than_the_data_can_feed(rows, l1, wanted, monkeypatch):
    monkeypatch.setattr("parsgd.estimators.base.default_cores", lambda: 128)
    given = Problem(*parsgd.make_dense(rows, 99, task="classification"), l1=l1)
    workers = ParallelSGDClassifier()._workers(given, values=10**12)
    assert (first_method(given, workers, parsgd.Processes()), workers) == wanted
