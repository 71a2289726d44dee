"""Problems from files."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from parsgd.data.encoders import Encoder
from parsgd.data.files import find_format
from parsgd.data.names import ColumnTypes
from parsgd.data.reading import check_table_options, read_files
from parsgd.data.text import batches_of_file
from parsgd.errors import DataError, OptionError
from parsgd.models import BatchModel, Loss, Model
from parsgd.problem.options import DECLARATIONS, OF_FILE, checked
from parsgd.problem.problem import Problem
from parsgd.problem.ranks import Place, Ranks
from parsgd.support.docstrings import describe_options
from parsgd.support.notices import tell


def load(
    path: str | os.PathLike[str],
    loss: str | Loss | None = None,
    l2: float | None = None,
    intercept: bool = True,
    *,
    l1: float = 0.0,
    test: Any = None,
    target: str | int | None = None,
    ignore: Sequence[str | int] = (),
    categorical: Sequence[str | int] = (),
    numeric: Sequence[str | int] = (),
    format: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    zero_based: bool | None = None,
    min_count: int | None = None,
    model: str | Model = "linear",
    dtype: Any = "float32",
    backend: Place | None = None,
    **options: Any,
) -> Problem:
    """A `Problem` from a LIBSVM, CSV, .npz, Parquet or IDX file, or "rcv1", "covtype", "news20".

    It takes the keywords of `Problem` too. A test file, or a file to predict, is read as the
    training file was. Columns are given by name or by position. With `model="skip-gram"`, the file
    is a text with one sentence on each line, and white space between the words.

    Args:
        {options}
        backend: With `MPI()`, each rank keeps only its shard of a LIBSVM file. "{rank}" in the
            name stands for one file per rank.

    Each format takes and refuses the following. Text may be compressed as .gz, .bz2 or .xz.

    - LIBSVM takes comments, `qid`, tabs, any line ends, blank lines, rows without features and
      unsorted indices. It refuses repeated indices, `nan`, multi-label rows, libffm, a cut-off last
      pair, and a line of over 256 MB.
    - CSV takes a comma, a semicolon, a tab, a bar, `::` or blanks between cells; decimal commas;
      and no header. It refuses a row of another length, two columns of one name, and a stray quote
      that would join rows. It needs 12 times its size in free memory.
    - Ratings and pairs are a table of user, item, any rating, and any further columns. Headings
      that start with user, item or movie, and rating may come in any order. A row without its user
      or item is refused, and `NA` and the like count as ids only among other words.
    - A text has a table's encodings, and must not be binary data or a pipe.
    - Parquet needs pyarrow. It refuses lists, and dates unless they are ignored or categorical.
    - An .npz file has `X` and `y`, or `y` with a CSR matrix's `data`, `indices`, `indptr` and
      `shape`. Pickled objects are refused.
    - For IDX, give the images file, with its labels file beside it. Pixels are divided by 255.
    - The three named data sets are downloaded by scikit-learn. rcv1 is CCAT against the rest.
    - Vowpal Wabbit, fastText, JSON, HTML, Matrix Market and ARFF files are refused by name.

    A table may be UTF-8, or UTF-16 with a byte order mark, which Excel calls "Unicode Text". Any
    other is read as Windows-1252, as Excel saves CSV in Western Europe and the Americas, and a note
    says so. Letters from another code page then come out wrong, so save such a file as UTF-8.
    LIBSVM files are ASCII or UTF-8.

    Quotes follow RFC 4180: a quoted cell may hold separators, doubled quotes and line breaks. Rows
    of several lines get a note, because two stray quotes can look the same. If tabs only line the
    columns up, so that some rows have more of them, give `separator="space"`.

    LIBSVM indices are zero-based if the training or test file has an index 0, and else one-based;
    `zero_based=` overrides that, and it is stored with the model. Features that training never saw
    are dropped from a later file. A file that was truncated exactly between two pairs or two digits
    looks complete, so it is not refused. Whether it needs float64 is judged by its first 256 kB.

    Columns. Names are tried before positions. The default target is a column named target or label,
    or else the last. Text is one-hot encoded, but left out if 90% of its 20 or more values are
    distinct. `categorical` encodes columns as they are spelt, such as `01234`, and makes a target
    classes. `numeric` drops `$` and `%`, reads `(5)` as −5, and makes a target a quantity. Without
    it, a word among numbers is an error. Words above numbers are a header, and a first row of years
    is refused as ambiguous. So is `1,234` if it could mean either thing.

    Missing values are empty cells, `NA`, `?`, `-` and the like in a file, and nulls in a table in
    memory. A missing number becomes the column's median, and a missing category sets none of its
    features.

    Rows without a target in a training or test table (CSV, Parquet or ratings) are skipped, with a
    note. `sample_weight` and an array of `shards` may have a value for each row with these
    included, or for each row that is left; with `holdout`, `shards` must include them. `NA` is
    missing in a CSV file's target too, so it cannot name a class, and `-` can only beside `+`.

    Spellings. In a CSV file, words that differ only in case, blanks, Unicode form or a final full
    stop are one category or label, and a note says so. Codes of one or two letters, and the ids of
    ratings, stay as typed, as do columns that are named in `categorical` or `shards`. Everywhere,
    `7.0` is `7`. In a later file, a new spelling counts as the category that it resembles, unless
    two of the training categories differ only in spelling.

    Skipped lines of a training or test file each get a note: a title, a row of units below the
    header, a repeated header, a row of bare separators, and a last row of totals. Only blank lines
    are skipped without one. An unnamed first column of distinct values is taken for row names.

    In a later file, columns keep their types, also for a saved model. A category that training
    never saw counts as empty, with a note. Columns are matched by name if both files have a header,
    and otherwise by position. Columns that were left out may be absent, and further ones are not
    read. The training file's separator and decimal mark hold unless the later file plainly has
    others.

    Example:
        >>> import pandas as pd
        >>> homes = {"size": [1.5, 2.5, 4], "town": ["Ely", "Rye", "Rye"], "price": [10, 21, 33]}
        >>> pd.DataFrame(homes).to_csv("homes.csv", sep=";", decimal=",", index=False)
        >>> parsgd.load("homes.csv", target="price").feature_names
        ['size', 'town=Ely', 'town=Rye']
    """
    began = time.perf_counter()
    paths = [as_path(path)] + ([as_path(test)] if isinstance(test, str | os.PathLike) else [])
    options = checked(**{"name": paths[0].name} | options, l1=l1, model=model, dtype=dtype)
    source = checked(target=target, ignore=ignore, separator=separator, header=header)
    source |= checked(decimal=decimal, zero_based=zero_based)
    source["forced_format"] = checked(format=format)["format"]
    types = ColumnTypes(**checked(categorical=categorical, numeric=numeric))
    if (inputs := options["model"].inputs) == "text":
        unused = source | types._asdict() | {"loss": loss, "test": test}
        return _load_text(paths[0], min_count, options | {"l2": l2}, unused)
    if min_count is not None:
        raise OptionError('min_count applies only to a text, which needs model="skip-gram"')
    source["ratings"] = inputs in ("ratings", "pairs")
    source |= {"pairs": True} if inputs == "pairs" else {}
    notes: list[str] = []
    if backend is not None and (ranks := backend.ranks()):
        with backend.guard():
            in_pieces = "{rank}" in str(paths[0])
            streams = _can_stream(options, source) and (test is None or len(paths) == 2)
            if streams and (format or _format(paths[0], ranks)) == "libsvm":
                from parsgd.problem.sharded import ShardedProblem

                check_table_options(source, types, "libsvm", paths[0])
                options = {name: x for name, x in options.items() if x is not None}
                options |= checked(loss=loss, l2=l2, intercept=intercept)
                size = None if in_pieces else paths[0].stat().st_size
                backend.require_same(lambda: source | options | {"file size": size, "name": None})
                test = paths[1] if paths[1:] else None
                return ShardedProblem(ranks, paths[0], source, test=test, **options)
            if in_pieces:
                raise OptionError("one file per rank needs LIBSVM, without holdout or weights")
            notes.append("every rank holds all rows: only LIBSVM without a holdout is streamed")
    as_given = dict(source)
    ((X, y), *others), types, labelled = read_files(paths, source, options["dtype"], notes, types)
    if labelled is not None and np.shape(options.get("sample_weight", ()))[:1] == labelled.shape:
        options["sample_weight"] = np.asanyarray(options["sample_weight"])[labelled]
    if loss is None and source["target"] in types.numeric:
        loss = "squared"
    for option, columns in types._asdict().items():  # X lacks the target and the ignored columns
        options[option] = [name for name in columns if source["ratings"] or name in X]
    tell(notes)
    # These describe the files at hand, not those that the model will be asked about.
    source |= dict.fromkeys(("forced_format", "header"))
    try:
        test = others[0] if others else test
        problem = Problem(X, y, loss, l2, intercept, test=test, _source=source, **options)
    except DataError as error:
        blamed = paths[-1] if str(error).startswith("the test data") else paths[0]
        raise DataError(f"{blamed}: {error}") from None
    problem.notes[:0] = notes
    if labelled is not None:  # so that shards can be named for the rows of the file
        if problem._kept is not None:
            labelled[labelled.nonzero()] = problem._kept
        problem._kept = labelled
    if source["format"] in ("csv", "parquet"):
        problem._file = paths[0].absolute(), as_given, types
    problem._set(preparation_seconds=time.perf_counter() - began)
    return problem


describe_options(load, OF_FILE)


def _load_text(
    path: Path, min_count: int | None, options: dict[str, Any], unused: dict[str, Any]
) -> Problem:
    used = {name: options.pop(name) for name in ("model", "l2", "l1", "dtype", "name")}
    options.pop("seed", None)  # it would only draw a holdout
    for name, value in (options | unused).items():
        if isinstance(value, np.ndarray) or value:
            raise OptionError(f"{name.removeprefix('forced_')} does not apply to a text")
    try:
        return Problem._of_words(batches_of_file(path), min_count, **used)
    except DataError as error:
        raise DataError(str(error) if str(path) in str(error) else f"{path}: {error}") from None


def _can_stream(options: dict[str, Any], source: dict[str, Any]) -> bool:
    given = (name for name, value in (options | source).items() if value is not None)
    return (
        all(DECLARATIONS[name].is_streamed for name in given if name in DECLARATIONS)
        and not source["ratings"]
        and not isinstance(model := options["model"], BatchModel)
        and not (model.draws() or model.has_tables() or model.own_loss())
    )


def _format(path: Path, ranks: Ranks) -> str:
    """Of a file, or of one file per rank, where some may be empty."""
    own = Path(str(path).replace("{rank}", str(ranks.rank)))
    if own == path:
        return find_format(path) if path.exists() else "other"
    form = "libsvm" if own.is_file() and not own.stat().st_size else find_format(own)
    return next((other for other in ranks.gather(form) if other != "libsvm"), "libsvm")


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected the name of a file, not a {type(path).__name__}")
    return Path(path).expanduser()


def read_features(path: str | os.PathLike[str], encoder: Encoder, dtype: str) -> Any:
    """A file's rows, read as the model's training data was."""
    source = encoder.source_of_later_files()
    notes: list[str] = []
    [(X, _)] = read_files([as_path(path)], source, dtype, notes, ColumnTypes(), encoder).pairs
    tell(notes)
    return X
