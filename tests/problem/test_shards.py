import numpy as np
import pandas as pd
import pytest
from helpers import arrays, problem, relative_gap, vector
from numpy.testing import assert_array_equal

import parsgd
from parsgd import Dirichlet, Simulator, Synchronous, run
from parsgd.problem.shards import divide_rows


class Unaware(parsgd.RoundStrategy):
    async def work(self, worker):
        while not worker.finished:
            await worker.average(worker.weights, await worker.train(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "strategy",
    [
        Synchronous(1, 2),
        Synchronous(2),
        Synchronous(2, merge="sum"),
        parsgd.OuterMomentum(2),
        parsgd.Scaffold(2, 20),
        parsgd.ParameterServer(4),
        parsgd.ElasticAveraging(2),
        parsgd.DualAscent(5),
        Unaware(),
    ],
    ids=repr,
)
def test_the_objective_stays_the_same_on_shards_of_any_size(strategy):
    """Giving the three shards equal say would leave a gap of over 0.3."""
    given = problem(200)
    y = given.arrays()[1]
    names = np.where(y > 0, "large", np.where(np.arange(200) % 2, "b", "a"))
    names[np.flatnonzero(y < 0)[30:]] = "large"
    result = run(given, strategy, epochs=60, shards=names, backend=Simulator(), checkpoints=1)
    assert result.settings["shard_sizes"][2] == 170 and result.samples == 12_000
    assert relative_gap(result, parsgd.optimum(given).objective) < 0.02


def test_dirichlet_divides_every_row_and_is_as_uneven_as_its_law():
    given = problem(4000)
    y = given.arrays()[1]
    for alpha in 0.1, 10:
        shares = []
        for seed in range(200):
            divided = divide_rows(given, Dirichlet(alpha), 8, seed)
            rows, ends = divided.order, divided.ends
            assert_array_equal(np.sort(rows), np.arange(4000))
            assert np.diff(ends, prepend=0).min() >= 1
            shares += [np.sum(y[part] > 0) / np.sum(y > 0) for part in np.split(rows, ends[:-1])]
        assert np.var(shares) == pytest.approx(7 / 64 / (8 * alpha + 1), rel=0.15)
    assert (np.diff(divide_rows(problem(60), Dirichlet(0.01), 60, 0).ends) == 1).all()


def test_names_may_be_a_list_a_column_or_a_columns_name(tmp_path):
    X, y = arrays(90, 3, sparse=False)
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        site=np.repeat(["x", "y", "z"], [9, 21, 60])
    )
    frame.assign(label=y).to_csv(tmp_path / "table.csv", index=False)
    options = {"epochs": 2, "step": 0.1, "backend": Simulator()}
    ignoring = parsgd.load(tmp_path / "table.csv", ignore=["site"], holdout=0.2)
    for given in parsgd.Problem(frame, y, holdout=0.2), ignoring:
        ways = "site", frame["site"], frame["site"].tolist()
        first, *others = (run(given, Synchronous(4), shards=way, **options) for way in ways)
        assert first.workers == 3 and sum(first.settings["shard_sizes"]) == 72
        for other in others:
            assert_array_equal(vector(other), vector(first))
    for way in [*ways, [Dirichlet(1), "label"]]:
        study = parsgd.compare(
            ignoring, [Synchronous(4)], 3, 1, shards=way, out=tmp_path, **options
        )
        assert study.table()["status"].tolist() == ["finished"] * (1 + (len(way) == 2))


@pytest.mark.parametrize(
    ("strategy", "shards", "words"),
    [
        (Synchronous(), np.arange(59) % 3, "59 names"),
        (Synchronous(), np.arange(60) % 4, "names 4 workers"),
        (Synchronous(), np.where(np.arange(60) % 2, np.nan, 1), "shards"),
        (Synchronous(), "lable", "lable"),
        (Synchronous(), 3, "Dirichlet"),
        (parsgd.Hogwild(), Dirichlet(1), "no shards"),
    ],
)
def test_bad_shards_are_refused(strategy, shards, words):
    with pytest.raises((parsgd.OptionError, parsgd.DataError), match=words):
        run(problem(), strategy, 3, shards=shards)
