import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from embeddings import Visit, pairs
from helpers import order
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import roc_auc_score

import parsgd

# Short runs on a few pairs have not left their random start.
pytestmark = pytest.mark.filterwarnings("ignore:the model fits worse")


def problem(given=None, negatives="uniform", **options):
    given = pairs() if given is None else given
    return parsgd.Problem(given, model=parsgd.BPR(12, negatives), dtype="float64", **options)


@pytest.fixture(scope="module")
def trained():
    return parsgd.run(problem())


@pytest.mark.parametrize(("negatives", "l2"), [("uniform", 0), ("popular", 0.01)])
def test_weights_are_those_of_a_numpy_loop(negatives, l2):
    table = pairs(30)
    given = problem(table, negatives, l2=l2)
    start = parsgd.run(given, epochs=1)
    options = {"sampling": "reshuffle", "seed": 3, "initial": start}
    result = parsgd.run(given, parsgd.Sequential(), 1, 2, 0.1, **options)

    names = given.feature_names
    rows = [(names.index(f"user={u}"), names.index(f"item={i}")) for u, i in table.values]
    as_user, as_item = (np.bincount(side, minlength=len(names)) for side in np.transpose(rows))
    chances = as_item if negatives == "popular" else as_item > 0
    chances = chances / chances.sum()
    feature_at = np.argsort(given.risk.rows.renumbering)
    others = parsgd.Distribution.of(chances[feature_at])
    visits = np.maximum(1, np.rint(as_user + as_item + len(rows) * chances))
    shrink = 1 + 0.1 * l2 * len(rows) / visits
    w, skipped = np.column_stack([start.weights, start.parameters["biases"]]), 0
    for position, row in enumerate(order(len(rows), 2, seed=3).flat):
        (user, item), other = rows[row], feature_at[Visit(position, 3).choice(0, others)]
        taste, lead = np.append(w[user, :-1], 1), w[item] - w[other]
        is_known = (user, other) in rows
        pull = 0 if is_known else 0.1 * special.expit(-taste @ lead)
        w[user, :-1] = (w[user, :-1] + pull * lead[:-1]) / shrink[user]
        w[item] = (w[item] + pull * taste) / shrink[item]
        w[other] = (w[other] - pull * taste) / shrink[other]
        skipped += is_known
    assert 10 < skipped < 100
    assert_allclose(result.weights, w[:, :-1], atol=1e-8)
    assert_allclose(result.parameters["biases"], w[:, -1], atol=1e-8)


def test_the_gradient_is_that_of_the_objective():
    assert parsgd.check_gradient(problem(pairs(30))) < 1e-5


def test_a_default_run_recommends_what_a_user_lacks_of_their_kind(trained, tmp_path):
    trained.save(tmp_path)
    loaded, table = parsgd.Result.load(tmp_path), pairs()
    for user in range(16):
        lacking = set(range(10 * (user % 8), 10 * (user % 8) + 10))
        lacking -= set(table.item[table.user == f"u{user}"])
        assert set(trained.recommend(f"u{user}", 4)) == lacking
        assert loaded.recommend(f"u{user}") == trained.recommend(f"u{user}")
    assert len(trained.recommend("u0", 1000)) == 80 - 6


def test_held_out_figures_are_those_of_brute_force():
    table = pairs().sample(frac=1, random_state=0)
    train, test = table[200:], table[:200]
    result = parsgd.run(problem(train, test=test), epochs=6)
    aucs, recalls = [], []
    for user, held in test.groupby("user").item:
        items = np.setdiff1d(np.arange(80), train.item[train.user == user])
        scores = result.predict(pd.DataFrame({"user": user, "item": items}))
        aucs.append(roc_auc_score(np.isin(items, held), scores))
        recalls.append(np.isin(held, items[np.argsort(-scores)[:10]]).mean())
    assert result.test_auc == pytest.approx(np.mean(aucs))
    assert result.test_recall == pytest.approx(np.mean(recalls)) and 0 < np.mean(recalls) < 1
    assert result.metrics["baseline_auc"] < 0.55


def test_every_form_of_the_pairs_gives_one_model(tmp_path):
    table = pairs(40).assign(user=lambda t: t.user.str[1:].astype(int))
    table = table.sort_values(["user", "item"])
    table.to_csv(tmp_path / "plain.csv", index=False)
    messy = table.assign(when="2020-01-01")[["when", "item", "user"]].rename(columns=str.title)
    (tmp_path / "messy.csv").write_text("Clicks\n\n" + messy.to_csv(index=False, sep=";"))
    matrix = sp.coo_array((np.ones(len(table)), (table.user, table.item)))
    options = {"model": parsgd.BPR(12), "dtype": "float64"}
    forms = [problem(form) for form in (table, table.values, table.values.tolist(), matrix)]
    forms += [parsgd.load(tmp_path / name, **options) for name in ("plain.csv", "messy.csv")]
    first, *rest = (parsgd.run(form, epochs=3).recommend(7, 80) for form in forms)
    assert all(found == first for found in rest) and isinstance(first[0], int)


