"""The reader's guesses about a text file: its format, its separator, and which lines are rows."""

import re

import pytest

import parsgd

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")


@pytest.fixture
def load(tmp_path):
    def load(text, name="data.txt", **options):
        (tmp_path / name).write_text(text)
        return parsgd.load(tmp_path / name, dtype="float64", **options)

    return load


def lines(pattern, count=6):
    return "".join(pattern.format(k=k) + "\n" for k in range(1, count + 1))


def assert_numbers_are_read(problem):
    X, y = problem.arrays()
    assert X[:, 0].tolist() == [1, 2, 3, 4, 5, 6]
    assert y.tolist() == [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    ("separator", "cell"),
    [
        (",", '"Action|War"'),
        (",", "Action|War"),
        (",", "a;b;c"),
        (",", '"a\tb"'),
        (",", "std::vector::size"),
        (",", "12 Main St 4"),
        (",", "2024-01-01 08:30:00"),
        (",", '"12 Main St, Apt 4\nEly, UK"'),
        (",", "x" * 140_000),
        (";", "Smith, John"),
        ("\t", "a, b, c, d"),
        ("\t", "8:30"),
        ("\t", "16:9"),
        (" ", "08:30:00"),
        (" | ", "8:30"),
        ("|", "New York"),
        ("::", "a,b"),
    ],
    ids=lambda text: text[:20],
)
def test_text_in_a_cell_decides_neither_format_nor_separator(load, separator, cell, header):
    text = separator.join(["x", "text", "y\n"]) * header
    text += lines(separator.join(["{k}", cell, "{k}.5"]))
    assert_numbers_are_read(load(text, ignore=2))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (lines("{k},{k}.5,2024-01-01 08:30:00"), {"target": 2, "ignore": 3}),
        (lines("{k};Ely;a;{k},5"), {}),
        (lines("{k},0 {k},5"), {}),
        (lines("{k},\t{k}.5"), {}),
        ("Sales, net\nx;y\n" + lines("{k};{k},5"), {}),
        ('"x" "y"\n' + lines('"r{k}" {k} {k}.5'), {}),
        ("x,y\n" + lines("r{k},{k},{k}.5"), {}),
        (lines("{k}:{k}.5"), {"separator": ":"}),
        (lines("{k}||{k}.5"), {"separator": "||"}),
        (lines("{k}§{k}.5"), {"separator": "§"}),
        (lines("{k}\t{k}.5"), {"separator": "\\t"}),
        (lines("{k}\t{k}.5"), {"separator": "TAB"}),
    ],
)
def test_separators(load, text, options):
    assert_numbers_are_read(load(text, **options))


def test_times_alone_are_a_table_but_pairs_are_not(load):
    assert load(lines("{k}.5\t08:30"), target=1).feature_names == ["2=08:30"]
    assert load(lines("{k}.5 1:10 2:20")).arrays()[0].toarray()[0].tolist() == [10, 20]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (lines("1 |f 3:0.{k} 9:1"), {}, "Vowpal Wabbit"),
        (lines("{k} | price:.23 sqft:.25"), {}, "Vowpal Wabbit"),
        (lines("-1 2.0 'tag{k}|a x:1 |b y"), {}, "Vowpal Wabbit"),
        (lines("{k} |words the cat sat"), {}, "Vowpal Wabbit"),
        (lines("__label__{k} the cat sat"), {}, "fastText"),
        (lines('{{"x": {k}, "y": 1}}'), {}, "JSON"),
        ("<!DOCTYPE html>\n" + lines("<p>{k}, 2</p>"), {}, "HTML"),
        ("%%MatrixMarket matrix\n" + lines("{k} 1 2"), {}, "Matrix Market"),
        ("@relation r\n@data\n" + lines("{{0 {k}, 3 1}}"), {}, "sparse ARFF"),
        (lines("{k} 1:0,5 2:1,5"), {}, "line 1: the value in '1:0,5'"),
        (lines("cat 1:0.5 2:{k}"), {}, "line 1: the label 'cat'"),
        (lines("{k};1"), {"separator": ","}, "one column.*--separator"),
        (lines("{k};1"), {"separator": ""}, "separator must be"),
        (lines("{k},1", 40_000) + "1\0002,1\n", {}, "line 40001 has a NUL"),
        ('x,t,y\n1,"a,1\n2,b,2\n3,"c,3\n4,d,4\n', {}, "line 2: a quote opens here"),
        ('x,t,y\n1,"a,1\n2,b,2\n3,c,3\n', {}, "line 2: a quote is never closed"),
        ("a;b\n1.200;1,5\n3.400;2\n", {}, "line 2: the point in '1.200'.*--decimal"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_named(load, text, options, cause):
    with pytest.raises((parsgd.DataError, parsgd.OptionError), match=cause):
        load(text, **options)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a;b;y\n1.200;1.234,5;1\n3.400;2;2\n", [[1200, 1234.5], [3400, 2]]),
        ("a;b;y\n1.250;1,5;1\n3.25;2;2\n", [[1.25, 1.5], [3.25, 2]]),
        ("a;b;y\n1,200;1,5;1\n3,400;2;2\n", [[1.2, 1.5], [3.4, 2]]),
    ],
)
def test_other_cells_settle_an_ambiguous_mark(load, text, rows):
    assert load(text).arrays()[0].tolist() == rows


