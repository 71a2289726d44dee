"""What `partial_fit` keeps between batches, and what a batch costs."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import parsgd
from parsgd import Adagrad, Adam, Momentum, Sequential
from parsgd.estimators import ParallelSGDClassifier, ParallelSGDRegressor
from parsgd.steps.preconditioning import precondition
from parsgd.steps.rule_memory import Units

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
Y = X @ [1, -2, 0.5, 0] + RNG.normal(size=3000)


class MeanSoFar(parsgd.Rule):
    """Follows the mean of all gradients, so it needs both its slot and the count of updates."""

    slots = 1

    def direction(self, state, j, gradient):
        state.add(0, j, gradient)
        return state.get(0, j) / (state.updates() + 1), 1


def move(rule, gradients):
    """In NumPy, from all the gradients that one weight has had."""
    g = np.array(gradients)
    ages = np.arange(g.size)[::-1]
    if rule == Adagrad():
        return g[-1] / np.sqrt(np.sum(g**2) + 1e-8)
    if rule == Adam():
        m, v = np.average(g, weights=0.9**ages), np.average(g**2, weights=0.999**ages)
        return m / (np.sqrt(v) + 1e-8)
    return g @ 0.9**ages if rule == Momentum() else g.mean()


def by_hand(rule, rows, slopes_of, outputs, weights, step=0.05):
    """A stream of single rows. The last column is the intercept's."""
    rows = np.column_stack([rows, np.ones(len(rows))])
    w = np.zeros((outputs, rows.shape[1]))
    history = {at: [] for at in np.ndindex(w.shape)}
    for i, x in enumerate(rows):
        slopes = slopes_of(w @ x, i) * weights[i] / weights[: i + 1].mean()
        for (k, j), gradients in history.items():
            if x[j]:
                gradients.append(slopes[k] * x[j])
                w[k, j] -= step * move(rule, gradients)
    return w


def parameters(model):
    return np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Adagrad(), Adam(), Momentum(), MeanSoFar()], ids=repr)
def test_weighted_rows_one_by_one_follow_the_rule_through_pickling(rule):
    weights = np.random.default_rng(1).uniform(0.2, 3, 12)
    model = ParallelSGDRegressor(Sequential(rule=rule), l2=0, step=0.05)
    for i in range(12):
        model.partial_fit(sp.csr_array(X[[i]]), Y[[i]], weights[[i]])
        model = pickle.loads(pickle.dumps(model))
    wanted = by_hand(rule, X[:12], lambda scores, i: scores - Y[i], 1, weights)
    assert_allclose(parameters(model), wanted, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_each_class_and_sparse_column_has_its_own_state(loss):
    rows, y = X[:25] * (X[25:50] > 0), X[:25, :3].argmax(1)

    def slopes_of(scores, i):
        truth = np.arange(3) == y[i]
        if loss == "logistic":
            return special.softmax(scores) - truth
        signs = 2 * truth - 1
        return -signs * (signs * scores < 1)

    model = ParallelSGDClassifier(Sequential(rule=Adam()), loss=loss, l2=0, step=0.05)
    for i in range(25):
        model.partial_fit(sp.csr_array(rows[[i]]), y[[i]], classes=[0, 1, 2])
    assert_allclose(parameters(model), by_hand(Adam(), rows, slopes_of, 3, np.ones(25)), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "tolerance"),
    [
        (parsgd.Locked(rule=Adagrad()), 0.02),
        (parsgd.Hogwild(rule=Adagrad()), 0.7),
        (parsgd.BufferedHogwild(rule=Adagrad()), 0.7),
        (parsgd.Synchronous(rule=Adagrad()), 1e-6),
        (parsgd.Synchronous(1, rule=Adagrad()), 1e-6),
        (parsgd.ParameterServer(batch_size=4, rule=Adagrad()), 0.02),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:the model fits worse")
def test_workers_get_as_far_in_batches_as_in_one_run(strategy, tolerance):
    """All gradients are nearly equal. So a rule that forgot would get four times as far."""
    rows, y = sp.csr_array(np.ones((64, 1))), np.full(64, 1e6)
    model = ParallelSGDRegressor(strategy, l2=0, fit_intercept=False, workers=2, step=1e-3)
    for _ in range(16):
        model.partial_fit(rows, y)
    problem = parsgd.Problem(rows, y, "squared", 0, False, dtype="float64")
    whole = parsgd.run(problem, strategy, 2, 16, 1e-3)
    assert model.coef_[0] == pytest.approx(whole.weights[0], rel=tolerance)


@pytest.mark.slow
def test_the_state_follows_scales_that_change():
    """A huge row makes the later gradients small, in the variables of any batch."""
    model = ParallelSGDRegressor(Sequential(rule=Adagrad()), l2=0, fit_intercept=False)
    squares, seen = 0.0, []
    for x, y in (1.0, 2.0), (300.0, -50.0), (0.5, 40.0), (2000.0, 1.0), (1.0, -7.0):
        w = model.coef_[0] if seen else 0.0
        model.partial_fit(sp.csr_array([[x]]), [y])
        squares += ((w * x - y) * x) ** 2
        seen.append(model._seen.memories[0].slots[0, 0, 1] / squares)
    assert_allclose(seen, 1, rtol=1e-9)


def test_a_velocity_is_translated_like_a_gradient_in_rotated_and_scaled_columns():
    raw = np.column_stack([100 * X[:, 0], 100 * X[:, 0] + X[:, 1], X[:, 2] / 50])
    problem = parsgd.Problem(raw - raw.mean(0), 1e3 * Y, "squared", dtype="float64")
    changed = precondition(problem.risk, problem.penalty, parsgd.SGD())
    assert changed.variables.rotation
    units, w = Units(problem.risk, changed.variables, 1.0), np.array([5.0, 1, -2, 3])
    trained = changed.risk.gradient(changed.variables.from_user(w))
    rows = np.column_stack([np.ones(3000), raw - raw.mean(0)])
    users = rows.T @ (rows @ w - 1e3 * Y) / 3000
    assert_allclose(units.to_user(trained, 1, True)[0], users, rtol=1e-8)
    assert_allclose(units.from_user(users[None], 1, True), trained, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", [Adagrad(), Adam(), Momentum(), parsgd.SAGA(), parsgd.SVRG()], ids=repr
)
def test_every_rule_learns_a_stream_of_raw_correlated_columns(rule):
    raw = np.column_stack([100 * X[:, 0], 100 * X[:, 0] + X[:, 1], 1000 + X[:, 2] / 10])
    y, model = raw @ [-100, 100, 500], ParallelSGDRegressor(Sequential(rule=rule))
    for rows in np.arange(3000).reshape(-1, 20):
        model.partial_fit(raw[rows], y[rows])
    assert model.score(raw, y) > 0.98


def test_momentum_that_carries_past_an_easy_row_is_no_divergence():
    model = ParallelSGDRegressor(Sequential(rule=Momentum()), l2=0, fit_intercept=False, step=0.1)
    for x, y in (1.0, 1.0), (1.0, -1.8), (1.0, 1e-9):  # the second takes the weight back to 0
        model.partial_fit([[x]], [y])
    assert model.coef_[0] == pytest.approx(-0.09)


def test_a_batch_that_diverges_leaves_the_model_as_it_was():
    model, twin = (ParallelSGDRegressor(Sequential(rule=Momentum()), step=1e-3) for _ in range(2))
    for each in model, twin:
        each.partial_fit(X[:100], Y[:100])
    with pytest.raises(parsgd.OptionError, match="diverged"):
        model.partial_fit(1e4 * X[:100], Y[:100])
    for each in model, twin:
        each.partial_fit(X[100:200], Y[100:200])
    assert_array_equal(parameters(model), parameters(twin))


@pytest.mark.slow
def test_fit_and_another_rule_start_afresh():
    model, fresh = (ParallelSGDRegressor(Sequential(rule=Adagrad()), epochs=2) for _ in range(2))
    model.partial_fit(X, -Y)
    for each in model, fresh:
        each.fit(X[:100], Y[:100]).partial_fit(X[100:200], Y[100:200])
    assert_array_equal(parameters(model), parameters(fresh))
    # A sum of squares, taken for a velocity, would throw the weights far off.
    assert model.set_params(strategy__rule=Momentum()).partial_fit(X[:9], Y[:9]).score(X, Y) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Adagrad(), Adam(), Momentum()], ids=repr)
