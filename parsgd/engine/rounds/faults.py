"""The interface of a fault."""

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.support.arguments import argument, whole
from parsgd.support.values import Value


class Fault(Value):
    """What goes wrong with the last `workers` workers of a run. Write `forge`, or `is_absent`.

    A lying worker knows the honest updates of the same merge, at no cost. Checkpoints evaluate the
    workers that are honest and present, or the server. The objective is still that of all rows, the
    faulty workers' too.

    Example:
        >>> class Noise(parsgd.faults.Fault):
        ...     size: float = 1.0
        ...
        ...     def forge(self, honest, own, rng):
        ...         return own + rng.normal(0, self.size, own.shape)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> options = {"faults": Noise(workers=2), "backend": parsgd.Simulator()}
        >>> robust = parsgd.Synchronous(10, merge=parsgd.merges.Median())
        >>> parsgd.run(problem, robust, 8, 10, **options).objective
        0.48
    """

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
