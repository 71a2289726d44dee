"""Whatever Python's csv module writes is read back, cell for cell."""

import csv

import pytest

import parsgd

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
TEXTS = {
    "lines like rows": "1,2,3\n4,5,6\n7,8,9",
    "one break": "Dear Ann\nthanks",
    "blank and bare lines": 'a\n\n,,\n"\nb',
    "break first": "\nb",
    "Windows breaks": "a\r\nb",
    "odd quote": 'a 12" pipe',
    "separator last": "Dear Ann,;",
    "tab": 'a\t"b"',
    "LIBSVM": "x\n" + "1 2:3 4:5\n" * 9 + "y",
    "ARFF": "x\n@data\n{1 2}",
    "many lines": "so, it goes\n" * 400 + "on",
}


def written(path, rows, separator=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("header", [True, False])
def test_any_text_in_any_column(tmp_path, text, separator, place, header):
    rows = [["x", "y"]] * header + [[k, k + 0.5] for k in range(1, 6)]
    for row in rows:
        row.insert(place, "text" if row[0] == "x" else text)
    path = written(tmp_path / "t.csv", rows, separator)
    given = parsgd.load(path, target=2 if place == 2 else 3)
    assert given.arrays()[1].tolist() == [1.5, 2.5, 3.5, 4.5, 5.5]
    levels = [name.partition("=")[2] for name in given.feature_names if "=" in name]
    assert levels == [text.replace("\r", "").strip()]
    assert not any("skipped" in note for note in given.notes)


@pytest.mark.parametrize("text", ["a\tb", "won 2:1 3:0 1:1 today"])
def test_text_that_needs_no_quotes(tmp_path, text):
    rows = [["x", "text", "y"]] + [[k, text, k + 0.5] for k in range(5)]
    assert parsgd.load(written(tmp_path / "t", rows)).feature_names == ["x", f"text={text}"]


def test_a_cell_of_several_lines_is_one_row_to_predict_and_gets_a_note(tmp_path):
    rows = [["x", "text", "y"], [1, "a", 1], [2, "b,2\n3,c,3\n4,d", 2.5], [5, "a", 7]]
    given = parsgd.load(path := written(tmp_path / "t.csv", rows))
    assert any("several lines, from line 3" in note for note in given.notes)
    assert parsgd.run(given, epochs=3).predict(path).shape == (3,)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("line", [2, 4, 6])
def test_a_row_of_bare_separators_gets_a_note_wherever_it_is(tmp_path, separator, line):
    rows = [["a", "b", "y"]] + [[k, 1, k + 0.5] for k in range(4)]
    rows.insert(line - 1, [""] * 3)
    given = parsgd.load(written(tmp_path / "t.csv", rows, separator))
    assert given.rows == 4 and f"in t.csv, line {line} has no values and is skipped" in given.notes


def test_columns_that_are_lined_up_with_tabs_load_as_the_error_says(tmp_path):
    (path := tmp_path / "t").write_text("1000.5\t1\t1.5\n2\t\t2\t2.5\n3000.5\t3\t4\n4000.5\t4\t6\n")
    with pytest.raises(parsgd.DataError, match=r"line 2 has 4 cells.*--separator space"):
        parsgd.load(path)
    assert parsgd.load(path, separator="space").arrays()[0][1].tolist() == [2, 2]
