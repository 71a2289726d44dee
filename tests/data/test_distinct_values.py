"""Values that differ in the user's data still differ as ids, categories, labels and clients."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

import parsgd
from parsgd.data.names import ColumnTypes
from parsgd.data.reading import read_files
from parsgd.problem.shards import as_shards

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
WHO = np.arange(12) % 3
X = np.arange(12.0)
NAMES = {
    "2**24": [2**24, 2**24 + 1, 2**24 + 2],
    "2**53": [-5, 2**53, 2**53 + 1],
    "2**63": [2**63, 2**63 + 1, 2**63 + 2],
    "floats": [0.1, 0.1 + 1e-12, 0.3],
}
names = pytest.mark.parametrize("values", NAMES.values(), ids=NAMES)


def column(values):
    return [values[k] for k in WHO]


def problem_of(form, table, folder, **options):
    """The target is the last column."""
    frame = pd.DataFrame(table)
    if form == "memory":
        return parsgd.Problem(frame.iloc[:, :-1], table[frame.columns[-1]], **options)
    getattr(frame, f"to_{form}")(folder / f"t.{form}", index=False)
    return parsgd.load(folder / f"t.{form}", **options)


@names
@pytest.mark.parametrize("form", ["memory", "csv", "parquet"])
def test_categories_and_ids(tmp_path, form, values):
    table = {"user": column(values), "item": WHO, "rating": X}
    wanted = {f"user={value}" for value in values}
    assert wanted < set(problem_of(form, table, tmp_path, categorical="user").feature_names)
    assert wanted < set(problem_of(form, table, tmp_path, model="factorization").feature_names)


@pytest.mark.parametrize("form", ["arrow", "polars", "parquet"])
def test_long_categories_beside_a_gap(tmp_path, form):
    table = pa.table({"id": [2**53, 2**53 + 1, None], "y": [1.0, 2.5, 3.0]})
    parquet.write_table(table, tmp_path / "t")
    if form == "parquet":
        given = parsgd.load(tmp_path / "t", categorical="id")
    else:
        ids = table.select(["id"]) if form == "arrow" else pl.DataFrame(table).select("id")
        given = parsgd.Problem(ids, [1.0, 2.5, 3.0], categorical="id")
    assert given.feature_names == [f"id={2**53}", f"id={2**53 + 1}"]


@pytest.mark.parametrize("values", list(NAMES.values())[:3], ids=list(NAMES)[:3])
@pytest.mark.parametrize("form", ["memory", "decimals", "csv", "joined", "parquet", "npz", "svm"])
def test_class_labels(tmp_path, form, values):
    y, path = column(values), tmp_path / f"t.{form}"
    if form == "npz":
        np.savez(path, X=X[:, None], y=y)
    elif form == "svm":
        path.write_text("".join(f"{label} 1:1\n" for label in y))
    elif form == "joined":  # the second header makes pandas read the column as text
        path.write_text(2 * pd.DataFrame({"x": X, "y": y}).to_csv(index=False))
    if path.exists():
        given = parsgd.load(path, "softmax")
    elif form == "decimals":
        given = parsgd.Problem(X[:, None], list(map(Decimal, y)), "softmax")
    else:
        given = problem_of(form, {"x": X, "y": y}, tmp_path, loss="softmax")
    assert given.classes.tolist() == values
    assert_array_equal(given.arrays()[1][:12], WHO)


def test_labels_that_fit_no_integer_become_text_sooner_than_merge(tmp_path):
    values = [10**25, 10**25 + 1, 10**25 + 2]
    for form in ("memory", "csv"):
        given = problem_of(form, {"x": X, "y": column(values)}, tmp_path, loss="softmax")
        assert given.classes.tolist() == list(map(str, values))


@names
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_clients_in_a_file_or_an_array(tmp_path, form, values):
    given = problem_of(form, {"who": column(values), "x": X, "y": X / 7}, tmp_path)
    assert_array_equal(as_shards("who", given).owner, WHO)
    assert_array_equal(as_shards(column(values), given).owner, WHO)


def test_clients_in_a_table_in_memory():
    for values in NAMES.values():
        given = problem_of("memory", {"who": column(values), "y": X / 7}, None, holdout=0.25)
        assert_array_equal(as_shards("who", given).owner, WHO[given._kept])
    with pytest.raises(parsgd.DataError, match="empty in 4 rows"):
        as_shards("who", problem_of("memory", {"who": column([1, 2, None]), "y": X / 7}, None))


@pytest.mark.parametrize(
    "values", [["007", "07", "7"], ["1.1", "1.10", "10.5"], ["ABC", "NA", "aBc"], ["1", "2", "x"]]
)
def test_a_client_is_named_as_it_is_typed(tmp_path, values):
    rows = "".join(f"{who},${k},{k / 8}\n" for k, who in enumerate(column(values)))
    (tmp_path / "t.csv").write_text(f"who,price,y\n{rows}Total,$66,8.25\n")
    given = parsgd.load(tmp_path / "t.csv", ignore="who", numeric="price")
    assert_array_equal(as_shards("who", given).owner, WHO)


def test_stated_categories_keep_their_spelling_in_every_file(tmp_path):
    spellings = ["St Ives", "St Ives.", "st ives"]
    table = {"town": column(spellings), "y": column(["YES", "Yes", "yes"])}
    given = problem_of("csv", table, tmp_path, categorical=["town", "y"], dtype="float64")
    assert given.feature_names == [f"town={word}" for word in spellings]
    parsgd.run(given, epochs=50).save(tmp_path)
    result = parsgd.Result.load(tmp_path)
    assert result.predict(tmp_path / "t.csv").tolist() == table["y"]
    (tmp_path / "new.csv").write_text("town\nST IVES\nAyr\n")
    assert_array_equal(*result.decision_function(tmp_path / "new.csv"))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_numbers_are_read_to_the_last_bit(tmp_path, form):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal([1.7e9, 0, 1e12], [100, 1e-5, 1], (200, 3)), columns=[*"aby"])
    getattr(frame, f"to_{form}")(path := tmp_path / f"t.{form}", index=False)
    source = dict.fromkeys(("forced_format", "target", "header", "decimal"))
    source |= {"ratings": False, "ignore": []}
    [(features, y)] = read_files([path], source, "float32", [], ColumnTypes()).pairs
    assert_array_equal(np.column_stack([features, y]), frame)
    given = parsgd.Problem(frame[["a", "b"]].map(repr), y, dtype="float64", standardize=True)
    assert given.arrays()[0].std(0) == pytest.approx(1)


@pytest.mark.parametrize(("name", "start"), [("t", "% by me\n\n@RELATION t\n"), ("t.arff", "")])
def test_arff_is_refused_by_name(tmp_path, name, start):
    (tmp_path / name).write_text(start + "@attribute a real\n@data\n" + "1,2\n3,4\n" * 9)
    with pytest.raises(parsgd.DataError, match="in ARFF format"):
        parsgd.load(tmp_path / name)
