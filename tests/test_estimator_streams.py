"""`partial_fit` and `class_weight`."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from parsgd.estimators import ParallelSGDClassifier, ParallelSGDRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(3, 1, (3000, 3))
Y = X @ [1, -2, 0.5] + RNG.normal(size=3000)


@pytest.mark.slow
def test_a_stream_of_small_batches_converges():
    model = ParallelSGDRegressor()
    for rows in np.arange(3000).reshape(-1, 10):
        model.partial_fit(X[rows], Y[rows])
    assert np.mean((model.predict(X) - Y) ** 2) < 1.06


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_batches_that_lack_classes(loss):
    y, model = X.argmax(1), ParallelSGDClassifier(loss=loss)
    for rows in np.arange(300).reshape(-1, 2):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert model.score(X, y) > 0.85
    with pytest.raises(ValueError, match="not in classes"):
        model.partial_fit(X[:1], [7])


@pytest.mark.slow
def test_class_weights_hold_across_batches_of_one_row():
    model = ParallelSGDClassifier(class_weight={1: 4})
    for k in range(300):
        model.partial_fit([[0.0]], [k % 2], classes=[0, 1])
    assert model.predict_proba([[0.0]])[0, 1] == pytest.approx(0.8, abs=0.07)


def test_balanced_classes():
    y = Y > 1
    wanted = ParallelSGDClassifier().fit(X, y, 1 / np.where(y, y.sum(), (~y).sum()))
    assert_allclose(ParallelSGDClassifier(class_weight="balanced").fit(X, y).coef_, wanted.coef_)


def test_small_batches_of_raw_columns():
    rng = np.random.default_rng(0)
    raw = rng.normal([50, 1.5, 190], [13, 0.05, 400], (1500, 3))
    y, model = raw @ [2, 500, 0.1] + rng.normal(size=1500), ParallelSGDRegressor()
    for rows in np.arange(1500).reshape(-1, 10):
        model.partial_fit(raw[rows], y[rows])
    assert model.score(raw, y) > 0.98


@pytest.mark.parametrize("form", [sp.csr_array, np.asarray])
def test_a_batch_keeps_the_weights_that_it_does_not_touch(form):
    rows = form(np.eye(6)[np.arange(300) % 6])
    model = ParallelSGDRegressor(fit_intercept=False).fit(rows, np.arange(300) % 6 + 1)
    before = model.coef_.copy()
    model.partial_fit(rows[:2], [9, 9])
    assert (model.coef_[2:] == before[2:]).all() and (model.coef_[:2] > before[:2]).all()


@pytest.mark.slow
def test_a_rare_weight_pays_the_penalty_of_the_batches_that_lack_it():
    rows, model = sp.eye_array(10).tocsr(), ParallelSGDRegressor(l2=0.1, fit_intercept=False)
    for k in range(600):
        model.partial_fit(rows[[k % 10]], [1.0])
    assert_allclose(model.coef_, 0.1 / (0.1 + 0.1), atol=0.06)


@pytest.mark.parametrize("intercept", [True, False])
def test_small_batches_of_correlated_columns_are_learnt_without_a_note(intercept, caplog):
    raw = np.column_stack([100 * X[:, 0], 100 * X[:, 0] + X[:, 1], 1000 + X[:, 2]])
    y, model = raw @ [-1, 1, 0.5], ParallelSGDRegressor(fit_intercept=intercept)
    for rows in np.arange(1500).reshape(-1, 15):
        model.partial_fit(raw[rows], y[rows])
    assert model.score(raw, y) > 0.98 and not caplog.messages
