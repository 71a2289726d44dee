"""The columns of a file of ratings: a user, an item and any rating, whatever their names."""

import dataclasses
from pathlib import Path

import pandas as pd

from parsgd.data.cells import MISSING, is_number
from parsgd.data.csv.outline import Expected
from parsgd.data.csv.reader import CsvFile
from parsgd.data.names import (
    SIDES,
    find_column,
    find_ids,
    find_role,
    match_name,
    match_names,
    names_both_sides,
)
from parsgd.data.tables.roles import Roles, TableFile
from parsgd.errors import DataError, OptionError


class RatingRoles(Roles):
    def set_ids(self, names: list[str]) -> None:
        self.features = names
        for name in names:
            self.kinds[name], self.words[name] = "text", MISSING[1:]

    def _ignored(self, names: list[str], path: Path) -> list[str]:
        found = (
            find_column(c, names, path) if str(c).lstrip("-").isdecimal() else match_name(c, names)
            for c in self.source["ignore"]
        )
        return [name for name in found if name is not None]

    def choose(self, names: list[str], path: Path, notes: list[str]) -> None:
        source = self.source
        ignored = self._ignored(names, path)
        free = [name for name in names if name not in ignored]
        if source["target"] is None:
            target = find_role("rating", free)
        else:
            target = find_column(source["target"], names, path)
        ids = find_ids([name for name in free if name != target])
        target = target or next((name for name in free if name not in ids), None)
        if len(ids) < 2 or target is None:
            raise DataError(
                f"{path} has {len(free)} columns; ratings need user, item and rating. For pairs "
                'with no rating, use model="bpr"'
            )
        source |= {"target": target, "ignore": ignored}
        self.kinds[target] = "number"
        self.set_ids(ids)

    def orders(self) -> list[list[str]]:
        return [self.features, *self._trained_orders()]

    def match(self, file: TableFile) -> dict[str, int]:
        """By the names in training, or else by position if no name gives a hint, or by role."""
        known = self._known()
        if file.has_header and self._had_header() and not known.lacking(self._headings_of(file)):
            return super().match(file)
        places = dict(file.names(without_padding=True))
        has_roles = any(find_role(side, list(places)) for side in SIDES)
        if not (has_roles or (file.has_header and match_names(self.features, list(places)))):
            if found := known.by_position(self._positions(file)):
                return found
        return self._match_roles(file, places)

    def _match_roles(self, file: TableFile, places: dict[str, int]) -> dict[str, int]:
        target, names = self.source["target"], list(places)
        rating = match_name(target, names) if file.has_header and target is not None else None
        rating = rating or find_role("rating", names)
        unused = set(self.source["ignore"]) if file.has_header else set()
        free = [name for name in names if name != rating and name not in unused]
        numbered = all(map(str.isdigit, self.features))
        ids = find_ids(free, SIDES if numbered else self.features)
        if len(ids) < 2:
            raise DataError(f"{file.path} lacks a column of users or of items")
        found = {name: places[match] for name, match in zip(self.features, ids, strict=True)}
        rating = rating or next((name for name in free if name not in ids), None)
        if rating and target is not None:
            found[target] = places[rating]
        return found

    def expected(self) -> Expected:
        has_names = self._had_header() or "names" not in self.source
        headings = self.features if has_names else []
        return dataclasses.replace(super().expected(), headings=headings, are_ratings=True)

    def tidy(
        self,
        frame: pd.DataFrame,
        file: CsvFile,
        places: dict[str, int],
        is_first: bool,
        notes: list[str],
    ) -> None:
        """Ids that are spelt differently are different ids, so any text could pass for one."""
        if not is_first:
            return
        ids = frame[self.features].dropna()
        if len(ids) and names_both_sides(list(ids.iloc[0])):
            raise DataError(
                f"{file.path}, line {ids.index[0]} has headings where ids belong; keep one header"
            )
        for name, cells in ids.items():
            is_gap = cells.isin(MISSING)
            if is_gap.any() and not is_gap.all() and all(map(is_number, set(cells[~is_gap]))):
                raise DataError(
                    f"{file.path}, line {is_gap.idxmax()}: column {name!r} has "
                    f"{cells[is_gap].iloc[0]!r} among numbers, so the id is missing; every row "
                    "needs it"
                )

    def check_gaps(self, cells: pd.Series, where: str) -> None:
        if (empty := cells.isna()).any():
            raise DataError(
                f"{where} {empty.idxmax()}: column {cells.name!r} is empty, NaN or not a number; "
                "every row needs it"
            )


class PairRoles(RatingRoles):
    """A user and an item. Any other column is unused."""

    def choose(self, names: list[str], path: Path, notes: list[str]) -> None:
        if self.source["target"] is not None:
            raise OptionError("pairs have no target: every row counts as liked")
        ignored = self._ignored(names, path)
        free = [name for name in names if name not in ignored]
        rating = find_role("rating", free)
        ids = find_ids([name for name in free if name != rating])
        if len(ids) < 2:
            raise DataError(f"{path} has {len(free)} columns; pairs need a user and an item")
        if unused := [name for name in free if name not in ids]:
            notes.append(
                f"each row is a pair of the user {ids[0]!r} and the item {ids[1]!r}, and counts as "
                f"liked whatever it has in {', '.join(map(repr, unused))}"
            )
        self.source["ignore"] = ignored + unused
        self.set_ids(ids)
