"""Tells LIBSVM text from a table, and names the text formats that parsgd does not read."""

import re
from pathlib import Path

from parsgd.errors import DataError

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# These two also accept malformed labels and pairs, so that the LIBSVM reader gets to report them.
_LABEL = re.compile(rf"{_NUMBER}(?:,\d*)*|[-+]?[^\W\d][\w.-]*")
_PAIR = re.compile(r"(?:qid|-?\d+):(?!:)[^,;|]*(?:,\d+)?", re.I)
_TIME_OF_DAY = re.compile(r"[0-2]?\d:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?:[,;].*)?")
_QUOTED_CELL = re.compile(r'(?<![^,;|\t\r\n])"(?:[^"]|"")*+(?:"|\Z)')

# Each pattern is matched against every line, with the start of the line as its anchor.
_FOREIGN_LINES = {
    "Vowpal Wabbit's format": (
        rf"\s*(?:{_NUMBER}[^|,;\t]*)?\|.*[^\s:|]*[^\s\d:|]\w*:{_NUMBER}(?:\s|$)"
        rf"|\s*{_NUMBER}[^|,;\t]*\|\S* +\d+:{_NUMBER} +\d+:{_NUMBER}(?:\s|$)"
        rf"|\s*{_NUMBER}[^|,;\t]* \|[^\s|]+ +[^\s|]"
    ),
    "fastText's format": r"__label__\S+ ",
}
# Each pattern is matched against the start of the file.
_FOREIGN_STARTS = {
    "JSON": r"""\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*\[""",
    "HTML or XML": r"(?i)\s*<(?:\?xml|!doctype|html|table)\b",
    "Matrix Market format": r"%%MatrixMarket",
    "sparse ARFF format": r"(?ism).*^@data\s*^\{",
    "ARFF format": r"(?i)(?:\s*%.*\n)*+\s*@relation\s",
}


def _is_libsvm_row(tokens: list[str]) -> bool:
    has_label = _LABEL.fullmatch(tokens[0]) is not None
    if not has_label and ("," in tokens[0] or not _PAIR.fullmatch(tokens[0])):
        return False
    pairs = [_PAIR.fullmatch(token) is not None for token in tokens[has_label:]]
    return sum(pairs) > len(pairs) / 2


def _foreign_format(lines: list[str], suffixes: set[str]) -> str | None:
    if ".vw" in suffixes:
        return "Vowpal Wabbit's format"
    for name, pattern in _FOREIGN_LINES.items():
        if all(re.match(pattern, line[:200]) for line in lines[: max(1, len(lines) - 1)][:20]):
            return name
    text = "\n".join(lines)
    by_name = "ARFF format" if ".arff" in suffixes else None  # its comments may be very long
    return next((name for name, start in _FOREIGN_STARTS.items() if re.match(start, text)), by_name)


def find_text_format(text: str, suffixes: set[str], path: Path, expect_table: bool) -> str:
    """Return "libsvm" or "csv", judging by the first lines of a file."""
    # A quoted cell may hold text in any format.
    lines = [line for line in _QUOTED_CELL.sub('""', text).splitlines() if line.strip()]
    if lines and not expect_table and (name := _foreign_format(lines, suffixes)):
        raise DataError(
            f"{path} is in {name}, which parsgd does not read; convert it to LIBSVM or CSV, "
            "or give --separator if it is a table"
        )
    if suffixes & {".svm", ".libsvm", ".svmlight"}:
        return "libsvm"
    expect_table = expect_table or bool(suffixes & {".csv", ".tsv"})
    rows = [tokens for line in lines if (tokens := line.partition("#")[0].split())]
    rows = [row for row in rows if len(row) > 1 or not re.fullmatch(r"[-+.\deE]+", row[0])]
    if not rows:  # every line is a label without features
        return "csv" if expect_table else "libsvm"
    votes = [_is_libsvm_row(row) for row in rows]
    has_csv_header = not votes[0] and all("," in "".join(row) for row in rows[:-1])
    if sum(votes) < len(rows) / 2 or has_csv_header:
        return "csv"
    pairs = [token for row in rows[:100] for token in row if ":" in token]
    only_times = all(_TIME_OF_DAY.fullmatch(pair) for pair in pairs)
    unlike_libsvm = not votes[0] or any(re.search(r"\b0\d|:.*[:,;]", pair) for pair in pairs)
    return "csv" if only_times and (expect_table or unlike_libsvm) else "libsvm"