def test_a_rare_weight_pays_its_penalty_at_the_pace_of_the_rule(rule):
    rows, step = sp.eye_array(5).tocsr(), 0.3 if rule == Adagrad() else 0.02
    model = ParallelSGDRegressor(Sequential(rule=rule), l2=0.2, fit_intercept=False, step=step)
    for k in range(500):
        model.partial_fit(rows[[k % 5]], [1.0])
    assert_allclose(model.coef_, 0.2 / (0.2 + 0.2), atol=0.04)


def test_a_model_in_a_read_only_file_can_go_on(tmp_path):
    rows = sp.csr_array(X)
    model = ParallelSGDRegressor(Sequential(rule=Adam())).partial_fit(rows[:50], Y[:50])
    loaded = joblib.load(joblib.dump(model, tmp_path / "model")[0], mmap_mode="r")
    assert_array_equal(*(each.partial_fit(rows, Y).coef_ for each in (loaded, model)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "loss", "classes"),
    [(parsgd.SGD(), "logistic", 2), (Adam(), "logistic", 3), (Adagrad(), "hinge", 3)],
    ids=repr,
)
def test_a_batch_allocates_nothing_as_wide_as_the_hash_space(rule, loss, classes):
    width, rng = 2**22, np.random.default_rng(0)
    at = np.repeat(np.arange(100), 5), rng.integers(0, width, 500)
    rows, y = sp.csr_array((np.ones(500, "f4"), at), (100, width)), np.arange(100) % classes
    model = ParallelSGDClassifier(Sequential(rule=rule), loss=loss)
    for part in slice(50), slice(50, 100), slice(50):  # these also compile what a batch needs
        model.partial_fit(rows[part], y[part], classes=range(classes))
    tracemalloc.start()
    try:
        model.partial_fit(rows[50:], y[50:])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < width / 4 and model.score(rows, y) > 0.9


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("weight", [0, 1e-30])
def test_a_wild_row_counts_only_by_its_weight(form, weight):
    wild, weights = X.copy(), np.ones(3000)
    wild[::700], weights[::700] = 1e5, weight
    model, without = ParallelSGDRegressor(), ParallelSGDRegressor()
    for rows in np.arange(3000).reshape(-1, 100):
        model.partial_fit(form(wild[rows]), Y[rows], weights[rows])
        rows = rows[weights[rows] == 1]
        without.partial_fit(form(X[rows]), Y[rows])
    assert_allclose(parameters(model), parameters(without), atol=0.1 if weight else 1e-12)


def test_a_batch_with_no_weight_changes_nothing():
    model = ParallelSGDRegressor().partial_fit(1e5 + X[:9], Y[:9], np.zeros(9)).partial_fit(X, Y)
    assert_array_equal(model.coef_, ParallelSGDRegressor().partial_fit(X, Y).coef_)
