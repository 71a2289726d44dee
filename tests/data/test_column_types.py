"""`categorical=` and `numeric=`, columns that are left out, and tables in memory."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import parsgd

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")

KIDS = "kids,zip,y\n0,01234,1.5\n1,99000,2\n3+,01234,3\n1,1234,4\n2,99000,5\n"


def loaded(tmp_path, text, **options):
    (tmp_path / "data.csv").write_text(text)
    return parsgd.load(tmp_path / "data.csv", dtype="float64", **options)


def reopened(problem, tmp_path):
    parsgd.run(problem, epochs=3).save(tmp_path / "model")
    return parsgd.Result.load(tmp_path / "model")


def scores_of(result, rows):
    return np.array(rows, float) @ result.weights + result.intercept


@pytest.mark.parametrize("columns", [["kids", "zip"], ["KIDS", 2], (-3, "2"), np.array([1, 2])])
def test_categorical_columns_keep_their_spelling(tmp_path, columns):
    problem = loaded(tmp_path, KIDS, categorical=columns)
    kids = ["kids=0", "kids=1", "kids=2", "kids=3+"]
    assert problem.feature_names == [*kids, "zip=01234", "zip=1234", "zip=99000"]
    result = reopened(problem, tmp_path)
    (tmp_path / "new.csv").write_text("zip,kids\n01234,1.0\n1234,2\n")
    wanted = scores_of(result, [[0, 1, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 1, 0]])
    assert_allclose(result.predict(tmp_path / "new.csv"), wanted)


def test_words_in_a_numeric_column_count_as_empty(tmp_path):
    problem = loaded(tmp_path, KIDS, numeric="kids", ignore="zip")
    assert problem.arrays()[0].ravel().tolist() == [0, 1, 1, 1, 2]
    assert any("1 cells in 'kids' are not numbers, such as '3+'" in n for n in problem.notes)
    result = reopened(problem, tmp_path)
    (tmp_path / "new.csv").write_text("kids\nmany\n4\n")
    for later in (tmp_path / "new.csv", pd.DataFrame({"kids": ["many", "4"]})):
        assert_allclose(result.predict(later), scores_of(result, [[1], [4]]))


def test_a_numeric_column_loses_its_unit_sign(tmp_path):
    text = 'cost,rate,y\n"$1,200.50",5%,1.5\n($3),7.5 %,2\n'
    wanted = [[1200.5, 5], [-3, 7.5]]
    assert loaded(tmp_path, text, numeric=[1, 2]).arrays()[0].tolist() == wanted
    frame = pd.read_csv(tmp_path / "data.csv")
    assert parsgd.Problem(frame.iloc[:, :2], frame.y, numeric=[1, 2]).arrays()[0].tolist() == wanted


def test_the_type_of_the_target_chooses_the_loss(tmp_path):
    def text(*labels):
        return "x,y\n" + "".join(f"{k},{label}\n" for k, label in enumerate(labels))

    assert loaded(tmp_path, text(10, 2, 30), categorical="y").classes.tolist() == [2, 10, 30]
    assert loaded(tmp_path, text("07", 7, 8), categorical="y").classes.tolist() == ["07", "7", "8"]
    assert loaded(tmp_path, text(0, 1, 2), numeric="y").loss == "squared"
    assert parsgd.Problem(np.eye(3), pd.Series([10, 2, 30], dtype="category")).loss == "softmax"


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (KIDS, {}, "line 4: column 'kids'.*--categorical.*--ignore.*--numeric"),
        (KIDS, {"categorical": ["kid"]}, "did you mean 'kids'"),
        (KIDS, {"categorical": ["kids"], "numeric": [1]}, "both categorical and numeric"),
        (KIDS, {"numeric": [1.5]}, "names or positions"),
        (KIDS, {"numeric": True}, "names or positions"),
        (KIDS, {"ignore": [1, 2]}, "no features"),
        (KIDS, {"numeric": "kids", "model": "factorization"}, "not to ratings"),
        ("a,y\nx,1\nz,2\n", {"numeric": "a"}, "holds no numbers"),
        ("a,y\n$1,1\n€2,2\n", {"numeric": "a"}, "mixes the units"),
        ("1 1:1\n-1 2:1\n", {"categorical": [1]}, "do not apply"),
        ("\x1b[2Ja,y\n1,1\n2,2\n", {"target": "b"}, "^[^\x1b]*$"),
        ("x,y\n" + "".join(f"{k},{k} kg\n" for k in range(30)), {}, "target 'y' is text"),
        ("a,y\n" + "".join(f"P{k},{k}\n" for k in range(30)), {}, "no features.*--categorical"),
    ],
)
def test_a_bad_choice_of_columns_names_the_cause(tmp_path, text, options, cause):
    with pytest.raises((parsgd.DataError, parsgd.OptionError), match=cause):
        loaded(tmp_path, text, **options)


@pytest.mark.parametrize("cells", ["1 pending 3", "$1 $2 $3", "1 inf 3", '"1,200" "3,400" 5'])
def test_nothing_in_an_unused_column_is_an_error(tmp_path, cells):
    text = "note,x,y\n" + "".join(f"{cell},{k},{k}.5\n" for k, cell in enumerate(cells.split()))
    assert loaded(tmp_path, text, ignore="note").arrays()[0].tolist() == [[0], [1], [2]]
    (tmp_path / "new.csv").write_text(text)
    for trained in ("x,y\n1,1\n2,3\n3,4\n", "x,note\n1,1\n2,3\n3,4\n"):
        result = parsgd.run(loaded(tmp_path, trained), epochs=3)
        assert_allclose(result.predict(tmp_path / "new.csv"), scores_of(result, [[0], [1], [2]]))


def test_a_column_of_names_is_left_out_and_not_needed_later(tmp_path):
    table = pd.DataFrame({"name": [f"P{k % 38}" for k in range(40)], "x": np.arange(40) / 40})
    text = table.assign(y=table.x * 2).to_csv(index=False)
    (later := tmp_path / "new.csv").write_text("x,y\n0.5,1\n")
    for problem in (
        loaded(tmp_path, text, test=later),
        parsgd.Problem(table, table.x * 2, dtype="float64"),
    ):
        assert problem.feature_names == ["x"]
        assert any("'name' is left out" in note for note in problem.notes)
        result = reopened(problem, tmp_path)
        for rows in (later, table[["x"]][20:21], [["P1", 0.5]], np.array([[0.5]])):
            assert_allclose(result.predict(rows), scores_of(result, [[0.5]]))
    assert loaded(tmp_path, text, categorical="name").features == 39
    assert parsgd.Problem(table, table.x, categorical="name").features == 39


GAPS = {
    "float": [1.5, np.nan, 3, 8],
    "Int64": pd.array([1, None, 3, 8], "Int64"),
    "boolean": pd.array([True, None, False, True], "boolean"),
    "objects": [True, None, False, True],
    "Decimal": [Decimal("1.5"), None, Decimal(3), Decimal(8)],
    "marks": ["1.5", "?", "3", ""],
    "words": ["a", None, "", "b"],
    "nothing": [None] * 4,
}


@pytest.mark.parametrize(
    ("kind", "categorical"),
    [(kind, []) for kind in GAPS] + [(kind, ["a"]) for kind in GAPS if kind != "marks"],
)
def test_a_frame_with_gaps_equals_its_files(tmp_path, kind, categorical):
    table, y = pd.DataFrame({"a": GAPS[kind], "b": [1, 2, 3, 5]}), [1, 2.5, 3, 4]
    from_csv = loaded(tmp_path, table.assign(y=y).to_csv(index=False), categorical=categorical)
    table.assign(y=y).to_parquet(tmp_path / "t.parquet")
    for problem in (
        parsgd.Problem(table, y, categorical=categorical),
        parsgd.load(tmp_path / "t.parquet", categorical=categorical),
    ):
        assert problem.feature_names == from_csv.feature_names
        assert_array_equal(problem.arrays()[0], from_csv.arrays()[0])


def structured(columns):
    return pd.DataFrame(columns).to_records(index=False)


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, pa.record_batch, structured])
def test_other_libraries_tables_keep_their_names(table):
    columns = {"size": [1.0, None, 4.0], "town": ["Ely", "Rye", None], "floor": [1, 2, 1]}
    backwards, y = dict(reversed(columns.items())), [1, 2.5, 3]
    problem = parsgd.Problem(table(columns), y, categorical="floor", test=(table(backwards), y))
    assert problem.feature_names == ["size", "town=Ely", "town=Rye", "floor=1", "floor=2"]
    rows = [[1, 1, 0, 1, 0], [2.5, 0, 1, 0, 1], [4, 0, 0, 1, 0]]
    assert problem.arrays()[0].tolist() == rows
    result = parsgd.run(problem, epochs=3)
    assert_allclose(result.predict(table(backwards)), scores_of(result, rows), rtol=1e-5)
    assert parsgd.Problem(table(columns), y, "squared", holdout=0.34).rows == 2


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, structured, "parquet"])
@pytest.mark.parametrize("other", ["90210", "SW1"])
def test_text_with_leading_zeros_is_a_code_and_other_digits_are_a_quantity(tmp_path, table, other):
    columns = {"zip": ["1234", "01234", other, "1234"], "size": ["0", "0.5", "10", "0"]}
    y = [1, 2.5, 3, 4]

    def problem(**options):
        if table != "parquet":
            return parsgd.Problem(table(columns), y, **options)
        pd.DataFrame(columns | {"y": y}).to_parquet(tmp_path / "t")
        return parsgd.load(tmp_path / "t", **options)

    assert problem().feature_names == ["zip=01234", "zip=1234", f"zip={other}", "size"]
    assert problem(numeric="zip").arrays()[0][:2].tolist() == [[1234, 0], [1234, 0.5]]
    result = reopened(problem(dtype="float64"), tmp_path)
    (tmp_path / "new.csv").write_text("zip,size\n01234,2\n")
    assert_allclose(result.predict(tmp_path / "new.csv"), scores_of(result, [[1, 0, 0, 2]]))


def test_an_array_has_the_column_names_that_pandas_gives_it():
    problem = parsgd.Problem(np.array([[0.5, 7], [1.5, 9]]), [1, 2], categorical=[1])
    assert problem.feature_names == ["0", "1=7", "1=9"]
    result = parsgd.run(problem, epochs=3)
    assert_allclose(result.decision_function([[2, 9]]), scores_of(result, [[2, 0, 1]]), rtol=1e-5)


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (pl.DataFrame({"a": [1, 2]}).lazy(), {}, "collect"),
        (pl.DataFrame({"a": [[1], [2, 3]]}), {}, "'a' holds lists"),
        (pd.DataFrame({"a": [{"b": 1}, {"b": 2}]}), {}, "'a' holds lists"),
        (pd.DataFrame({"a": ["1,5", "2"]}), {"numeric": "a"}, "decimal points"),
        (sp.eye_array(2), {"categorical": [0]}, "not to a sparse matrix"),
    ],
)
def test_a_bad_table_in_memory_names_the_cause(X, options, cause):
    with pytest.raises((parsgd.DataError, parsgd.OptionError), match=cause):
        parsgd.Problem(X, [0, 1], **options)


@pytest.mark.parametrize(
    "y",
    [
        np.array(["né", "b", "né"], np.dtypes.StringDType()),
        np.array(["né".encode(), b"b", "né".encode()]),
        pl.Series(["né", "b", "né"], dtype=pl.Categorical),
        pa.chunked_array([["né"], ["b", "né"]]),
    ],
)
def test_every_type_of_text_is_a_label(y):
    problem = parsgd.Problem(np.eye(3), y)
    assert problem.classes.tolist() == ["b", "né"] and problem.arrays()[1].tolist() == [1, -1, 1]


@pytest.mark.parametrize("number", [Decimal, Fraction])
def test_every_type_of_number_is_a_quantity(number):
    problem = parsgd.Problem(np.eye(3), [number("0.25"), number(2), number(7)])
    assert problem.loss == "squared" and problem.arrays()[1].tolist() == [0.25, 2, 7]


def test_many_numbered_labels_on_sparse_rows_need_a_loss():
    y = np.delete(np.arange(60), 40).repeat(6)
    X = sp.eye_array(60, format="csr")[y]
    with pytest.raises(parsgd.OptionError, match=r"0 to 59, which may be classes.*loss"):
        parsgd.Problem(X, y)
    assert parsgd.Problem(X, y, "softmax").classes.size == 59
    assert parsgd.Problem(X, y * 3).loss == "squared"
    dense = parsgd.Problem(X.toarray(), y)
    assert dense.loss == "squared" and "if they are classes" in dense.notes[0]
