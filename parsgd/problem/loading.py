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
