import numpy as np
import pytest
from helpers import Oracle, arrays, problem, relative_gap, vector
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LogisticRegression

import parsgd
from parsgd import SAGA, Hogwild, Problem, Sequential, Simulator, run
from parsgd.estimators import ParallelSGDRegressor


@pytest.mark.parametrize("batch", [1, 7])
def test_the_step_is_a_numpy_soft_threshold(batch):
    oracle, l1, step = Oracle(*arrays()), 0.03, 0.2
    w = oracle.zeros
    for rows in oracle.batches(3, batch):
        share = oracle.penalty / 0.05 * oracle.held[rows].mean(0)
        w = w - step * oracle.gradient(w, rows)
        w = np.sign(w) * np.maximum(abs(w) - step * l1 * share, 0) / (1 + step * 0.05 * share)
    for strategy in Sequential(batch), Hogwild(batch_size=batch):
        result = run(problem(l1=l1), strategy, 1, 3, step)
        assert_allclose(vector(result), w, atol=1e-13)
    loss = np.logaddexp(0, -oracle.y * (oracle.X @ w)).mean()
    assert result.objective == pytest.approx(
        loss + 0.025 * w[:-1] @ w[:-1] + l1 * abs(w[:-1]).sum()
    )


@pytest.mark.slow
@pytest.mark.parametrize("raw", [False, True])
def test_saga_and_the_optimum_agree_with_coordinate_descent(raw):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 8))
    y = X[:, :3] @ [2, -1, 0.5] + rng.normal(size=400)
    if raw:  # the run then works in other variables
        X, y = X * np.geomspace(100, 0.01, 8) + 5, 30 * y + 1000
    l1, l2 = 0.2 * (1 + 29 * raw), 0.05
    peer = ElasticNet(alpha=l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-13, max_iter=10**5).fit(X, y)
    given = Problem(X, y, "squared", l2, l1=l1, dtype="float64")
    result = run(given, Sequential(rule=SAGA()), epochs=80, gradient_norm=True)
    assert result.settings["preconditioned"] == raw and 0 < np.count_nonzero(peer.coef_) < 8
    assert_allclose(result.weights, peer.coef_, rtol=1e-5)  # a zero must be exact
    assert result.history["gradient_norm"].iloc[-1] < 1e-3
    best, exact = parsgd.optimum(given), given.objective(peer.coef_, peer.intercept_)
    assert -1e-9 * exact <= best.objective - exact <= best.accuracy < 1e-8 * given.objective()
    fitted = ParallelSGDRegressor(Sequential(rule=SAGA()), l1=l1, l2=l2, epochs=80).fit(X, y)
    assert_allclose(fitted.coef_, peer.coef_, rtol=1e-5)


def test_the_hinge_optimum_is_that_of_a_linear_program():
    from scipy.optimize import linprog

    X, y = arrays(80, sparse=False)
    margins = y[:, None] * X
    costs = np.concatenate([np.full(14, 0.02), np.full(80, 1 / 80)])
    exact = linprog(costs, -np.hstack([margins, -margins, np.eye(80)]), -np.ones(80)).fun
    best = parsgd.optimum(Problem(X, y, "hinge", 0, False, l1=0.02, dtype="float64"))
    assert -1e-9 < best.objective - exact <= best.accuracy < 1e-4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*penalty.*")
def test_a9a_has_liblinears_optimum_and_zeros(data):
    given = parsgd.load(data / "a9a", l2=0, intercept=False, l1=1e-3)
    options = {"solver": "liblinear", "fit_intercept": False, "tol": 1e-7, "random_state": 0}
    peer = LogisticRegression(penalty="l1", C=1 / (1e-3 * given.rows), **options)
    exact = given.objective(peer.fit(*given.arrays()).coef_[0])
    result = run(given, Sequential(rule=SAGA()))
    assert abs(relative_gap(result, exact)) < 1e-5 and (result.weights == 0).sum() > 80
    assert parsgd.optimum(given).objective == pytest.approx(exact, abs=1e-8)


def test_it_is_part_of_the_problem_and_refused_by_the_dual(tmp_path):
    plain = problem()
    sparse = plain.replace(l1=0.1)
    assert sparse.fingerprint != plain.fingerprint == sparse.replace(l1=0).fingerprint
    assert "l1=0.1" in repr(sparse) and plain.l1 == 0
    study = parsgd.compare(
        sparse, ["sequential"], seeds=1, step=0.1, backend=Simulator(), out=tmp_path
    )
    assert study.study.record["problem"]["l1"] == 0.1
    with pytest.raises(parsgd.OptionError, match="no L1"):
        run(sparse, parsgd.DualAscent(), 1)
    with pytest.raises(parsgd.OptionError, match="l1"):
        problem(l1=-1)
