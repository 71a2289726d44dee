"""A run whose length is left open measures what is left, and goes on."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import python
from numpy.testing import assert_array_equal
from own_losses import Huber, Poisson, Quantile
from sklearn import linear_model

import parsgd
from parsgd import Hogwild, Problem, Sequential, Simulator, Synchronous, run
from parsgd.estimators import ParallelSGDClassifier, ParallelSGDRegressor

pytestmark = pytest.mark.filterwarnings("error::parsgd.ParsgdWarning")


def classes(scores, rng):
    return (scores + rng.logistic(size=scores.size) > 0).astype(int)


def missing_value_codes(rng):
    X = rng.normal(size=(4_000, 3))
    y = classes(3 * X[:, 0], rng)
    X[np.flatnonzero(y == 1)[:5], 0] = 999_999
    return Problem(X, y)


def a_heavy_tail(rng):
    x = np.exp(3 * rng.normal(size=4_000))
    return Problem(np.column_stack([x, rng.normal(size=x.size)]), classes(2 * x - 2, rng))


def related_sparse_columns(rng):
    has, start = rng.random(6_000) < 0.2, rng.uniform(1900, 2000, 6_000)
    length = rng.uniform(0, 3, 6_000)
    X = sp.csr_array(np.column_stack([start, start + length, np.ones(6_000)]) * has[:, None])
    return Problem(X, has * length + rng.normal(0, 0.1, 6_000))


def many_correlated_columns(rng):
    X = rng.normal(size=(1_500, 1)) + 0.02 * rng.normal(size=(1_500, 1_100))
    return Problem(X, 30 * (X[:, 0] - X[:, 1]) + rng.normal(0, 0.1, 1_500))


def a_heavy_rare_class(rng):
    X = rng.normal(size=(5_000, 4))
    y = X[:, 0] - X[:, 2] > 4
    return Problem(X, y, sample_weight=np.where(y, 500.0, 1.0))


def classes_that_a_plane_nearly_parts(rng):
    X = rng.normal(size=(600, 3)) * [1e3, 1, 1e-2]
    return Problem(X, np.digitize(X[:, 0] + rng.normal(size=600), [-400, 400]))


HARD = [
    missing_value_codes,
    a_heavy_tail,
    related_sparse_columns,
    many_correlated_columns,
    a_heavy_rare_class,
    classes_that_a_plane_nearly_parts,
]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def hard(rng):
    return missing_value_codes(rng)


@pytest.mark.parametrize("make", HARD)
def test_a_default_fit_ends_at_the_optimum(make, rng):
    problem = make(rng)
    best = parsgd.optimum(problem).objective
    assert run(problem, Sequential(), epochs=20).objective > 1.01 * best
    assert run(problem).objective == pytest.approx(best, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [Huber(), Quantile(0.3)], ids=repr)
def test_a_robust_fit_is_the_same_in_any_unit(loss, rng):
    X, true = rng.normal(size=(2_000, 3)), np.array([3.0, -2, 1])
    y = 20 + X @ true + rng.normal(size=2_000)
    large, huge = (run(Problem(X, unit * y, loss)).weights / unit for unit in (1e4, 1e7))
    assert large == pytest.approx(true, abs=0.1) and huge == pytest.approx(large, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("level", [-2, 3, 9])
def test_counts_of_any_size_are_fitted(level, rng):
    X = rng.normal(size=(2_000, 3))
    y = rng.poisson(np.exp(level + X[:, 0] / 2))
    problem, peer = Problem(X, y, Poisson(), 0), linear_model.PoissonRegressor(alpha=0, tol=1e-9)
    assert run(problem).weights == pytest.approx(peer.fit(X, y).coef_, abs=0.01)


class Offsets(parsgd.Model):
    """The columns are ids, and the score is the difference of their weights."""

    def size(self, data):
        return 400

    def forward(self, data, w, i, scratch):
        first = int(data.X.span(i)[0])
        scratch[0] = w[int(data.X.value(first))] - w[int(data.X.value(first + 1))]

    def write(self, data, rule, w, i, scratch):
        first = int(data.X.span(i)[0])
        rule.update(w, int(data.X.value(first)), scratch[0])
        rule.update(w, int(data.X.value(first + 1)), -scratch[0])


@pytest.mark.slow
def test_a_users_model_of_ids_is_trained_and_ends_at_the_optimum(rng):
    ids, skill = rng.integers(0, 200, (4_000, 2)) + np.array([0, 200]), rng.normal(size=400)
    X = np.eye(400)[ids[:, 0]] - np.eye(400)[ids[:, 1]]
    y = X @ skill + rng.normal(0, 0.3, 4_000)
    w = np.linalg.solve(X.T @ X / 4_000 + 1e-4 * np.eye(400), X.T @ y / 4_000)
    problem = Problem(ids, y, "squared", 1e-4, False, model=Offsets())
    assert run(problem, epochs=20).objective < 1.2 * problem.objective(w)
    assert run(problem).objective == pytest.approx(problem.objective(w), rel=1e-3)


def test_a_default_lasso_has_the_exact_zeros(rng):
    X = rng.normal(size=(1_000, 1)) + 0.3 * rng.normal(size=(1_000, 25))
    y = X[:, :4] @ [3, -2, 2, -3] + rng.normal(size=1_000)
    wanted = linear_model.Lasso(0.03, tol=1e-10, max_iter=10**5).fit(X, y).coef_ == 0
    assert wanted.sum() > 10
    assert_array_equal(run(Problem(X, y, l2=0, l1=0.03)).weights == 0, wanted)
    assert_array_equal(ParallelSGDRegressor(l2=0, l1=0.03).fit(X, y).coef_ == 0, wanted)


@pytest.mark.slow
def test_the_estimator_and_the_command_end_at_the_optimum_too(rng, tmp_path):
    x = np.exp(3 * rng.normal(size=(2_000, 1)))
    y = classes(2 * x[:, 0] - 2, rng)
    best = parsgd.optimum(Problem(x, y)).objective
    model = ParallelSGDClassifier().fit(x, y)
    assert model.objective_ == pytest.approx(best, rel=1e-4)
    assert model.method_ == "Sequential(), then Newton()"
    np.savetxt(
        tmp_path / "a.csv", np.column_stack([x, y]), delimiter=",", header="x,y", comments=""
    )
    python("-m", "parsgd", "run", tmp_path / "a.csv", "--out", tmp_path / "out", check=True)
    assert parsgd.Result.load(tmp_path / "out").objective == pytest.approx(best, rel=1e-4)


def test_the_result_says_what_ran(hard, tmp_path):
    result = parsgd.Result.load(run(hard).save(tmp_path))
    stages, history = result.settings["stages"], result.history
    assert result.strategy == "Sequential(), then Newton()"
    assert result.settings["finished_by"] == "Newton()"
    assert [stage["strategy"] for stage in stages] == ["Sequential()", "Newton()"]
    ends = history.groupby("stage")["epochs"].max()
    assert ends.tolist() == np.cumsum([stage["epochs"] for stage in stages]).tolist()
    assert result.samples == result.settings["epochs"] * hard.rows
    assert history["seconds"].is_monotonic_increasing


def test_a_weight_that_hardly_changes_the_objective_is_exact_too(rng):
    X = np.column_stack([rng.normal(size=20_000), np.arange(20_000) < 2, np.ones(20_000)])
    y = X @ [10, 3, 1] + rng.normal(size=20_000)
    result = run(Problem(X[:, :2], y, l2=0))
    assert result.weights == pytest.approx(np.linalg.lstsq(X, y)[0][:2], rel=1e-4)


@pytest.mark.parametrize("strategy", [None, Sequential()], ids=repr)
def test_a_run_without_the_memory_to_measure_keeps_its_work_and_says_so(strategy, monkeypatch):
    monkeypatch.setattr("parsgd.training.stages.available_memory", lambda: 0)
    with pytest.warns(parsgd.ParsgdWarning, match="more memory"):
        result = run(Problem(*parsgd.make_dense(60_000, 5)), strategy)
    assert result.strategy == "Sequential()" and result.settings["epochs"] >= 20
    assert result.objective < 0.51  # the noise alone gives 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("strategy", "workers"), [(Sequential(), 1), (Hogwild(), 4)], ids=repr)
@pytest.mark.parametrize("make", [missing_value_codes, a_heavy_tail])
def test_a_named_strategy_goes_on_by_itself(strategy, workers, make, rng):
    problem = make(rng)
    result = run(problem, strategy, workers, backend=Simulator())
    assert result.objective < 1.01 * parsgd.optimum(problem).objective
    stages = [stage["strategy"] for stage in result.settings["stages"]]
    assert len(stages) > 1 and set(stages) == {repr(strategy), result.strategy}
    assert "finished_by" not in result.settings


@pytest.mark.parametrize("strategy", [None, Sequential()], ids=repr)
def test_given_epochs_are_all_that_is_done(strategy, hard):
    result = run(hard, strategy, epochs=7)
    assert result.samples == 7 * hard.rows and result.strategy == "Sequential()"


def test_one_shot_averaging_merges_only_once_and_says_what_is_left(hard):
    with pytest.warns(parsgd.ParsgdWarning, match="has not converged"):
        result = run(hard, Synchronous("all"), 4, checkpoints=1, backend=Simulator())
    assert result.history["rounds"].iloc[-1] == 1


def test_a_callback_stops_every_stage(hard):
    with warnings.catch_warnings(action="ignore"):  # three epochs do not beat a constant
        result = run(hard, callback=lambda point: point.epochs >= 3)
    assert result.samples < 5 * hard.rows and result.strategy == "Sequential()"
    assert result.settings["stages"][0]["epochs"] == result.samples / hard.rows


def test_a_time_limit_only_caps_a_default_fit(hard):
    backend = Simulator(read_seconds=1 / hard.rows, write_seconds=0)  # a second for each epoch
    ample = run(hard, max_seconds=1e4, backend=backend)
    assert ample.objective == pytest.approx(parsgd.optimum(hard).objective, rel=1e-4)
    assert ample.status == "finished" and ample.seconds < 100
    for limit in (10, 23):
        with warnings.catch_warnings(action="ignore"):
            assert run(hard, max_seconds=limit, backend=backend).seconds == pytest.approx(
                limit, abs=1.5
            )


@pytest.mark.slow
def test_uneven_columns_of_a_users_model_get_no_warning_if_newton_will_finish(rng):
    class Squares(parsgd.Model):
        def size(self, data):
            return 2

        def forward(self, data, w, i, scratch):
            first = data.X.span(i)[0]
            scratch[0] = w[0] * data.X.value(first) + w[1] * data.X.value(first) ** 2

        def write(self, data, rule, w, i, scratch):
            first = data.X.span(i)[0]
            rule.update(w, 0, scratch[0] * data.X.value(first))
            rule.update(w, 1, scratch[0] * data.X.value(first) ** 2)

    x = rng.uniform(0, 200, (500, 1))
    problem = Problem(x, (3 * x - 0.01 * x**2).ravel(), "squared", 0, model=Squares())
    assert run(problem).weights == pytest.approx([3, -0.01], rel=1e-3)
    with pytest.warns(parsgd.ParsgdWarning) as caught:
        run(problem, epochs=1)
    assert "scales" in str(caught[0].message)


@pytest.mark.parametrize(("share", "status"), [(0.9, "finished"), (1.0001, "converged")])
def test_a_default_fit_has_converged_only_if_it_met_its_target(share, status, hard):
    result = run(hard, target=share * parsgd.optimum(hard).objective)
    assert result.settings["finished_by"] == "Newton()" and result.status == status


@pytest.mark.parametrize("strategy", [None, parsgd.Newton()], ids=repr)
def test_ctrl_c_before_the_first_checkpoint_is_raised(strategy, hard, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Problem, "value_at", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(hard, strategy)
