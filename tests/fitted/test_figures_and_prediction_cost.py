"""Test figures agree with scikit-learn's, and a prediction costs what its rows cost."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import metrics

from parsgd import SAGA, Problem, Sequential, run
from parsgd.lab.optimum import optimum

RNG = np.random.default_rng(0)
X = RNG.integers(3, size=(300, 2)).astype(float)  # few distinct rows, so that scores tie
Y = X[:, 0] + RNG.normal(size=300)


@pytest.mark.parametrize("edges", [[1.5], [0.5, 2]])
def test_figures_of_classes(edges, monkeypatch):
    monkeypatch.setattr("parsgd.problem.compiled.risk._SCORES_PER_BLOCK", 64)
    y = np.digitize(Y, edges)
    weights = 1 + 9 * (y[:200] == len(edges))
    result = run(Problem(X[:200], y[:200], sample_weight=weights, test=(X[200:], y[200:])))
    chances = result.predict_proba(X[200:])
    assert result.baseline_accuracy == np.mean(y[200:] == len(edges))
    assert result.test_accuracy == metrics.accuracy_score(y[200:], result.predict(X[200:]))
    assert result.test_log_loss == pytest.approx(metrics.log_loss(y[200:], chances))
    wanted = metrics.roc_auc_score(y[200:], chances[:, 1]) if len(edges) == 1 else None
    assert result.summary().get("test_auc") == pytest.approx(wanted)


def test_the_baseline_of_numbers():
    result = run(Problem(X[:200], Y[:200], test=(X[200:], Y[200:])))
    wanted = metrics.root_mean_squared_error(Y[200:], np.full(100, Y[:200].mean()))
    assert result.baseline_rmse == pytest.approx(wanted)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "factorization"])
def test_one_row_allocates_little(model):
    n = 50_000
    rows = sp.eye_array(n, format="csr") if model == "linear" else np.arange(2 * n).reshape(n, 2)
    result = run(Problem(rows, RNG.normal(size=n), model=model), epochs=1)
    row = rows[[3]] if model == "linear" else np.array([[2, -1]])
    result.predict(row)
    tracemalloc.start()
    result.predict(row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n


def test_many_classes_are_predicted_in_blocks_or_refused(monkeypatch):
    result = run(Problem(X, np.arange(300), loss="softmax"), epochs=1)
    monkeypatch.setattr("parsgd.support.machine.available_memory", lambda: 1e7)
    many = np.tile(X, (60, 1))
    assert result.predict(many).size == 18_000
    with pytest.raises(ValueError, match="300 scores for each of 18,000 rows"):
        result.predict_proba(many)
    large = Problem(np.tile(many, (2, 1)), np.arange(36_000) % 300, loss="softmax")
    with pytest.raises(ValueError, match="a slope for each row and class"):
        run(large, Sequential(rule=SAGA()))
    with pytest.raises(ValueError, match="optimum for 300 classes"):
        optimum(large)
