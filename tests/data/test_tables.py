import gzip
import struct
import urllib.error
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import arrays
from numpy.testing import assert_allclose, assert_array_equal

import parsgd

CLEAN = "size,town,price\n1.5,Ely,10\n2.25,Rye,20\n,Ely,30\n4,Wem,45\n"
WANTED = [[1.5, 1, 0, 0], [2.25, 0, 1, 0], [2.25, 1, 0, 0], [4, 0, 0, 1]]
BODY = CLEAN.partition("\n")[2]


def loaded(tmp_path, text, **options):
    (tmp_path / "data.csv").write_text(text, newline="")
    return parsgd.load(tmp_path / "data.csv", **{"dtype": "float64", **options})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        BODY,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n,", "\nNA,").replace(",", "  "),
        '"size","town","price"\n' + BODY.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
        "House prices\nspring, all towns\n\n" + CLEAN,
        "House prices,,\n,,\n" + CLEAN.replace("20\n", "20\n\n,,\n"),
        CLEAN.replace(",Ely,30", ",ELY.,30"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("20\n", "20\nsize,town,price\n"),
        "".join(f"{k - 1 if k else ''},{line}\n" for k, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    X, y = loaded(tmp_path, text).arrays()
    assert X.tolist() == WANTED and y.tolist() == [10, 20, 30, 45]


def test_spellings_of_a_word_are_one_but_short_codes_are_not(tmp_path):
    text = "gene,town,sold\nAA,Köln,no\nAa,Köln,no\nAA,Ko\u0308ln,No\nAa,Ely,yes\n"
    (tmp_path / "test.csv").write_text("gene,town,sold\nAa,ELY,YES\n")
    given = loaded(tmp_path, text, test=tmp_path / "test.csv")
    assert given.arrays()[0].tolist() == [[1, 0, 0, 1], [0, 1, 0, 1], [1, 0, 0, 1], [0, 1, 1, 0]]
    assert given.classes.tolist() == ["no", "yes"]
    assert "in 'sold', 'No' is taken as 'no'" in given.notes
    result = parsgd.run(given, epochs=200)
    assert result.test_accuracy == 1
    scores = result.decision_function(tmp_path / "test.csv")
    assert scores == pytest.approx(result.decision_function(tmp_path / "data.csv")[3:])


def test_a_column_of_truths_with_a_gap_is_still_one_feature(tmp_path):
    X, _ = loaded(tmp_path, "new,price\ntrue,1\nFALSE,2\n,3\nTrue,5\n").arrays()
    assert X.tolist() == [[1], [0], [1], [1]]


def test_the_user_is_told_what_was_done(tmp_path, caplog):
    given = loaded(tmp_path, CLEAN)
    for told in ("target is column 'price'", "squared loss", "'town' is one-hot", "median, 2.25"):
        assert any(told in note for note in given.notes) and told in caplog.text
    assert given.feature_names == ["size", "town=Ely", "town=Rye", "town=Wem"]


@pytest.mark.parametrize("target", ["town", "TOWN", 2, "2", -2])
def test_the_target_by_name_or_position(tmp_path, target):
    given = loaded(tmp_path, CLEAN, target=target, ignore="price")
    assert given.loss == "softmax" and given.classes.tolist() == ["Ely", "Rye", "Wem"]
    assert given.feature_names == ["size"]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            CLEAN.replace("2.25", "big"),
            {},
            "line 3: column 'size' holds numbers, but this cell is 'big'",
        ),
        ("Title\n\n" + CLEAN.replace("4,", "\n4x,"), {}, "line 8: column 'size'"),
        (CLEAN.replace("2.25", "inf"), {}, "line 3: column 'size' is infinite"),
        (CLEAN[:-5], {}, "line 5 has 2 cells"),
        (CLEAN.replace("20", "20,7"), {}, "line 3 has 4 cells"),
        (CLEAN.replace("Rye", '"Rye'), {}, "line 3"),
        ('a,b\n"1,200",1\n"3,400",2\n', {}, "decimals or thousands"),
        ("a,b\n$1,1\n$2,2\n$3,5\n", {}, "plain numbers"),
        ("a,b\n", {}, "no rows"),
        (CLEAN, {"target": "prize"}, "did you mean 'price'"),
        (CLEAN, {"target": 0}, "count from 1"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        loaded(tmp_path, text, **options)


def test_marks_of_thousands(tmp_path):
    assert loaded(tmp_path, 'a,b\n"1,200.5",1\n"3,400",2\n').arrays()[0].ravel().tolist() == [
        1200.5,
        3400,
    ]
    assert loaded(tmp_path, "a;b\n1.200;1,5\n3.400;2\n", decimal=",").arrays()[
        0
    ].ravel().tolist() == [1200, 3400]


def test_a_saved_model_answers_as_before(tmp_path):
    text = "size;town;kind\n" + "".join(
        f"{k},5;{'Ely' if k % 3 else 'Rye'};{'big' if k > 9 else 'small'}\n" for k in range(20)
    )
    result = parsgd.run(loaded(tmp_path, text, standardize=True), epochs=100)
    result.save(tmp_path / "model")
    again = parsgd.Result.load(tmp_path / "model")
    (tmp_path / "new.csv").write_text("Town,Size\nEly,18\nunseen,1\nRye,\n")
    assert again.predict(tmp_path / "new.csv")[:2].tolist() == ["big", "small"]
    frame = pd.DataFrame({"size": [18, 1, 10], "town": ["Ely", "unseen", "Rye"]})
    assert_array_equal(
        again.decision_function(tmp_path / "new.csv"), result.decision_function(frame)
    )
    assert again.history.equals(result.history) and again.summary() == result.summary()
    with pytest.raises(ValueError, match="lacks the column 'town'"):
        again.predict(frame[["size"]])


def test_standardizing_is_fitted_on_the_training_rows_and_keeps_zeros():
    X, y = arrays(200)
    X = X * 1000
    with pytest.warns(parsgd.ParsgdWarning, match="standardize"):
        parsgd.run(parsgd.Problem(X, y, "logistic"), step=1e-7)
    scaled = parsgd.Problem(
        X, y, "logistic", standardize=True, holdout=0.25, dtype="float64"
    ).arrays()[0]
    assert scaled.shape[0] == 150 and scaled.nnz < X.nnz
    assert_allclose(scaled.toarray().std(0), 1)
    dense = parsgd.Problem(X.toarray() + 5, y, "logistic", standardize=True, dtype="float64")
    assert_allclose(dense.arrays()[0], (X.toarray() - X.toarray().mean(0)) / X.toarray().std(0))


def test_holdout_is_seeded():
    prints = [
        parsgd.Problem(*arrays(), "logistic", holdout=0.3, seed=s).fingerprint for s in (1, 1, 2)
    ]
    assert prints[0] == prints[1] != prints[2]


RATINGS = [("007", "a", "4"), ("7", "b", "2.5"), ("8", "a", "1"), ("8", "b", "5")]


@pytest.mark.parametrize("separator", [",", "\t", " ", "::"])
@pytest.mark.parametrize("header", [[], [("userId", "movieId", "rating")]])
@pytest.mark.parametrize("stamp", [(), ("978300760",)])
def test_rating_triples(tmp_path, separator, header, stamp):
    rows = [row + ("timestamp",) * len(stamp) for row in header] + [row + stamp for row in RATINGS]
    given = loaded(tmp_path, "\n".join(map(separator.join, rows)), model="factorization")
    assert given.arrays()[1].tolist() == [4, 2.5, 1, 5]
    assert given.feature_names[:3] == ["user=007", "user=7", "user=8"]


def test_binary_formats(tmp_path):
    X, y = arrays()
    np.savez(tmp_path / "dense.npz", X=X.toarray(), y=y)
    np.savez(
        tmp_path / "sparse.npz", data=X.data, indices=X.indices, indptr=X.indptr, shape=X.shape, y=y
    )
    pd.DataFrame(X.toarray(), columns=list("abcdefg")).assign(label=y).to_parquet(
        tmp_path / "t.parquet"
    )
    for name in ("dense.npz", "sparse.npz", "t.parquet"):
        found, labels = parsgd.load(tmp_path / name, dtype="float64").arrays()
        assert_array_equal(sp.csr_array(found).toarray(), X.toarray())
        assert_array_equal(labels, y)
    with zipfile.ZipFile(tmp_path / "damaged.npz", "w") as archive:
        archive.writestr("X.npy", b"\x93NUMPY\x01\x00\x04\x00{(1\n")
    with pytest.raises(parsgd.DataError, match="cannot read"):
        parsgd.load(tmp_path / "damaged.npz")
    np.savez(tmp_path / "pickled.npz", X=np.array([{}]), y=[1])
    with pytest.raises(parsgd.DataError, match="cannot read"):
        parsgd.load(tmp_path / "pickled.npz")


def test_idx_images(tmp_path):
    images = struct.pack(">4I", 0x803, 3, 2, 2) + bytes(range(0, 240, 20))
    (path := tmp_path / "a-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "a-labels-idx1-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">2I", 0x801, 3) + b"\2\0\1")
    )
    X, y = parsgd.load(path).arrays()
    assert_allclose(X.ravel() * 255, range(0, 240, 20), rtol=1e-6)
    assert y.tolist() == [2, 0, 1]
    path.write_bytes(gzip.compress(images[:-1]))
    with pytest.raises(parsgd.DataError, match="truncated"):
        parsgd.load(path)


def test_named_data_sets(monkeypatch):
    def offline(**_):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_covtype", lambda **_: arrays())
    monkeypatch.setattr("sklearn.datasets.fetch_rcv1", offline)
    assert parsgd.load("covtype").rows == 60
    with pytest.raises(parsgd.DataError, match=r"cannot download rcv1 \(no route\)"):
        parsgd.load("rcv1")
