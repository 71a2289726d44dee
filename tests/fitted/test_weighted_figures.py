"""Test figures weigh their rows as scikit-learn's metrics do."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import metrics

import parsgd
from parsgd.lab.tuning.validation import validation_problem
from parsgd.problem.arguments import split_rows

RNG = np.random.default_rng(0)
X = RNG.integers(-2, 3, (400, 3)).astype(float)  # few distinct rows, so that scores tie
NOISY = X + RNG.normal(size=X.shape)
TARGETS = {"squared": NOISY.sum(1), "logistic": NOISY[:, 0] > 1, "softmax": NOISY.argmax(1)}
WEIGHTS = RNG.exponential(size=400) * (RNG.random(400) < 0.8) * np.where(X[:, 0] > 0, 9, 1)
KEPT, HELD = split_rows(400, 0.25, 0)


def wanted(result, X, y, weights):
    options = {"sample_weight": weights[HELD]}
    truth, rows = y[HELD], X[HELD]
    if result.classes is None:
        mean = np.full(truth.size, np.average(y[KEPT], weights=weights[KEPT]))
        return {
            "test_rmse": metrics.root_mean_squared_error(truth, result.predict(rows), **options),
            "baseline_rmse": metrics.root_mean_squared_error(truth, mean, **options),
        }
    majority = np.full(truth.size, np.bincount(y[KEPT], weights[KEPT]).argmax())
    figures = {
        "test_accuracy": metrics.accuracy_score(truth, result.predict(rows), **options),
        "baseline_accuracy": metrics.accuracy_score(truth, majority, **options),
        "test_log_loss": metrics.log_loss(truth, result.predict_proba(rows), **options),
    }
    if result.classes.size == 2:
        scores = result.decision_function(rows)
        figures["test_auc"] = metrics.roc_auc_score(truth, scores, **options)
    return figures


def held_out(loss, weights=WEIGHTS, rows=X):
    options = {"sample_weight": weights, "holdout": 0.25, "dtype": "float64"}
    return parsgd.Problem(rows, TARGETS[loss], loss, **options)


def with_test(loss, *weights, rows=X, y=None):
    y = TARGETS[loss] if y is None else y
    options = {"sample_weight": WEIGHTS[KEPT], "dtype": "float64"}
    return parsgd.Problem(X[KEPT], y[KEPT], loss, test=(rows[HELD], y[HELD], *weights), **options)


@pytest.mark.parametrize("loss", TARGETS)
def test_held_out_and_given_rows_are_weighted(loss):
    for problem in held_out(loss), with_test(loss, WEIGHTS[HELD]):
        result = parsgd.run(problem, epochs=3)
        assert result.metrics == pytest.approx(wanted(result, X, TARGETS[loss], WEIGHTS))


def test_a_warm_start_that_knows_more_columns_is_weighted():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(X, columns=list("abc"))
    first = parsgd.run(held_out("logistic", rows=table), epochs=3)
    result = parsgd.run(held_out("logistic", rows=table[["a", "b"]]), epochs=1, initial=first)
    truth, scores = TARGETS["logistic"][HELD], result.decision_function(table[["a", "b"]])[HELD]
    assert result.feature_names == list("abc")
    auc = metrics.roc_auc_score(truth, scores, sample_weight=WEIGHTS[HELD])
    assert result.test_auc == pytest.approx(auc)


def test_a_study_and_its_validation_rows_are_weighted():
    problem, y = held_out("squared", rows=sp.csr_array(X)), TARGETS["squared"]
    options = {"seeds": 1, "step": "auto", "epochs": 3, "backend": parsgd.Simulator()}
    table = parsgd.compare(problem, ["sequential"], **options).table()
    same = parsgd.run(problem, epochs=3)
    assert table["test_rmse"][0] == pytest.approx(wanted(same, X, y, WEIGHTS)["test_rmse"])

    tried, rows = parsgd.run(validation_problem(problem), epochs=3), split_rows(300, 0.2, 0)[1]
    rows = KEPT[rows]
    error = metrics.mean_squared_error(y[rows], tried.predict(X[rows]), sample_weight=WEIGHTS[rows])
    assert tried.test_rmse == pytest.approx(np.sqrt(error))


def test_the_log_loss_weighs_only_rows_of_known_classes():
    y = TARGETS["softmax"].copy()
    y[HELD[::5]] = 7
    result, known = parsgd.run(with_test("softmax", WEIGHTS[HELD], y=y), epochs=3), y[HELD] != 7
    rows = HELD[known]
    loss = metrics.log_loss(y[rows], result.predict_proba(X[rows]), sample_weight=WEIGHTS[rows])
    assert result.test_log_loss == pytest.approx(loss)


def test_a_class_with_no_weight_leaves_no_area_under_the_curve():
    result = parsgd.run(with_test("logistic", 1.0 * TARGETS["logistic"][HELD]), epochs=1)
    assert result.test_auc is None and result.test_accuracy is not None


def test_only_the_ratios_of_the_weights_matter():
    small, large = (with_test("squared", WEIGHTS[HELD] * unit) for unit in (1e-300, 1e306))
    assert parsgd.run(large, epochs=1).metrics == pytest.approx(parsgd.run(small, epochs=1).metrics)


def test_the_fingerprint_follows_the_weights_of_the_test_rows():
    other = WEIGHTS.copy()
    other[HELD[0]] += 1
    assert held_out("squared").fingerprint != held_out("squared", other).fingerprint
    assert with_test("squared").fingerprint == with_test("squared", None).fingerprint


@pytest.mark.parametrize(
    ("weights", "words"),
    [(np.ones(3), "3 values"), (-np.ones(100), "negative"), (np.zeros(100), "zero for every")],
)
def test_bad_weights_are_blamed_on_the_test_data(weights, words):
    with pytest.raises(parsgd.DataError, match=f"the test data.*{words}"):
        with_test("squared", weights)
