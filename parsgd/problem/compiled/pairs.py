"""The mean loss over pairs of a user and an item, with figures for those that are held out."""

import copy
from typing import Self

from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.sampled import UnlabelledRisk
from parsgd.problem.ranking import HeldOutPairs


class PairRisk(UnlabelledRisk):
    test: HeldOutPairs | None = None

    @property
    def bins(self) -> int:
        """A drawn item may lie in any block, so blocks save no time, and learn more slowly."""
        return 1

    def tested_on(self, test: HeldOutPairs) -> Self:
        other = copy.copy(self)
        other.test = test
        return other

    def own_metrics(self, w: Array) -> dict[str, float]:
        return self.test.figures(self.model, self.parts(w)) if self.test else {}

    def identity(self) -> list[Array]:
        return super().identity() + (self.test.identity() if self.test else [])