def test_ids_that_are_text_stay_text():
    result = parsgd.run(problem([("a", "007"), ("b", "7"), ("b", "8")]), epochs=1)
    assert sorted(result.recommend("a")) == ["7", "8"] and result.recommend("b") == ["007"]


def test_a_user_who_has_every_item_does_no_harm():
    everything = pd.DataFrame({"user": "all", "item": range(80)})
    result = parsgd.run(problem(pd.concat([pairs(), everything])))
    assert result.recommend("all") == []
    assert {item // 10 for item in result.recommend("u3", 4)} == {3}


def test_a_new_user_gets_the_most_popular_items(trained):
    with pytest.warns(parsgd.ParsgdWarning, match="no user 'new'"):
        found = trained.recommend("new", 5)
    counts = pairs().item.value_counts()
    assert counts[found].tolist() == counts.iloc[:5].tolist()


def test_a_warm_start_remembers_the_earlier_pairs(trained):
    later = pd.DataFrame({"user": ["u0", "new"], "item": [75, 99]})
    result = parsgd.run(problem(later), epochs=1, step=1e-9, initial=trained)
    wanted = [item for item in trained.recommend("u0", 80) if item != 75]
    assert [item for item in result.recommend("u0", 81) if item != 99] == wanted


def test_mistakes_are_named(trained):
    table = pairs(9)
    with pytest.raises(parsgd.DataError, match=r'every rating is 1.*model="bpr"'):
        parsgd.Problem(table, np.ones(len(table)), model="factorization")
    with pytest.raises(parsgd.OptionError, match="takes no y"):
        parsgd.Problem(table, np.ones(len(table)), model="bpr")
    with pytest.raises(parsgd.OptionError, match="y is missing"):
        parsgd.Problem(np.ones((4, 2)))
    with pytest.raises(parsgd.DataError, match="same item"):
        problem(table.assign(item=1))
    with pytest.raises(parsgd.DataError, match="no new pair"):
        problem(table, test=table)
    with pytest.raises(parsgd.OptionError, match="one user at a time"):
        trained.recommend(["u0", "u1"])
    with pytest.raises(parsgd.OptionError, match="uniform"):
        parsgd.BPR(negatives="hard")


def test_headings_say_which_column_is_the_user():
    table = pd.DataFrame({"Item_ID": list("xyzx"), "user_id": list("aabb")})
    assert parsgd.run(problem(table), epochs=1).recommend("a") == ["z"]
    with pytest.raises(parsgd.DataError, match=r"X\[\['user_id', 'Item_ID'\]\]"):
        problem(table.assign(rating=1))


def test_a_dislike_in_a_matrix_is_no_pair():
    given = problem(sp.csr_matrix([[1, -1, 0], [0, 5, 1]]))
    assert given.rows == 3 and sorted(parsgd.run(given, epochs=1).recommend(0)) == [1, 2]


def test_the_copies_of_a_pair_are_held_out_together():
    once, thrice = (problem(pd.concat([pairs()] * copies), holdout=0.2) for copies in (1, 3))
    assert thrice.rows == 3 * once.rows and not thrice.notes
    assert thrice.risk.test.held.nnz == once.risk.test.held.nnz == 0.2 * len(pairs())


@pytest.mark.parametrize("model", ["bpr", "factorization"])
def test_what_cannot_be_an_id_in_a_file_is_named(tmp_path, model):
    def load(text):
        (tmp_path / "data").write_text(text)
        return parsgd.load(tmp_path / "data", model=model)

    with pytest.raises(parsgd.DataError, match=r"line 3: column 'user' has 'NA' among numbers"):
        load("user,item,rating\n1,10,1\nNA,11,2\n2,11,3\n")
    assert "user=NA" in load("user,item,rating\nZA,10,1\nNA,11,2\nZM,11,3\n").feature_names
    with pytest.raises(parsgd.DataError, match="line 2"):
        load("Details,Values,\nuser,item,when\n" + "Ann,10,2020-01-02\nBo,11,2020-01-03\n" * 4)


def test_a_prediction_is_the_product_of_the_factors_and_the_items_bias(trained):
    table, names = pairs(30), trained.feature_names
    users, items = ([names.index(f"{side}={x}") for x in table[side]] for side in table)
    wanted = (trained.weights[users] * trained.weights[items]).sum(1)
    assert_allclose(trained.predict(table), wanted + trained.parameters["biases"][items])
