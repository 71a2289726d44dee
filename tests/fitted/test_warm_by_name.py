"""A warm start keeps a model's predictions, whatever the order and units of the new data."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import parsgd
from parsgd import Problem, run

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"a": RNG.normal(5, 2, 300), "b": RNG.normal(size=300), "c": RNG.choice(list("pqr"), 300)}
)
Y = TABLE.a + TABLE.b + (TABLE.c == "p")
KINDS = np.array(["x", "y", "z"])[np.digitize(Y, [4, 6])]


def barely(problem, first):
    return run(problem, initial=first, epochs=1, step=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("columns", ["cba", "ca", "b"])
@pytest.mark.parametrize("y", [Y, KINDS], ids=["numbers", "classes"])
def test_other_columns_levels_units_and_classes(model, columns, y, tmp_path):
    first = run(Problem(TABLE, y, model=model, standardize=True), epochs=2)
    rows = (TABLE.c != "p") & (KINDS != "x")
    part = TABLE[rows][list(columns)]
    barely(Problem(part, y[rows], model=model, standardize=True), first).save(tmp_path)
    again = parsgd.Result.load(tmp_path)
    assert_allclose(again.decision_function(TABLE), first.decision_function(TABLE), atol=1e-4)
    part.to_csv(tmp_path / "part.csv", index=False)
    for same in (part.to_numpy(), tmp_path / "part.csv"):
        assert_allclose(again.decision_function(same), again.decision_function(part), atol=1e-4)


def test_a_class_that_changes_sides():
    first = run(Problem(TABLE, np.where(Y > 5, "m", "a")), epochs=2)
    again = barely(Problem(TABLE, np.where(Y > 5, "m", "z")), first)
    assert_allclose(again.weights, -first.weights, atol=1e-6)
    with pytest.raises(ValueError, match="classes"):
        Problem(TABLE, Y > 5).objective(first)


def test_ids_with_swapped_sides_and_another_mean():
    pairs = pd.DataFrame({"user": RNG.integers(20, size=500), "item": RNG.integers(9, size=500)})
    stars, rows = 1 + pairs.user / 5, pairs.user > 9
    first = run(Problem(pairs, stars, model="factorization"), epochs=3)
    swapped = pairs[["item", "user"]]
    problem = Problem(swapped[rows], stars[rows], model="factorization", test=(swapped, stars))
    again = barely(problem, first)
    assert_allclose(again.predict(pairs), first.predict(pairs), atol=1e-5)
    assert again.test_rmse == pytest.approx(np.std(stars - first.predict(pairs)), rel=0.05)


@pytest.mark.parametrize("rows", ["1 1:2\n3 2:1\n", "1 1:2\n3 9:1\n"])
def test_libsvm_files_of_other_widths_and_bases(rows, tmp_path):
    old, new = tmp_path / "old.svm", tmp_path / "new.svm"
    old.write_text("1 0:1 1:1\n2 2:3\n5 4:1\n")
    new.write_text(rows)
    first = run(parsgd.load(old, loss="squared", standardize=True))
    again = barely(parsgd.load(new, loss="squared"), first)
    assert_allclose(again.predict(old), first.predict(old), atol=1e-5)


@pytest.mark.parametrize("names", [list("abc"), [0, 1, 2]])
def test_the_objective_is_matched_by_name(names):
    table = TABLE.set_axis(names, axis=1)
    first = run(Problem(table, Y), epochs=2)
    assert Problem(table[names[::-1]], Y).objective(first) == pytest.approx(first.objective)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("given", ["result", "pair"])
def test_weights_that_the_new_rows_do_not_touch_are_kept(given, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    first = parsgd.run(parsgd.Problem(form(X), X @ [1, 2, 3, 4]), epochs=5)
    X[:, 2] = 0
    initial = first if given == "result" else (first.weights, first.intercept)
    later = parsgd.run(parsgd.Problem(form(X), X @ [4, 3, 2, 1]), initial=initial)
    assert later.weights[2] == first.weights[2]
    assert later.weights[[0, 1, 3]] == pytest.approx([4, 3, 1], abs=0.01)


@pytest.mark.slow
def test_a_network_goes_on_where_the_new_rows_are_far_from_the_old():
    rng, model = np.random.default_rng(0), parsgd.MLP(6)
    X = rng.normal(size=(400, 3))
    first = parsgd.run(parsgd.Problem(X, X[:, 0], model=model), epochs=5)
    later = parsgd.run(parsgd.Problem(X + 40, X[:, 1], model=model), epochs=5, initial=first)
    assert later.objective < later.history["objective"][0] / 10
