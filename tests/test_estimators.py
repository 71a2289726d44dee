import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import parsgd
from parsgd.estimators import ParallelSGDClassifier, ParallelSGDRegressor

DIGITS = "they ask for seven equal digits in the probabilities, and a fit ends before that"
EXPECTED = {
    f"check_sample_weight_equivalence_on_{form}_data": DIGITS for form in ("dense", "sparse")
}


@parametrize_with_checks(
    [ParallelSGDClassifier(parsgd.Sequential()), ParallelSGDClassifier(), ParallelSGDRegressor()],
    expected_failed_checks=lambda estimator: EXPECTED if is_classifier(estimator) else {},
)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_sample_weights_give_the_weighted_ridge_solution():
    X, y = load_diabetes(return_X_y=True)
    X, weights = 20 * X + 50, np.arange(y.size) % 4
    ours = ParallelSGDRegressor(parsgd.Sequential(rule=parsgd.SAGA()), l2=0.1, epochs=300).fit(
        X, y, weights
    )
    assert_allclose(
        ours.predict(X), Ridge(0.1 * weights.sum()).fit(X, y, weights).predict(X), rtol=1e-8
    )


@pytest.mark.slow
def test_in_a_parallel_grid_search_and_through_pickle():
    X, y = load_breast_cancer(return_X_y=True)
    pipeline = make_pipeline(
        StandardScaler(), ParallelSGDClassifier(parsgd.Synchronous(), workers=2)
    )
    search = GridSearchCV(
        pipeline, {"parallelsgdclassifier__l2": [1e-3, 1e3]}, cv=2, n_jobs=2, error_score="raise"
    ).fit(X, y)
    assert search.best_index_ == 0 and search.best_score_ > 0.95
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_tiny_data_starts_no_workers(loss, monkeypatch):
    monkeypatch.delattr("parsgd.backends.processes.pool.WorkerGroup")
    X, y = load_iris(return_X_y=True)
    for strategy in (None, parsgd.Hogwild()):
        assert ParallelSGDClassifier(strategy, loss=loss).fit(X, y).score(X, y) > 0.93
