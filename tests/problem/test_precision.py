"""Values that float32 would blur, and columns that one step size cannot suit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import optimize

import parsgd
from parsgd import Problem, run

RNG = np.random.default_rng(7)
SECONDS, OTHER = 300 * RNG.random(800), RNG.normal(size=800)
NOISE = RNG.normal(0, 0.05, 800)


def miss(result, X, y):
    return np.sqrt(np.mean((result.predict(X) - y) ** 2))


def ridge_objective(X, y, l2, intercept=True):
    X, y = (X - X.mean(0), y - y.mean()) if intercept else (X, y)
    scale = np.sqrt((X**2).mean(0) + l2)
    rows = np.vstack([X / scale, np.diag(np.sqrt(l2 * len(y)) / scale)])
    wanted = np.append(y, np.zeros(X.shape[1]))
    return np.sum((wanted - rows @ np.linalg.lstsq(rows, wanted)[0]) ** 2) / len(y) / 2


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("origin", "unit"), [(1.8e9, 1), (48.85, 1e-8), (1.8e18, 1e9)])
def test_a_narrow_column_far_from_zero_is_learnt(origin, unit, form, standardize):
    X, y = form(np.column_stack([origin + unit * SECONDS, OTHER])), SECONDS / 100 + OTHER + NOISE
    assert miss(run(Problem(X, y, l2=0, standardize=standardize)), X, y) < 0.06


def test_narrow_targets_far_from_zero_are_learnt():
    X, y = OTHER[:, None], 1.8e9 + OTHER + NOISE
    problem = Problem(X, y)
    result = run(problem)
    assert problem.dtype == "float64" and miss(result, X, y) < 0.06
    assert result.objective == pytest.approx(parsgd.optimum(problem).objective, rel=1e-3)


def test_the_difference_of_two_timestamps_is_learnt():
    began = np.round(1.8e9 + 1e6 * RNG.random(800))
    X = np.column_stack([began, began + SECONDS])
    assert miss(run(Problem(X, SECONDS / 100 + NOISE)), X, SECONDS / 100) < 0.02


def test_a_code_for_missing_does_not_hide_a_narrow_column():
    column = 5e6 + SECONDS
    column[0] = -1
    assert_allclose(Problem(column[:, None], OTHER).arrays()[0][:, 0], column, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "column", [OTHER, np.arange(1200, 2000), np.full(800, 0.1), np.exp(3 * OTHER), OTHER > 0]
)
def test_ordinary_columns_stay_in_float32(column):
    assert Problem(column[:, None], NOISE).dtype == "float32"


def test_a_libsvm_file_keeps_its_timestamps(tmp_path):
    lines = (f"{t / 100} 1:{1.8e9 + t:.3f} 2:{x}\n" for t, x in zip(SECONDS, OTHER, strict=True))
    (path := tmp_path / "times.svm").write_text("".join(lines))
    assert miss(run(parsgd.load(path)), path, SECONDS / 100) < 0.01


@pytest.mark.parametrize("l1", [0, 1e-3])
@pytest.mark.parametrize("size", [1e-30, 1e-15, 1e20])
def test_a_column_of_any_size_does_no_harm(size, l1):
    X, y = np.column_stack([OTHER, size * SECONDS]), OTHER + SECONDS / 100
    wanted = ridge_objective(X, y, 1e-4) + l1
    assert run(Problem(X, y, l1=l1)).objective == pytest.approx(wanted, abs=1e-4)


def correlated(rows=1000, width=12):
    """Neighbouring columns are nearly equal, the last is a sum of others, and scales vary."""
    rng = np.random.default_rng(1)
    steps = rng.normal(size=(rows, width)) * np.append(1, np.full(width - 1, 0.02))
    X = np.cumsum(steps, 1) * np.geomspace(1e-2, 1e3, width) + 5
    X = np.column_stack([X, X[:, -1] + X[:, -2]])
    return X, steps[:, 1:] @ rng.normal(0, 50, width - 1) + rng.normal(0, 0.1, rows)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("l2", [0, 1e-4, 1])
def test_correlated_columns_reach_the_users_optimum_in_few_epochs(l2, form, intercept):
    X, y = correlated()
    problem = Problem(form(X), y, "squared", l2, intercept, dtype="float64")
    result, best = run(problem, epochs=20), ridge_objective(X, y, l2, intercept)
    assert -1e-9 < (result.objective - best) / y.var() < 1e-4
    assert parsgd.optimum(problem).objective == pytest.approx(best, rel=1e-5)
    again = run(problem, epochs=1, step=parsgd.schedules.Auto(1e-9), initial=result)
    assert again.objective == pytest.approx(result.objective, rel=1e-6)


def test_a_sparse_tables_common_columns_are_centred_and_the_rest_stays_sparse():
    rng = np.random.default_rng(2)
    height, kinds = (
        rng.normal(2, 0.01, 2000),
        sp.eye_array(300).tocsr()[rng.integers(300, size=2000)],
    )
    y = (height - 2) * 100 + kinds @ rng.normal(size=300)
    X = sp.hstack([kinds, height[:, None]], "csr")
    result = run(Problem(X, y, l2=1e-6), epochs=40)
    assert result.objective - ridge_objective(X.toarray(), y, 1e-6) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("rule", [parsgd.SGD(), parsgd.SAGA()], ids=repr)
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_few_rows_with_half_of_the_weight(loss, rule):
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(5000, 5)), np.where(np.arange(5000) < 8, 1.0, -1.0)
    weights = np.where(y > 0, 600.0, 1)

    def objective(w):
        scores = X @ w[1:] + w[0]
        losses = np.logaddexp(0, -y * scores) if loss == "logistic" else (scores - y) ** 2 / 2
        return np.average(losses, weights=weights) + 1e-4 / 2 * w[1:] @ w[1:]

    result = run(Problem(X, y, loss, sample_weight=weights), parsgd.Sequential(rule=rule))
    assert result.objective - optimize.minimize(objective, np.zeros(6)).fun < 2e-3


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_time_between_two_timestamps_is_learnt(form):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 1000), rng.uniform(0, 6, 1000)
    problem = Problem(form(np.column_stack([start, start + duration])), duration, l2=1e-4)
    # The weights are nearly (-1, 1), so the objective is nearly the penalty alone.
    assert parsgd.optimum(problem).objective == pytest.approx(1e-4, rel=1e-2)
    assert run(problem).objective == pytest.approx(1e-4, rel=1e-2)


@pytest.mark.parametrize("l1", [0, 1e-4])
def test_correlated_columns_that_cannot_be_rotated_are_fitted(l1):
    common, y = np.random.default_rng(0).normal(size=(2, 20_000))
    X = 100 * np.column_stack([common, common + 0.003 * y])
    held = np.arange(20_000) % (1 if l1 else 5) == 0
    problem = Problem(sp.csr_array(X * held[:, None]), y * held, l1=l1)
    assert run(problem).objective == pytest.approx(parsgd.optimum(problem).objective, rel=1e-3)