@pytest.mark.parametrize("opens", [1, 3])
@pytest.mark.parametrize("closes", ["", '"'])
def test_stray_quotes_between_tabs_are_text(load, opens, closes):
    text = "x\tt\ty\n" + lines("{k}\tok\t{k}.5")
    text = text.replace(f"{opens}\tok", f'{opens}\t"best').replace("5\tok", f"5\tsize 12{closes}")
    problem = load(text)
    assert_numbers_are_read(problem)
    assert 't="best' in problem.feature_names


BODY = lines("{k},Ely,{k}.5")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Homes\n2024\tspring\nx,t,y\n" + BODY, "lines 1 to 2 are above the table"),
        ("x,t,y\nm²,-,$\n" + BODY, "line 2 is skipped as a row of units"),
        ("x,t,y\n-,-,-\n" + BODY, "line 2 is skipped as a row of units"),
        ("House,,Sale\nx,t,y\n" + BODY, "line 1 is above the table"),
        ("Homes,,\n" + BODY, "line 1 is above the table"),
        ("x,t,y\n" + BODY.replace("3,", "x, t, y\n3,"), "line 4 repeats the header"),
        ("x,t,y\n" + BODY.replace("3,", ",,\n,,\n3,"), "line 4 has no values.*1 more"),
        ("x,t,y\n" + BODY + "21,Total,24\n", "line 8 holds the totals"),
        ("x,t,y\n" + BODY + "Total,,24\n", "line 8 holds the totals"),
    ],
)
def test_every_skipped_line_is_reported(load, text, note, caplog):
    assert_numbers_are_read(load(text))
    assert any(re.search(note, message) for message in caplog.messages)


def test_totals_need_no_label_if_every_column_adds_up(load):
    assert load(lines("{k},a,{k}", 12) + "78,Summe,78\n").rows == 12
    assert load(lines("{k},a,{k}", 12) + "78,Summe,77\n").rows == 13


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x,male,y\n" + lines("{k},male,{k}") + lines("{k},female,{k}"), 12),
        ("male,sold\n" + lines("male,yes") + lines("female,no"), 12),
        ("male,sold\n" + lines("male,sold") + lines("female,kept"), 13),  # it has no header
        ("x,t,y\n" + BODY + "7,Total,8\n", 7),
        (",,,,,1.5\n" + lines("{k},1,1,1,a,{k}"), 7),
        (",,,,a,yes\n" + lines("{k},1,1,1,a,yes") + lines("{k},1,1,1,b,no"), 13),
        ("x,y\n" + lines("{k},+") + lines("{k},-"), 12),
    ],
)
def test_a_row_that_can_be_data_is_kept(load, text, rows):
    assert load(text).rows == rows


@pytest.mark.parametrize(
    ("top", "row"), [("town,2019,2020", "ab,{k},{k}.5"), ("2021,1999,2020", "{k},{k},{k}.5")]
)
def test_a_header_of_years_is_not_trained_on(load, top, row):
    text = f"{top}\n{lines(row)}"
    with pytest.raises(parsgd.DataError, match=r"years.*--header"):
        load(text)
    assert load(text, header=True).rows == 6 and load(text, header=False).rows == 7


def test_columns_of_years_need_no_header(load):
    assert load(lines("199{k},200{k}")).rows == 6
