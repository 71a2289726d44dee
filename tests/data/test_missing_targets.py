"""Rows of a file that have no target are skipped, and all that goes with rows stays beside them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import parsgd
from parsgd.problem.shards import as_shards

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
ROWS = np.arange(12)
HAS_TARGET = ~np.isin(ROWS, [0, 5, 11])
forms = pytest.mark.parametrize("form", ["csv", "parquet"])


def saved(folder, form, labels=(0.5, 2.25, 4.0), **columns):
    y = [labels[k % len(labels)] if HAS_TARGET[k] else None for k in ROWS]
    table = pa.table({"x": ROWS, **columns, "y": y})
    if form == "csv":
        pd.DataFrame(table.to_pydict(), dtype=object).to_csv(folder / "t", index=False)
    else:
        parquet.write_table(table, folder / "t")
    return folder / "t"


@forms
@pytest.mark.parametrize(
    "labels", [(3, 7), (False, True), ("no", "yes"), ("+", "-"), (2**53, 2**53 + 1)]
)
@pytest.mark.parametrize("categorical", [[], ["x"]])
def test_the_other_rows_keep_their_labels(tmp_path, form, labels, categorical):
    given = parsgd.load(saved(tmp_path, form, labels), categorical=categorical)
    assert repr(given.classes.tolist()) == repr(list(labels))
    assert_array_equal(given.arrays()[1], 2 * (ROWS[HAS_TARGET] % 2) - 1)
    assert given.features == (9 if categorical else 1)
    first = "line 2" if form == "csv" else "row 1"
    assert f"in t, 3 of 12 rows have no target 'y' and are skipped, from {first} on" in given.notes


@pytest.mark.parametrize("row", ["NA,NA", "?,?", "3,-", "3,"])
@pytest.mark.parametrize("labels", ["ab", "12"])
def test_every_mark_of_a_gap(tmp_path, row, labels):
    (tmp_path / "t").write_text(f"x,y\n1,{labels[0]}\n{row}\n2,{labels[1]}\n")
    given = parsgd.load(tmp_path / "t")
    assert given.arrays()[0].tolist() == [[1], [2]]
    assert any("no target" in note and "line 3" in note for note in given.notes)


@forms
@pytest.mark.parametrize("weighed", [ROWS, ROWS[HAS_TARGET]], ids=["all rows", "those left"])
def test_sample_weights_stay_with_their_rows(tmp_path, form, weighed):
    given = parsgd.load(saved(tmp_path, form), sample_weight=list(weighed + 1), dtype="float64")
    X, y = given.arrays()
    assert given.objective() == pytest.approx(np.average(y**2 / 2, weights=X[:, 0] + 1))


@forms
@pytest.mark.parametrize("holdout", [None, 0.25])
def test_shards_stay_with_their_rows(tmp_path, form, holdout):
    who = [str(k % 2) if k else None for k in ROWS]  # a row that is skipped needs no worker
    given = parsgd.load(saved(tmp_path, form, who=who), ignore="who", holdout=holdout)
    for shards in ("who", ROWS % 2):
        assert_array_equal(as_shards(shards, given).owner, given.arrays()[0][:, 0] % 2)


@forms
def test_such_rows_are_not_scored_but_they_are_predicted(tmp_path, form):
    path = saved(tmp_path, form)
    given = parsgd.load(path, test=path, dtype="float64")
    result = parsgd.run(given, epochs=3)
    answers = result.predict(path)
    assert_allclose(answers, ROWS * result.weights + result.intercept)
    errors = answers[HAS_TARGET] - given.arrays()[1]
    assert result.test_rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_a_rating_may_be_missing_but_not_its_user(tmp_path):
    (path := tmp_path / "t").write_text("user,item,rating\na,p,4\nb,q,\nc,p,2.5\n")
    assert parsgd.load(path, model="factorization").arrays()[1].tolist() == [4, 2.5]
    path.write_text("user,item,rating\na,p,4\n,q,1\nc,p,2.5\n")
    with pytest.raises(parsgd.DataError, match="line 3: column 'user' is empty"):
        parsgd.load(path, model="factorization")


def test_a_file_without_any_target_is_refused(tmp_path):
    (tmp_path / "t").write_text("x,y\n1,NA\n2,\n")
    with pytest.raises(parsgd.DataError, match="'y' has no value in any row"):
        parsgd.load(tmp_path / "t")
