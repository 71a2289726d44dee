import numpy as np
import pandas as pd
import pytest
from helpers import FOR_ANY_MODEL, arrays, problem
from numpy.testing import assert_allclose
from scipy import special

import parsgd

LOSSES = {
    "squared": lambda score, y: (score - y) ** 2 / 2,
    "logistic": lambda score, y: np.logaddexp(0, -y * score),
    "hinge": lambda score, y: np.maximum(0, 1 - y * score),
}


def classes(sparse, **options):
    X, _ = arrays(90, sparse=sparse)
    y = np.array(["cat", "dog", "eel"])[(X @ np.eye(7)[:, 4:]).argmax(1)]
    return X, y, parsgd.Problem(X, y, "softmax", 1e-3, **{"dtype": "float64", **options})


def ratings(**options):
    pairs, y = parsgd.make_ratings(6000, 60, 40, rank=2, noise=0.1)
    X = pd.DataFrame({"user": [f"u{u}" for u in pairs[:, 0]], "item": pairs[:, 1]})
    return X, y, parsgd.Problem(X, y, model=parsgd.Factorization(4), dtype="float64", **options)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("sparse", [True, False])
def test_linear_objective_and_gradient(loss, sparse):
    X, y = arrays(sparse=sparse)
    w, weights = np.linspace(-1, 2, 7), np.arange(60.0)
    given = parsgd.Problem(X, y, loss, 0.05, sample_weight=weights, dtype="float64")
    wanted = np.average(LOSSES[loss](X @ w + 0.3, y), weights=weights) + 0.025 * w @ w
    assert given.objective(w, 0.3) == pytest.approx(wanted, rel=1e-13)
    assert parsgd.check_gradient(given) < 1e-7


@pytest.mark.parametrize("sparse", [True, False])
def test_softmax(sparse):
    X, y, given = classes(sparse)
    result = parsgd.run(given, epochs=50)
    scores = X @ result.weights.T + result.intercept
    logs = special.log_softmax(scores, axis=1)[np.arange(90), np.searchsorted(result.classes, y)]
    assert result.objective == pytest.approx(-logs.mean() + 5e-4 * np.sum(result.weights**2))
    assert_allclose(result.predict_proba(X), special.softmax(scores, axis=1))
    assert np.mean(result.predict(X) == y) > 0.9
    assert parsgd.check_gradient(given) < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [True, False])
def test_mlp_is_the_network_that_its_parameters_describe(sparse):
    X, _, given = classes(sparse, model=parsgd.MLP(5))
    result = parsgd.run(given, epochs=5)
    parts = result.parameters
    units = np.maximum(0, X @ parts["weights"].T + parts["hidden_bias"])
    assert_allclose(
        result.decision_function(X), units @ parts["output_weights"].T + result.intercept
    )
    assert given.objective(result) == pytest.approx(result.objective)
    assert parsgd.check_gradient(given) < 1e-6


@pytest.mark.slow
def test_mlp_learns_what_no_line_can():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    given = parsgd.Problem(X, X[:, 0] * X[:, 1] > 0, "softmax", model="mlp", dtype="float64")
    assert np.mean(parsgd.run(given).predict(X) == (X[:, 0] * X[:, 1] > 0)) > 0.95


def test_factorization_falls_back_on_the_biases():
    X, y, given = ratings(holdout=0.2, l2=1e-4)
    result = parsgd.run(given, epochs=60)
    assert parsgd.check_gradient(given) < 1e-7
    assert result.test_rmse < 0.3 * y.std()
    biases = dict(zip(given.feature_names, result.parameters["biases"], strict=True))
    asked = [["u3", "new"], ["new", 5], ["new", "new"]]
    wanted = result.intercept + np.array([biases["user=u3"], biases["item=5"], 0])
    assert_allclose(result.predict(asked), wanted)
    assert_allclose(result.predict(X.astype({"item": float})), result.predict(X.astype(str)))


@pytest.mark.parametrize("kind", FOR_ANY_MODEL)
@pytest.mark.parametrize("model", ["softmax", "mlp", "factorization"])
@pytest.mark.slow
def test_every_model_learns_under_every_strategy(kind, model):
    given = (
        ratings()[2]
        if model == "factorization"
        else classes(True, model={"mlp": parsgd.MLP(5)}.get(model, "linear"))[2]
    )
    has_large_batches = kind().has_server and getattr(kind, "batch_size", 1) == "auto"
    strategy = kind(batch_size=4) if has_large_batches else kind()
    if kind is parsgd.FedBuff:  # its default buffer is for many more clients than two
        strategy = kind(buffer=2)
    result = parsgd.run(given, strategy, 2 if kind.parallel else 1, 8 if kind.has_noise else 300)
    assert result.objective < 0.8 * result.history["objective"][0]


def test_the_larger_label_is_positive():
    X, y = arrays()
    for low, high in ((1, 2), (False, True), ("ham", "spam"), (-7.5, 0.0)):
        result = parsgd.run(
            parsgd.Problem(X, np.where(y > 0, high, low), "logistic", 0.05, dtype="float64")
        )
        assert_allclose(result.weights, parsgd.run(problem()).weights)
        assert (
            result.predict(X).tolist()
            == np.where(result.decision_function(X) > 0, high, low).tolist()
        )


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "softmax"])
def test_the_reference_optimum_agrees_with_scikit_learn(loss):
    from sklearn import linear_model, svm

    X, y, given = classes(False)
    if loss != "softmax":
        y = np.where(y == "cat", 1, -1)
        given = parsgd.Problem(X, y, loss, 1e-3, dtype="float64")
    peer = {
        "squared": linear_model.Ridge(1e-3 * 90),
        "hinge": svm.SVC(C=1 / 0.09, kernel="linear", tol=1e-10),
    }.get(loss, linear_model.LogisticRegression(C=1 / 0.09, tol=1e-12, max_iter=10_000))
    peer.fit(X, y)
    theirs, ours = (
        given.objective(peer.coef_.squeeze(), np.squeeze(peer.intercept_)),
        parsgd.optimum(given),
    )
    assert abs(ours.objective - theirs) < ours.accuracy + 1e-7
    assert ours.accuracy < (1e-4 if loss == "hinge" else 1e-11)
