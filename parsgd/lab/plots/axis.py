"""Where each configuration lies along the axis of one factor."""

import math
from collections.abc import Iterable
from typing import Any

from parsgd.errors import one_of
from parsgd.lab.analysis.study import Study
from parsgd.support.drawing import plain
from parsgd.support.words import option_in_words


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


class Axis:
    """Numbers come in their order. Words and objects follow, as they were given."""

    def __init__(self, study: Study, factor: str, numbers: Iterable[int] | None = None) -> None:
        """For these configurations, or for all."""
        given = {k: study.factors.values(k) for k in numbers or study.table.index}
        known = [*study.factors.varied, *(name for own in given.values() for name in own)]
        one_of("factor", factor, dict.fromkeys(known))
        self.values = {k: own[factor] for k, own in given.items() if factor in own}
        sizes = sorted({x for x in self.values.values() if is_number(x)})
        self.is_numeric = bool(sizes)
        self.levels = list(dict.fromkeys([*sizes, *self.values.values()]))

    def level(self, k: int) -> int:
        return self.levels.index(self.values[k])

    def place(self, k: int) -> float:
        """On a line plot, or NaN if it has no place there."""
        if k not in self.values:
            return math.nan
        if self.is_numeric:
            return self.values[k] if is_number(self.values[k]) else math.nan
        return self.level(k)

    def labels(self) -> list[str]:
        return [plain(option_in_words(level)) for level in self.levels]

    def slant(self) -> dict[str, Any]:
        """Keywords for labels along the bottom, which would overlap if they were long and level."""
        return {"rotation": 20, "ha": "right"} if sum(map(len, self.labels())) > 40 else {}
