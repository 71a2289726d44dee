"""Reads a training file, and later files in the same way."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from parsgd.data import arrays
from parsgd.data.encoders import Encoder
from parsgd.data.files import Source, find_format
from parsgd.data.libsvm import reader as libsvm
from parsgd.data.names import ColumnTypes
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array

if TYPE_CHECKING:
    from parsgd.data.tables.reader import TableReader

_TABLES = ("csv", "parquet")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class Contents(NamedTuple):
    pairs: list[tuple[Any, Any]]  # X and y of each file
    types: ColumnTypes  # the stated types, with each column under its name
    labelled: Array | None  # which rows of the first file are in X, if some lack a target


def check_separator(separator: Any) -> str | None:
    if separator is None:
        return None
    if not isinstance(separator, str) or not separator or set(separator) & set('"\r\n\0'):
        raise OptionError(
            f"separator must be the text between two cells, such as ';' or 'tab', not {separator!r}"
        )
    return _SEPARATOR_NAMES.get(separator.lower(), separator)


def check_table_options(source: Source, types: ColumnTypes, form: str, path: Path) -> None:
    """Refuse the options that a file of this format has no use for."""
    if form not in _TABLES and (source["target"] is not None or source["ignore"]):
        raise OptionError(f"{path} has no named columns, so target and ignore do not apply")
    if form not in _TABLES and any(types):
        raise OptionError(f"{path} has no named columns, so categorical and numeric do not apply")
    if form != "csv" and source.get("separator"):
        raise OptionError(f"{path} is in {form} format, so separator does not apply")


def _find_formats(paths: list[Path], source: Source, is_dense: bool) -> list[str]:
    """Find each file's format. The first one's is recorded in `source`."""
    forms = []
    for path in paths:
        if str(path) in arrays.NAMED and not path.exists():
            form = "named"
        else:
            # A column of numbers could be LIBSVM labels, but not for a model of dense rows.
            expect_table = is_dense or source.get("format") in _TABLES
            delimited = bool(source.get("separator")) and not expect_table
            form = source["forced_format"] or find_format(
                path, delimited=delimited, expect_table=expect_table
            )
        if "libsvm" in (form, trained := source.setdefault("format", form)):
            if form in _TABLES or trained in _TABLES:
                raise DataError(f"{path} is in {form} format, but the training data is not")
        forms.append(form)
    return forms


def read_files(
    paths: list[Path],
    source: Source,
    dtype: Any,
    notes: list[str],
    types: ColumnTypes,
    encoder: Encoder | None = None,
) -> Contents:
    """Read X and y from each file. With a fitted `encoder`, a file needs no y.

    Choices made for the first file, such as the target column, are recorded in `source` and
    applied to the others.
    """
    forms = _find_formats(paths, source, is_dense=encoder is not None and not encoder.sparse)
    if encoder is None:
        check_table_options(source, types, source["format"], paths[0])
    if source["ratings"] and source["format"] == "libsvm":
        raise DataError(f"{paths[0]} is in LIBSVM format, but this model needs users and items")

    in_libsvm = [k for k, form in enumerate(forms) if form == "libsvm"]
    if encoder is None and any(libsvm.is_blurred(paths[k], dtype) for k in in_libsvm):
        dtype = np.float64
    blocks = {k: libsvm.read(paths[k], dtype) for k in in_libsvm}
    if blocks and source["zero_based"] is None:
        source["zero_based"] = any(map(libsvm.has_index_zero, blocks.values()))
    tables = _table_reader(source, types, encoder, notes) if set(forms) & set(_TABLES) else None
    pairs: list[tuple[Any, Any]] = []
    y: Any
    for k, (path, form) in enumerate(zip(paths, forms, strict=True)):
        if form == "libsvm":
            X, y = libsvm.to_csr(blocks[k], source["zero_based"], path), blocks[k].labels
        elif tables and form in _TABLES:
            X, y = tables.read(path, form)
        elif form == "named":
            X, y = arrays.fetch(str(path))
        else:
            X, y = arrays.read_npz(path) if form == "npz" else arrays.read_idx(path, dtype)
        if y is None and encoder is None and not source.get("pairs"):
            missing = {"npz": "an array y", "idx": "a labels file beside it"}
            raise DataError(f"{path} lacks {missing.get(form, 'the target column')}")
        pairs.append((X, y))
    if tables is None:
        return Contents(pairs, types, None)
    return Contents(pairs, tables.roles.types, tables.labelled)


def _table_reader(
    source: Source, types: ColumnTypes, encoder: Encoder | None, notes: list[str]
) -> "TableReader":
    """These modules load pandas, which other formats do not need."""
    from parsgd.data.tables.rating_roles import PairRoles, RatingRoles
    from parsgd.data.tables.reader import TableReader
    from parsgd.data.tables.roles import FeatureRoles

    if encoder is not None:
        return TableReader(encoder.roles(source), True, notes)
    kind = PairRoles if source.get("pairs") else RatingRoles if source["ratings"] else FeatureRoles
    return TableReader(kind(source, types), False, notes)


def read_column(path: Path, source: Source, types: ColumnTypes, name: str) -> Any:
    """Read a training table again, for the cells of one column, which may have been ignored."""
    source = dict(source)
    [form] = _find_formats([path], source, is_dense=False)
    return _table_reader(source, types, None, []).read_cells(path, form, name)
