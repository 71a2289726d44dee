"""A text file gives the same names and values in every encoding that Windows programs save."""

import gzip
import zipfile

import pytest

import parsgd

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
UNICODE = ["utf-8", "utf-8-sig", "utf-16"]


def saved(folder, rows, encoding, separator=",", name="t.csv"):
    content = "".join(separator.join(row) + "\r\n" for row in rows).encode(encoding)
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder / name


def table(heading, word="Ely"):
    return [[heading, "town", "y"], ["1.5", word, "1"], ["2.5", "Aix", "2.5"], ["4", word, "7"]]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize(("separator", "name"), [(",", "t.csv"), ("\t", "t.txt"), (";", "t.gz")])
@pytest.mark.parametrize("heading", ["Größe", "€", "µg/m³", "½", "“net”", "BMI", "%PDF-"])
def test_what_excel_saves(tmp_path, encoding, separator, name, heading):
    given = parsgd.load(saved(tmp_path, table(heading, "Nîmes"), encoding, separator, name))
    assert given.feature_names == [heading, "town=Aix", "town=Nîmes"]
    assert given.arrays()[0].tolist() == [[1.5, 0, 1], [2.5, 1, 0], [4, 0, 1]]
    assert any("read as windows-1252" in note for note in given.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("heading", ["Ω", "日本", "Ã©", "😀", '<?xml encoding="cp1251"?>'])
def test_unicode_is_never_taken_for_anything_else(tmp_path, encoding, heading):
    rows = [[row[1], row[0], row[2]] for row in table(heading)]
    assert parsgd.load(saved(tmp_path, rows, encoding)).feature_names[-1] == heading


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_the_only_accent_is_in_the_last_row(tmp_path, encoding):
    rows = table("x") + [["1", "Ely", "2"]] * 20_000 + [["1", "Sète", "3"]]
    assert parsgd.load(saved(tmp_path, rows, encoding)).feature_names[-1] == "town=Sète"


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("heading", ["x", "xx"])
def test_the_part_that_shows_the_format_may_end_inside_a_character(tmp_path, encoding, heading):
    word = "😀" * 40_000
    given = parsgd.load(saved(tmp_path, table(heading, word), encoding))
    assert given.feature_names == [heading, "town=Aix", f"town={word}"]


def test_a_later_file_may_have_another_encoding(tmp_path):
    rows = table("°C", "Nîmes")
    result = parsgd.run(parsgd.load(saved(tmp_path, rows, "utf-8")), epochs=3)
    wanted = result.predict(tmp_path / "t.csv").tolist()
    for encoding in ("cp1252", "utf-16"):
        assert result.predict(saved(tmp_path, rows, encoding, "\t")).tolist() == wanted


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_libsvm_comment_does_not_move_the_line_of_an_error(tmp_path, encoding):
    rows = [["#", "é" * 30], ["1", "1:1"], ["2", "1:x"], *[["1", "1:1"]] * 9]
    with pytest.raises(parsgd.DataError, match="line 3: the value in '1:x'"):
        parsgd.load(saved(tmp_path, rows, encoding, " ", "t"))


def test_a_workbook_is_refused_with_the_remedy(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(parsgd.DataError, match="save a workbook as CSV"):
        parsgd.load(tmp_path / "t.xlsx")
