"""Matches the features of a fitted model with those of a new problem, by name."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from parsgd.data.encoder import Encoder
from parsgd.data.names import are_positions, match_names
from parsgd.data.spellings import spelling_key
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array

BY_POSITION = "to match by position instead, give result.parameters"


class Match(NamedTuple):
    """An encoder for the features of both sides, and where each side's features are in it."""

    union: Encoder
    old: Array  # -1 for a feature that has no place in the union
    new: Array


def match_features(old: Encoder, new: Encoder, can_shift: bool, notes: list[str]) -> Match:
    """`can_shift` says that the model has a bias, which can absorb a change of centre."""
    if "dataset" in (old.kind, new.kind):
        return Match(new, np.arange(new.features), np.arange(new.features))
    if (old.kind == "ratings") != (new.kind == "ratings"):
        raise OptionError("a model of ratings and a model of features have no weights in common")
    if new.kind == "ratings":
        return _match_ids(old, new)
    if old.kind == new.kind == "table" and _have_names(old, new):
        return _match_columns(old, new, can_shift, notes)
    if old.kind == new.kind == "matrix" and (_is_libsvm(old) or _is_libsvm(new)):
        return _match_indices(old, new)
    if old.features != new.features:
        raise OptionError(
            f"the result has {old.features:,} features and the problem has {new.features:,}, "
            "and there are no names to match them by; give both as tables with named columns"
        )
    if _is_numbered(old) != _is_numbered(new):
        notes.append("the result's features are matched by position, as one side has no names")
    return Match(new, np.arange(new.features), np.arange(new.features))


def centers_and_scales(encoder: Encoder) -> tuple[Array, Array]:
    """A feature is (value - center) / scale."""
    if encoder.kind == "table":
        widths = list(map(_width, encoder.columns))
        return (
            np.repeat([column.get("center", 0.0) for column in encoder.columns], widths),
            np.repeat([column.get("scale", 1.0) for column in encoder.columns], widths),
        )
    return (
        np.zeros(encoder.features) if encoder.center is None else encoder.center,
        np.ones(encoder.features) if encoder.scale is None else encoder.scale,
    )


def first_index(encoder: Encoder) -> int:
    return int(encoder.source.get("zero_based") is False)


def _is_libsvm(encoder: Encoder) -> bool:
    return encoder.source.get("format") == "libsvm"


def _is_numbered(encoder: Encoder) -> bool:
    return encoder.kind == "matrix" or are_positions([c["name"] for c in encoder.columns])


def _have_names(old: Encoder, new: Encoder) -> bool:
    """Whether two tables' names can be compared. Mere positions may count from 0 or from 1."""
    before, names = ([column["name"] for column in side.columns] for side in (old, new))
    if _is_numbered(old) and _is_numbered(new):
        return before[0] == names[0]
    return not (_is_numbered(old) or _is_numbered(new)) or bool(match_names(before, names))


def _width(column: dict[str, Any]) -> int:
    return len(column["levels"]) if "levels" in column else 1


def respelt(old: list[str], new: list[str]) -> list[str]:
    """The old words, each in the new data's spelling if that differs only in case or the like."""
    only_new = {spelling_key(word): word for word in set(new) - set(old)}
    kept = set(new)
    return [word if word in kept else only_new.pop(spelling_key(word), word) for word in old]


def _join_levels(old: list[str], new: list[str]) -> tuple[list[str], Array]:
    """The new levels and then the other old ones, and the place of each old level among them."""
    places = {level: k for k, level in enumerate(new)}
    found = [places.setdefault(level, len(places)) for level in old]
    return list(places), np.array(found, int)


def _match_indices(old: Encoder, new: Encoder) -> Match:
    """A feature of a LIBSVM file is named by its index, and the file does not state a width."""
    both = _is_libsvm(old) and _is_libsvm(new)
    lead = first_index(old) - first_index(new) if both else 0
    of_old, of_new = np.arange(old.features) + max(lead, 0), np.arange(new.features) + max(-lead, 0)
    width = int(max(of_old[-1], of_new[-1])) + 1
    if width == new.features:
        return Match(new, of_old, of_new)
    if not new.sparse:
        raise OptionError(
            f"the result has {old.features:,} features, and the dense problem has only "
            f"{new.features:,}; give the data as a sparse matrix"
        )
    scale = None
    if old.scale is not None or new.scale is not None:
        scale = np.ones(width)
        scale[of_old] = centers_and_scales(old)[1]
        scale[of_new] = centers_and_scales(new)[1]
    source = (new if _is_libsvm(new) else old).source | ({"zero_based": True} if lead else {})
    union = dataclasses.replace(new, features=width, scale=scale, source=source)
    return Match(union, of_old, of_new)


def _match_ids(old: Encoder, new: Encoder) -> Match:
    from parsgd.data.ratings import find_ids, headings_of

    headings = headings_of(new.columns)
    order = -1 if find_ids(headings, headings_of(old.columns)) == headings[::-1] else 1
    columns, of_old, of_new, start = [], [], [], 0
    for before, column in zip(old.columns[::order], new.columns, strict=True):
        levels, places = _join_levels(before["levels"], column["levels"])
        columns.append(column | {"levels": levels})
        # The last feature of each side stands for every id that is unseen.
        of_old.append(start + np.append(places, len(levels)))
        of_new.append(start + np.append(np.arange(_width(column)), len(levels)))
        start += len(levels) + 1
    union = dataclasses.replace(new, features=start, columns=columns)
    return Match(union, np.concatenate(of_old[::order]), np.concatenate(of_new))


def _match_columns(old: Encoder, new: Encoder, can_shift: bool, notes: list[str]) -> Match:
    earlier = {column["name"]: column for column in old.columns if _width(column)}
    names = match_names([column["name"] for column in new.columns], list(earlier))
    if not names:
        raise OptionError(
            f"the problem has none of the result's columns, such as {next(iter(earlier))!r}; "
            + BY_POSITION
        )
    columns, of_old, of_new, start = [], {}, [], 0
    for column in new.columns:
        of_new.append(start + np.arange(_width(column)))
        if (before := earlier.get(names.get(column["name"]))) is not None:
            if ("levels" in before) != ("levels" in column):
                of_old[before["name"]] = np.full(_width(before), -1)
                notes.append(
                    f"column {column['name']!r} holds numbers on one side of the warm start and "
                    "categories on the other, so its old weights are dropped"
                )
            elif "levels" in column:
                known = before["levels"]
                if new.source.get("format") == "csv":
                    known = respelt(known, column["levels"])
                levels, places = _join_levels(known, column["levels"])
                column, of_old[before["name"]] = column | {"levels": levels}, start + places
            else:
                of_old[before["name"]] = of_new[-1]
        columns.append(column)
        start += _width(column)
    for name, column in earlier.items():
        if name not in of_old:
            # The new rows count as empty in this column, so an empty cell must encode as 0.
            if "levels" not in column:
                fill = column["center"] if column["fill"] is None else column["fill"]
                center = fill if can_shift else column["center"]
                column = column | {"center": center, "fill": center}
            columns.append(column | {"optional": True})
            of_old[name] = start + np.arange(_width(column))
            start += _width(column)
            notes.append(f"the data lacks the result's column {name!r}, which counts as empty")
    sparse = new.sparse or (old.sparse and start > new.features)
    union = dataclasses.replace(new, features=start, columns=columns, sparse=sparse)
    return Match(union, np.concatenate([of_old[name] for name in earlier]), np.concatenate(of_new))
