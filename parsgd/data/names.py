"""Finds the columns of a table: by name, by position, or by their role in ratings."""

import collections
import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from parsgd.errors import DataError, OptionError, one_of

SIDES = ("user", "item")
_HEADINGS = {"rating": ("rating", "score"), "user": ("user",), "item": ("item", "movie")}


def name_key(name: Any) -> str:
    """Names with the same key differ only in letter case, blanks or underscores."""
    return "".join(str(name).casefold().replace("_", " ").split())


def match_name(wanted: Any, names: Sequence[str]) -> str | None:
    """Return the name that is spelt like `wanted`. An exact match comes first."""
    if str(wanted) in names:
        return str(wanted)
    key = name_key(wanted)
    return next((name for name in names if name_key(name) == key), None)


def match_names(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Map each wanted name to the one of `names` that is spelt like it, if there is one."""
    exact = set(wanted) & set(names)
    others = {name_key(name): name for name in reversed(names) if name not in exact}
    found = {name: name if name in exact else others.pop(name_key(name), None) for name in wanted}
    return {name: match for name, match in found.items() if match is not None}


def are_positions(names: Sequence[str]) -> bool:
    """Return whether the names only number the columns, as for a table without a header."""
    return any(list(names) == [str(k + first) for k in range(len(names))] for first in (0, 1))


def find_column(wanted: Any, names: Sequence[str], table: Any) -> str:
    """Find a column by its name or by its position, where 1 is the first and -1 the last."""
    if (name := match_name(wanted, names)) is not None:
        return name
    if str(wanted).removeprefix("-").isdecimal():
        if not 1 <= abs(position := int(wanted)) <= len(names):
            raise OptionError(
                f"{table} has no column {wanted}: count from 1 to {len(names)}, or back from -1"
            )
        return names[position - (position > 0)]
    # The error lists the names, and control characters in them must not reach a terminal.
    shown = [name if name.isprintable() else repr(name) for name in names]
    return one_of(f"column of {table}", wanted, shown)


class KnownColumns(NamedTuple):
    """The columns of the training data that are to be found in another table, or in a file."""

    wanted: Sequence[str]
    optional: Collection[str]  # those of them that it may lack
    # The columns that a table without names may have, the likeliest first.
    orders: Sequence[Sequence[str]]

    @property
    def needed(self) -> list[str]:
        return [name for name in self.wanted if name not in self.optional]

    def find(
        self, table: str, names: Sequence[str], by_name: bool, positions: Sequence[Sequence[int]]
    ) -> dict[str, int]:
        """The place of each wanted column that the table has, or else an error.

        With `by_name` the table's `names` are tried first, and then any `positions`.
        """
        lacking = self.lacking(names) if by_name else self.needed
        if not lacking:
            return self._by_name(table, names if by_name else [])
        if not positions:
            raise DataError(f"{table} lacks the column {lacking[0]!r} that the training data has")
        if found := self.by_position(positions):
            return found
        trained = len(self.orders[0])
        raise DataError(f"{table} has {len(names)} columns; the training data has {trained}")

    def lacking(self, names: Sequence[str]) -> list[str]:
        found = match_names(self.wanted, names)
        return [name for name in self.needed if name not in found]

    def by_position(self, positions: Sequence[Sequence[int]]) -> dict[str, int]:
        """Each of the `positions` lists the places of the columns that may count."""
        wanted = set(self.wanted)
        for places in positions:
            for order in self.orders:
                if len(order) == len(places) and set(order) >= set(self.needed):
                    pairs = zip(order, places, strict=True)
                    return {name: place for name, place in pairs if name in wanted}
        return {}

    def _by_name(self, table: str, names: Sequence[str]) -> dict[str, int]:
        found, counts = match_names(self.wanted, names), collections.Counter(names)
        if twice := [name for name in found.values() if counts[name] > 1]:
            raise DataError(f"{table} has two columns named {twice[0]!r}")
        places = {name: k for k, name in enumerate(names)}
        return {name: places[match] for name, match in found.items()}


def find_role(role: str, names: Sequence[str]) -> str | None:
    """Find the heading of a role. For users, "user" or "user_id" comes before "user_age"."""
    keys = {name: name_key(name) for name in names}
    exact = [name for name in names if keys[name].removesuffix("id") in _HEADINGS[role]]
    return next(iter(exact or [n for n in names if keys[n].startswith(_HEADINGS[role])]), None)


def names_both_sides(cells: Sequence[str]) -> bool:
    """Whether a row has headings such as user_id and movie. Ids such as user7 do not count."""
    keys = {name_key(cell).removesuffix("id") for cell in cells}
    return all(keys.intersection(_HEADINGS[side]) for side in SIDES)


def find_ids(names: Sequence[str], headings: Sequence[str] = SIDES) -> list[str]:
    """Find the two columns that were called `headings` in training. Fewer are returned if absent.

    A column is found by its name, or else by a name for the same role, or else by its order.
    """
    found = match_names(headings, names)
    for heading in headings:
        free = [name for name in names if name not in found.values()]
        role = next((side for side in SIDES if find_role(side, [heading])), None)
        if heading not in found and role and (name := find_role(role, free)):
            found[heading] = name
    rest = (name for name in names if name not in found.values())
    return list(filter(None, (found.get(heading) or next(rest, "") for heading in headings)))


def column_list(option: str, value: Any) -> list[str | int]:
    """Check an option that holds columns. A single column may be given without a list."""
    if value is None:
        return []
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    columns = list(value) if is_list else [value]
    for column in columns:
        if isinstance(column, bool) or not isinstance(column, str | numbers.Integral):
            raise OptionError(f"{option} takes the names or positions of columns, not {column!r}")
    return [str(column) if isinstance(column, str) else int(column) for column in columns]


class ColumnTypes(NamedTuple):
    """The columns whose type the user has stated."""

    categorical: Sequence[Any] = ()
    numeric: Sequence[Any] = ()

    def resolve(self, names: Sequence[str], table: Any) -> "ColumnTypes":
        """Return the same columns, each under its name in the table."""
        categorical, numeric = ([find_column(c, names, table) for c in given] for given in self)
        if both := [name for name in categorical if name in numeric]:
            raise OptionError(f"column {both[0]!r} cannot be both categorical and numeric")
        return ColumnTypes(categorical, numeric)
