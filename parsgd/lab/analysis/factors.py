"""What tells a study's configurations from one another, as columns and in words.

A factor is a field of a strategy, an option of `run`, or the back end. A field of one of those is
named as in `shards__alpha`. A configuration is known by its number `k`.
"""

import collections
import re
from collections.abc import Iterable
from typing import Any

from parsgd.storage.records import Record
from parsgd.strategies import BUILT_IN
from parsgd.support.words import option_in_words, workers_in_words
from parsgd.training.options import DECLARATIONS

# A strategy's field of such a name has the column `strategy__name`.
_TAKEN = {
    *DECLARATIONS,
    *"strategy family workers backend status runs failed reached objective gap samples".split(),
    *"computed seconds throughput speedup bytes rounds repeats message crossing".split(),
}
_STEPLESS = {kind.__name__ for kind in BUILT_IN if not kind.takes_step}


def _column(field: str) -> str:
    return f"strategy__{field}" if field in _TAKEN else field


def _differ(values: Iterable[Any]) -> bool:
    return len(set(map(repr, values))) > 1


def is_serial(entry: Record) -> bool:
    return entry["family"] in ("Sequential", "GradientDescent")


class Factors:
    def __init__(self, entries: list[Record]) -> None:
        self._entries = entries
        # All that each was given, whether or not it varies.
        self.settings = [
            {_column(name): x for name, x in entry["parameters"].items()}
            | entry["options"]
            | entry.get("inner", {})
            for entry in entries
        ]
        self._fields = {_column(name) for entry in entries for name in entry["parameters"]}
        names = dict.fromkeys(name for own in self.settings for name in own)
        # The columns besides the strategy, its family and the workers.
        self.varied = sorted(filter(self._varies, names), key=self.is_of_strategy)
        self.shown = [name for name in self.varied if self._is_shown(name)]
        self._namesakes = collections.defaultdict[str, list[int]](list)
        for k, entry in enumerate(entries):
            self._namesakes[entry["label"]].append(k)
        self._shared_labels = {  # those that stand for several strategies
            label
            for label, numbers in self._namesakes.items()
            if _differ(entries[k]["strategy"] for k in numbers)
        }

    def is_of_strategy(self, name: str) -> bool:
        return name in self._fields or name.rpartition("__")[0] in self._fields

    def having(self, name: str) -> list[int]:
        """The configurations to which this factor applies."""
        numbers = (k for k, own in enumerate(self.settings) if name in own)
        return [k for k in numbers if name != "step" or self._entries[k]["family"] not in _STEPLESS]

    def _varies(self, name: str) -> bool:
        """Two kinds of strategy often differ in a field's default, and that is no factor."""
        groups, is_field = collections.defaultdict(list), self.is_of_strategy(name)
        for k in self.having(name):
            groups[is_field and self._entries[k]["family"]].append(self.settings[k][name])
        return any(map(_differ, groups.values()))

    def _is_shown(self, name: str) -> bool:
        """Objects of one class are told apart by their fields, and others as wholes."""
        whole = name if name in self._fields else name.partition("__")[0]
        kinds = (str(self.settings[k][whole]).partition("(")[0] for k in self.having(whole))
        has_parts = any(other.startswith(f"{whole}__") for other in self.varied)
        return (name != whole) == (has_parts and not _differ(kinds))

    def row(self, k: int) -> Record:
        """A factor that the configuration does not have is None."""
        entry, label = self._entries[k], self._entries[k]["label"]
        if label in self._shared_labels:
            label += f" {entry['strategy']}"
        values = {name: self.settings[k].get(name) for name in self.varied}
        return {"strategy": label, "workers": entry["workers"], **values, "family": entry["family"]}

    def values(self, k: int) -> Record:
        """Whatever a plot may put on an axis."""
        entry = self._entries[k]
        names = {"strategy": self.name(k).removesuffix("()"), "family": entry["family"]}
        return names | {"workers": entry["workers"]} | self.settings[k]

    def name(self, k: int) -> str:
        """The user's label, or else the strategy without those of its fields that are factors."""
        entry = self._entries[k]
        if not entry["label"].startswith(entry["strategy"]):
            return entry["label"]
        return self._bare(k) + entry["label"].removeprefix(entry["strategy"])

    def _bare(self, k: int) -> str:
        strategy = self._entries[k]["strategy"]
        if not (call := re.fullmatch(r"(\w+)\((.*)\)", strategy, re.S)):  # a repr of the user's
            return strategy
        kept = (x for x in _arguments(call[2]) if _column(x.partition("=")[0]) not in self.varied)
        return f"{call[1]}({', '.join(kept)})"

    def words(self, k: int, along: Iterable[str] = ()) -> dict[str, str]:
        """What to call each of its factors, apart from those that lie `along` a plot's axes."""
        entry, own = self._entries[k], self.settings[k]
        along = [axis for axis in along if axis in self.values(k)]
        name, namesakes = self.name(k), self._namesakes[entry["label"]]

        def is_fixed_by_label(factor: str) -> bool:
            is_own = name == entry["label"] != entry["strategy"] and self.is_of_strategy(factor)
            return is_own and not _differ(self.settings[other].get(factor) for other in namesakes)

        if is_joined := any(is_fixed_by_label(axis) and axis in self.varied for axis in along):
            name = self._bare(k)  # one line goes through several of the user's labels
        found = {"strategy": name.removesuffix("()")}
        if not is_serial(entry):
            found["workers"] = workers_in_words(entry["workers"])
        for factor in self.shown:
            if factor in own and (is_joined or not is_fixed_by_label(factor)):
                found[factor] = f"{title(factor, '.')}={option_in_words(own[factor])}"
        return {factor: text for factor, text in found.items() if not _is_along(factor, along)}


def title(name: str, joint: str = " ") -> str:
    return name.removeprefix("strategy__").replace("__", joint)


def _is_along(name: str, axes: list[str]) -> bool:
    if name.startswith("strategy__"):
        return name in axes
    axes = ["strategy" if axis == "family" else axis for axis in axes]
    whole = name.partition("__")[0]
    is_whole = name != "strategy" and any(axis.partition("__")[0] == name for axis in axes)
    return name in axes or whole in axes or is_whole


def _arguments(text: str) -> list[str]:
    """Split at the commas that are in no brackets."""
    found, depth = [""], 0
    for character in text:
        depth += (character in "([{<") - (character in ")]}>")
        if character == "," and not depth:
            found.append("")
        else:
            found[-1] += character
    return [each.strip() for each in found if each.strip()]
