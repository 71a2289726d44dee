"""Encodes the columns of a table: numbers are imputed and scaled, text becomes one-hot."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from parsgd.data import cells as text_cells
from parsgd.data.categories import factorize, look_up
from parsgd.data.names import ColumnTypes, match_names
from parsgd.data.statistics import ColumnStatistics
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array
from parsgd.support.machine import require_memory
from parsgd.support.notices import tell

Column = dict[str, Any]  # has the keys of storage.result_format.ColumnRecord

_MOST_DENSE_LEVELS = 64
_CODE = r"0[0-9][0-9.]*"  # nobody writes a quantity with leading zeros
_NOISE = 1e-13  # a spread below this share of the mean is only the rounding of float64


def is_left_out(column: Column) -> bool:
    """A column that gives no features keeps its record, so that positions can still be matched."""
    return "levels" in column and not column["levels"]


def _plain_numbers(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the numbers in a column of any type, and which cells hold something else."""
    text = text_cells.as_text(cells)
    values = pd.to_numeric(cells.astype(object).where(text.notna(), np.nan), errors="coerce")
    failed = values.isna() & text.notna()
    # pandas finds the numbers, but it drops the last digits of those that are text.
    return cells.astype(object).where(values.notna(), np.nan).astype(float), failed


def _numbers(cells: pd.Series, name: str, coerce: bool, notes: list[str]) -> Array:
    """Return the column as numbers. With `coerce`, a cell that holds none counts as empty."""
    if cells.dtype.kind in "fiub":
        return cells.to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind in "mMc":
        raise DataError(f"{name}: column {cells.name!r} must hold numbers, not {cells.dtype}")
    values, failed = _plain_numbers(cells)
    if not failed.any():
        return values.to_numpy()
    text = text_cells.as_text(cells)
    if (truths := text_cells.parse_truths(text)) is not None:
        return truths.to_numpy(np.float64, na_value=np.nan)
    if coerce:
        plain = text_cells.without_unit_signs(text)
        values = values.where(~failed, text_cells.parse_numbers(plain).to_numpy())
        if (unread := failed & values.isna()).any():
            notes.append(text_cells.coercion_note(text, unread))
        failed = unread & text_cells.parse_numbers(plain, ",").notna()  # these are not gaps
    if failed.any():
        wanted = "numbers with decimal points" if coerce else "numbers"
        raise DataError(
            f"{name}: column {cells.name!r} must hold {wanted}, "
            f"but row {cells.index[failed][0]} has {text[failed].iloc[0][:40]!r}"
        )
    return values.to_numpy()


def _holds_numbers(cells: pd.Series) -> bool:
    """Return whether every cell is a quantity. Raise an error if most cells are, but not all."""
    if cells.dtype.kind in "fiub" or isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.dtype.kind in "fiub"
    if cells.dtype.kind in "mMc":
        raise DataError(
            f"column {cells.name!r} holds {cells.dtype}; convert it to numbers or drop it"
        )
    values, failed = _plain_numbers(cells)
    if text_cells.matches(text_cells.as_text(cells[values.notna()]), _CODE).any():
        return False
    if failed.any() and values.count() >= cells.count() / 2:
        raise DataError(
            f"column {cells.name!r} holds numbers, but row {cells.index[failed][0]} has "
            f"{cells[failed].iloc[0]!r}; correct it, or name the column in categorical=, or in "
            "numeric= to read such cells as numbers or as empty"
        )
    return not failed.any()


def _fit_categories(cells: pd.Series, stated: bool, notes: list[str]) -> Column:
    codes, levels = factorize(cells)
    name, count, empty = cells.name, len(levels), int((codes < 0).sum())
    if not stated and text_cells.is_identifier(count, len(cells) - empty):
        notes.append(
            f"text column {name!r} is left out, because nearly all its values are distinct; "
            "--categorical or --numeric keeps it"
        )
        return {"name": name, "levels": []}
    hint = "; if it is an id or a date, ignore it" if count > max(20, len(cells) / 2) else ""
    notes.append(
        f"column {name!r} is one-hot encoded as {count:,} features"
        if stated
        else f"text column {name!r} is one-hot encoded as {count:,} features{hint}"
    )
    if empty:
        notes.append(f"{empty:,} empty cells in {name!r} are in no category")
    return {"name": name, "levels": sorted(levels)}


def _fit_numbers(
    cells: pd.Series, stated: bool, scale: bool, notes: list[str], weights: Array | None
) -> Column:
    values = _numbers(cells, "X", stated, notes)
    known = values[np.isfinite(values)]
    if stated and not known.size:
        raise DataError(f"column {cells.name!r} is named as numeric, but it holds no numbers")
    fill = float(np.median(known)) if known.size else 0.0
    if empty := int(np.isnan(values).sum()):
        notes.append(
            f"{empty:,} empty cells in {cells.name!r} are filled with the median, {fill:g}"
        )
    values = np.where(np.isfinite(values), values, fill)
    mean = deviation = 0.0
    if scale:
        found = ColumnStatistics.of(values[:, None], weights)
        mean, deviation = float(found.mean[0]), float(np.sqrt(found.variance[0]))
    column = {
        "name": cells.name,
        "fill": fill,
        "center": mean,
        "scale": deviation if deviation > _NOISE * abs(mean) else 1.0,
    }
    return column | {"coerce": True} if stated else column


