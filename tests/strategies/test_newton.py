"""Newton's method, against closed forms and scikit-learn's solvers."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import arrays, problem, vector
from numpy.testing import assert_allclose, assert_array_equal
from own_losses import Huber, Poisson, Quantile
from scipy import optimize, special
from sklearn import datasets, linear_model, svm

import parsgd
from parsgd import Newton, Problem, Simulator, run

pytestmark = pytest.mark.filterwarnings("error::parsgd.ParsgdWarning")
every_form = pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])


def table(rows=300, features=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < 0.6)
    return X, X @ rng.normal(size=features) + rng.normal(size=rows), rng.lognormal(size=rows)


def exact(X, y, loss, l2, intercept=True, **options):
    return Problem(X, y, loss, l2, intercept, dtype="float64", **options)


@every_form
@pytest.mark.parametrize("intercept", [True, False])
def test_one_step_solves_weighted_ridge_regression(form, intercept):
    X, y, weights = table()
    given = exact(form(X), y + 1 / 2, "squared", 0.1, intercept, sample_weight=weights)
    result = run(given, Newton(), epochs=2)
    ridge = linear_model.Ridge(0.1 * weights.sum(), fit_intercept=intercept).fit(
        X, y + 1 / 2, weights
    )
    assert_allclose(vector(result), [*ridge.coef_, ridge.intercept_], atol=1e-10)


def test_a_step_has_the_direction_of_numpys():
    X, y = arrays(sparse=False)
    w = np.full(7, 0.1)
    miss = special.expit(-y * (X @ w))
    hessian = (X.T * miss * (1 - miss)) @ X / 60 + 0.05 * np.eye(7)
    wanted = -np.linalg.solve(hessian, 0.05 * w - (miss * y) @ X / 60)
    step = run(exact(X, y, "logistic", 0.05, False), Newton(), epochs=2, initial=w).weights - w
    assert_allclose(step / np.linalg.norm(step), wanted / np.linalg.norm(wanted), atol=1e-9)


@pytest.mark.slow
@every_form
@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_classes_end_where_scikit_learns_do(form, classes):
    X, y, weights = table()
    labels = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    result = run(exact(form(X), labels, None, 1e-3, sample_weight=weights), Newton())
    peer = linear_model.LogisticRegression(C=1e3 / weights.sum(), tol=1e-10, max_iter=5000)
    assert_allclose(
        result.predict_proba(X), peer.fit(X, labels, weights).predict_proba(X), atol=1e-4
    )


@pytest.mark.parametrize("l1", [0, 2e-4])
def test_too_many_weights_for_a_matrix_end_at_the_optimum(l1):
    X, y = parsgd.make_sparse(2_000, 10_000)
    given = exact(X, y, "logistic", 1e-5, l1=l1)
    result = run(given, Newton())
    slopes = -y * special.expit(-y * (X @ result.weights + result.intercept)) / 2_000
    gradient, is_zero = X.T @ slopes + 1e-5 * result.weights, result.weights == 0
    assert abs(gradient + l1 * np.sign(result.weights))[~is_zero].max() < 1e-6
    assert abs(gradient[is_zero]).max(initial=0) < l1 + 1e-6 and abs(slopes.sum()) < 1e-6


@every_form
@pytest.mark.parametrize("l2", [0, 0.05])
def test_the_lasso_has_the_zeros_of_coordinate_descent(form, l2):
    X, y, _ = table(features=30)
    X[:, 1::2] += 2 * X[:, ::2]
    result = run(exact(form(X), y, "squared", l2, l1=0.2), Newton())
    peer = linear_model.ElasticNet(0.2 + l2, l1_ratio=0.2 / (0.2 + l2), tol=1e-12, max_iter=10**5)
    assert_allclose(result.weights, peer.fit(X, y).coef_, atol=1e-5)
    assert_array_equal(result.weights == 0, peer.coef_ == 0)
    assert 0 < np.count_nonzero(result.weights) < 30


@pytest.mark.parametrize(("rows", "features"), [(400, 20), (1_500, 8_000)])
def test_the_hinge_loss_ends_where_liblinear_does_in_few_passes(rows, features):
    X, y = parsgd.make_sparse(rows, features, 10)
    given = exact(X, y, "hinge", 1e-4, False)
    peer = svm.LinearSVC(loss="hinge", C=1e4 / rows, fit_intercept=False, tol=1e-7, max_iter=10**6)
    result = run(given, Newton())
    assert result.objective == pytest.approx(given.objective(peer.fit(X, y).coef_[0]), rel=1e-4)
    assert result.settings["epochs"] < 600


@pytest.mark.parametrize("seed", range(6))
def test_separable_rows_get_the_widest_margin(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 150))
    y = np.sign(X[:, 0] + rng.normal(size=30))
    given, peer = exact(X, y, "hinge", 1e-4), svm.SVC(C=1e4 / 30, kernel="linear", tol=1e-9)
    best = given.objective(peer.fit(X, y).coef_[0], peer.intercept_[0])
    assert run(given).objective == pytest.approx(best, abs=3e-6)  # a constant has about 0.9


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_a_users_quantile_loss_ends_where_a_linear_program_does(unit):
    X, y, _ = table()
    given = exact(X, unit * y, Quantile(), 0)
    peer = linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(X, y)
    best = given.objective(unit * peer.coef_, unit * peer.intercept_)
    assert run(given, Newton()).objective == pytest.approx(best, rel=1e-4)


def test_a_users_poisson_loss_ends_where_scikit_learns_does():
    X, y, _ = table()
    counts = np.random.default_rng(1).poisson(np.exp(3 + y / 3))
    peer = linear_model.PoissonRegressor(alpha=0.01, tol=1e-10, max_iter=5000).fit(X, counts)
    result = run(exact(X, counts, Poisson(), 0.01), Newton())
    assert_allclose(vector(result), [*peer.coef_, peer.intercept_], atol=1e-3)


class SkewedBowl(parsgd.Loss):
    """It has a corner, and curves on both sides of it."""

    smooth = False

    def value(self, score, y):
        return abs(score - y) + np.exp(score - y)

    def slope(self, score, y):
        return np.sign(score - y) + np.exp(score - y)


@pytest.mark.parametrize(
    ("loss", "of_miss"),
    [(Huber(0.3), lambda r: special.huber(0.3, r)), (SkewedBowl(), lambda r: abs(r) + np.exp(r))],
    ids=["huber", "corner and curve"],
)
def test_rounding_a_users_loss_does_not_move_its_minimum(loss, of_miss):
    X, y, _ = table(features=1)
    best = optimize.minimize(
        lambda w: of_miss(w[0] * X[:, 0] + w[1] - y).mean(), [0, 0], method="Nelder-Mead", tol=1e-10
    )
    assert run(exact(X, y, loss, 0), Newton()).objective == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (2, {}),
        (7, {"backend": Simulator()}),
        (4, {"backend": Simulator(), "shards": parsgd.Dirichlet(0.3)}),
    ],
    ids=["processes", "simulator", "uneven shards"],
)
def test_workers_do_not_change_the_iterates(loss, workers, options):
    given = problem(200, loss=loss)
    one, many = run(given, Newton(), 1, 8), run(given, Newton(), workers, 8, **options)
    assert_allclose(many.history["objective"], one.history["objective"], rtol=1e-9)


def test_every_pass_counts_as_an_epoch_and_a_given_budget_is_spent():
    result = run(problem(), Newton(), 3, 40, backend=Simulator(read_seconds=1.0))
    assert result.samples == 40 * 60 and result.history["epochs"].tolist() == list(range(41))
    assert result.seconds >= 40 * 20
    assert (np.diff(result.history["objective"]) <= 1e-12).all()


def test_a_looser_tolerance_ends_the_run_sooner():
    given = problem(200, l2=1e-6)
    loose, tight = (run(given, Newton(), 1, tolerance=share) for share in (1e-1, 1e-9))
    assert loose.status == tight.status == "converged" and loose.samples < tight.samples
    assert tight.objective <= loose.objective < 1.1 * tight.objective


@pytest.mark.parametrize(
    ("model", "strategy", "step", "words"),
    [
        ("mlp", Newton(), "auto", "Newton"),
        ("linear", Newton(rule=parsgd.Adam()), "auto", "its own update"),
        ("linear", Newton(), 0.1, "no step"),
    ],
)
def test_what_it_cannot_do_is_refused(model, strategy, step, words):
    with pytest.raises(parsgd.OptionError, match=words):
        run(problem(model=model), strategy, 1, step=step)


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine])
@pytest.mark.parametrize("workers", [1, 2, 3, 4])
def test_separable_classes_with_no_penalty_end_soon_and_with_moderate_weights(load, workers):
    X, y = load(return_X_y=True)
    result = run(Problem(X, y, l2=0), Newton(), workers, backend=parsgd.Simulator())
    assert abs(result.weights.mean(0)).max() < 1e-3  # what all classes share changes no prediction
    assert result.settings["epochs"] < 200 and abs(result.weights).max() < 1e3
    assert np.mean(result.predict(X) == y) > 0.98
