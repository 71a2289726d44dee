"""The interface of a fault."""

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.support.arguments import argument, whole
from parsgd.support.values import Value


class Fault(Value):
    """What goes wrong with the last `workers` workers of a run. Write `forge`, or `is_absent`."""

    workers: int = argument(whole())

    def forge(self, honest: Array, own: Array, rng: np.random.Generator) -> Array:
        """Return what the faulty workers send: one vector for all of them, or a row for each.

        `honest` has a row for each honest update of this merge, and `own` those that the faulty
        workers should have sent. An update is a mean gradient, or the weights before the local
        steps minus those after.
        """
        return own

    def is_absent(self, start: float, end: float) -> bool:
        """Whether the faulty workers miss the work between these two times, in epochs."""
        return False

    @property
    def lies(self) -> bool:
        return type(self).forge is not Fault.forge