def fit_table(
    frame: pd.DataFrame, types: ColumnTypes, scale: bool, notes: list[str], weights: Array | None
) -> list[Column]:
    if 0 in frame.shape:
        raise DataError(f"X is empty: it has {frame.shape[0]} rows and {frame.shape[1]} features")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise DataError(f"two columns are named {max(names, key=names.count)!r}")
    categorical, numeric = types.resolve(names, "X")
    columns = []
    for name, cells in frame.set_axis(names, axis=1).items():
        if name in numeric or (name not in categorical and _holds_numbers(cells)):
            columns.append(_fit_numbers(cells, name in numeric, scale, notes, weights))
        else:
            stated = name in categorical or isinstance(cells.dtype, pd.CategoricalDtype)
            columns.append(_fit_categories(cells, stated, notes))
    if all(map(is_left_out, columns)):
        raise DataError(
            f"there are no features: every column, such as {names[0]!r}, is empty or is text with "
            "nearly all values distinct; --categorical or --numeric keeps such a column"
        )
    return columns


def _select(X: Any, columns: list[Column], name: str) -> list[pd.Series]:
    """Find the columns that give features: by name if X has names, and otherwise by position."""
    has_labels = isinstance(X, pd.DataFrame)
    if not has_labels and (sp.issparse(X) or np.ndim(X) == 0):
        raise DataError(f"{name} must be a table, as the training data was")
    frame = X if has_labels else pd.DataFrame(X)
    if frame.shape[0] == 0:
        raise DataError(f"{name} is empty: it has no rows")
    wanted = [column["name"] for column in columns if not is_left_out(column)]
    labels = [str(label) for label in frame.columns]
    found = match_names(wanted, labels)
    numbered = isinstance(frame.columns, pd.RangeIndex)
    if len(found) == len(wanted) and (has_labels or not numbered):
        places = {label: j for j, label in enumerate(labels)}
        if len(places) < len(labels) and (
            twice := [label for label in found.values() if labels.count(label) > 1]
        ):
            raise DataError(f"{name} has two columns named {twice[0]!r}")
        return [frame.iloc[:, places[found[label]]] for label in wanted]
    if not (numbered or all(map(str.isdigit, wanted))):
        missing = next(label for label in wanted if label not in found)
        raise DataError(f"{name} lacks the column {missing!r} that the training data has")
    if frame.shape[1] == len(columns):
        return [frame.iloc[:, j] for j, column in enumerate(columns) if not is_left_out(column)]
    if frame.shape[1] != len(wanted):
        raise DataError(
            f"{name} has {frame.shape[1]} columns; the training data has {len(columns)}"
        )
    return [cells for _, cells in frame.items()]


def encode_table(X: Any, columns: list[Column], name: str, *, any_spelling: bool = False) -> Any:
    """With `any_spelling`, a word that is not a category may be another spelling of one."""
    selected = _select(X, columns, name)
    columns = [column for column in columns if not is_left_out(column)]
    n = len(selected[0])
    require_memory(40 * n * len(columns), f"the features of {name}")
    values, places, width = np.ones((n, len(columns))), np.empty((n, len(columns)), np.int32), 0
    for k, (cells, column) in enumerate(zip(selected, columns, strict=True)):
        if "levels" in column:
            codes = look_up(cells, column["levels"], any_spelling=any_spelling)
            if (unseen := (codes < 0) & cells.notna().to_numpy()).any():
                tell(
                    [
                        f"{unseen.sum():,} of {n:,} cells in column {column['name']!r} of {name}, "
                        f"such as {str(cells[unseen].iloc[0])!r}, are of categories that training "
                        "never saw, and count as empty"
                    ]
                )
            values[:, k], places[:, k] = codes >= 0, width + np.maximum(codes, 0)
            width += len(column["levels"])
            continue
        numbers = _numbers(cells, name, column.get("coerce", False), [])
        if column["fill"] is not None:
            if n > 1 and np.isnan(numbers).all() and not column.get("optional"):
                tell([f"column {column['name']!r} of {name} is empty, so it counts as its median"])
            numbers = np.where(np.isnan(numbers), column["fill"], numbers)
        if not (finite := np.isfinite(numbers)).all():
            i = np.argmin(finite)
            what = "NaN" if np.isnan(numbers[i]) else "an infinite value"
            raise DataError(f"{name} has {what} in column {column['name']!r}, row {cells.index[i]}")
        values[:, k], places[:, k] = (numbers - column["center"]) / column["scale"], width
        width += 1
    if not any("levels" in column for column in columns):
        return values
    held = values != 0
    starts = np.concatenate([[0], np.cumsum(held.sum(1))])
    matrix = sp.csr_array((values[held], places[held], starts), (n, width))
    return matrix if width > len(columns) + _MOST_DENSE_LEVELS else matrix.toarray()
