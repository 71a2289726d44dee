"""The two kinds of column in a table: numbers are imputed and scaled, categories become one-hot."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from parsgd.data.categories import Levels, factorize, look_up
from parsgd.data.cells import is_identifier
from parsgd.data.column_types import numbers_in
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.statistics import ColumnStatistics
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array
from parsgd.support.notices import tell


@dataclasses.dataclass(frozen=True)
class NumberColumn:
    name: str
    fill: float | None  # for an empty cell; a stored result may have none, and then refuses one
    center: float
    scale: float
    coerce: bool = False  # it was named in `numeric`, so words in it count as empty cells
    optional: bool = False  # a warm start kept it, so a table without it counts as empty there

    width = 1

    @classmethod
    def fit(cls, cells: pd.Series, stated: bool, how: Fitting) -> Self:
        values = numbers_in(cells, "X", stated, how.notes)
        known = values[np.isfinite(values)]
        if stated and not known.size:
            raise DataError(f"column {cells.name!r} is named as numeric, but it holds no numbers")
        fill = float(np.median(known)) if known.size else 0.0
        if empty := int(np.isnan(values).sum()):
            how.notes.append(
                f"{empty:,} empty cells in {cells.name!r} are filled with the median, {fill:g}"
            )
        if not how.standardize:
            return cls(cells.name, fill, 0.0, 1.0, stated)
        values = np.where(np.isfinite(values), values, fill)
        center, scale = ColumnStatistics.of(values[:, None], how.weights).standard_units()
        return cls(cells.name, fill, center.item(), scale.item(), stated)

    def encode(self, cells: pd.Series, table: str, any_spelling: bool) -> tuple[Array, Array | int]:
        """Each row's value, and which of the column's features has it."""
        numbers = numbers_in(cells, table, self.coerce, [])
        if self.fill is not None:
            if len(cells) > 1 and np.isnan(numbers).all() and not self.optional:
                tell([f"column {self.name!r} of {table} is empty, so it counts as its median"])
            numbers = np.where(np.isnan(numbers), self.fill, numbers)
        if not (finite := np.isfinite(numbers)).all():
            i = np.argmin(finite)
            what = "NaN" if np.isnan(numbers[i]) else "an infinite value"
            raise DataError(f"{table} has {what} in column {self.name!r}, row {cells.index[i]}")
        return (numbers - self.center) / self.scale, 0

    def feature_names(self) -> list[str]:
        return [self.name]

    def as_optional(self, can_shift: bool) -> Self:
        """Rows that lack the column count as empty in it, so an empty cell must encode as 0."""
        center = self.fill if can_shift and self.fill is not None else self.center
        return dataclasses.replace(self, center=center, fill=center, optional=True)

    def to_record(self) -> dict[str, object]:
        record = {"name": self.name, "fill": self.fill, "center": self.center, "scale": self.scale}
        return record | _if_set(coerce=self.coerce, optional=self.optional)


@dataclasses.dataclass(frozen=True)
class CategoryColumn:
    """One that is left out has no levels. It is kept so that positions can still be matched."""

    name: str
    levels: Levels
    heading: str = ""  # what the training table called it, if that is not its name
    optional: bool = False

    center, scale = 0.0, 1.0

    @classmethod
    def fit(cls, cells: pd.Series, stated: bool, how: Fitting) -> Self:
        codes, levels = factorize(cells)
        name, count, empty = cells.name, len(levels), int((codes < 0).sum())
        if not stated and is_identifier(count, len(cells) - empty):
            how.notes.append(
                f"text column {name!r} is left out, because nearly all its values are distinct; "
                "--categorical or --numeric keeps it"
            )
            return cls(name, Levels())
        hint = "; if it is an id or a date, ignore it" if count > max(20, len(cells) / 2) else ""
        how.notes.append(
            f"column {name!r} is one-hot encoded as {count:,} features"
            if stated
            else f"text column {name!r} is one-hot encoded as {count:,} features{hint}"
        )
        if empty:
            how.notes.append(f"{empty:,} empty cells in {name!r} are in no category")
        return cls(name, Levels(sorted(levels)))

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, cells: pd.Series, table: str, any_spelling: bool) -> tuple[Array, Array | int]:
        """With `any_spelling`, a word that is not a category may be another spelling of one."""
        codes = look_up(cells, self.levels, any_spelling=any_spelling)
        if (unseen := (codes < 0) & cells.notna().to_numpy()).any():
            tell(
                [
                    f"{unseen.sum():,} of {len(cells):,} cells in column {self.name!r} of {table}, "
                    f"such as {str(cells[unseen].iloc[0])!r}, are of categories that training "
                    "never saw, and count as empty"
                ]
            )
        return codes >= 0, np.maximum(codes, 0)

    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def joined(self, others: list[str]) -> tuple[Self, Array]:
        """The column with those levels added that it lacks, and the place of each in it."""
        places = {level: k for k, level in enumerate(self.levels)}
        found = [places.setdefault(level, len(places)) for level in others]
        return dataclasses.replace(self, levels=Levels(places)), np.array(found, int)

    def as_optional(self, can_shift: bool) -> Self:
        return dataclasses.replace(self, optional=True)

    def to_record(self) -> dict[str, object]:
        record = {"name": self.name, "levels": list(self.levels)}
        return record | _if_set(heading=self.heading, optional=self.optional)


Column = NumberColumn | CategoryColumn


def _if_set(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value}


def column_from_record(record: Mapping[str, Any]) -> Column:
    """The record has the keys of `storage.result_format.ColumnRecord`."""
    name, optional = record["name"], record.get("optional", False)
    if "levels" in record:
        return CategoryColumn(name, Levels(record["levels"]), record.get("heading", ""), optional)
    units = record["center"], record["scale"]
    return NumberColumn(name, record["fill"], *units, record.get("coerce", False), optional)
