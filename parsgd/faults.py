"""Workers that send wrong updates, or leave: `run(..., faults=parsgd.faults.SignFlip(3))`."""

import math

import numpy as np

from parsgd.engine.rounds.faults import Fault
from parsgd.errors import real_number
from parsgd.kernels.compiler import Array
from parsgd.support.arguments import argument, real

__all__ = ["Crash", "Fault", "LittleIsEnough", "Mimic", "SignFlip"]


class SignFlip(Fault):
    """Each faulty worker sends minus the honest mean, times `scale`.

    At a scale of 1, a minority only slows the mean down.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> options = {"faults": parsgd.faults.SignFlip(2, scale=9), "backend": parsgd.Simulator()}
        >>> parsgd.run(problem, parsgd.Synchronous(10), 8, 10, **options).status
        'diverged'
        >>> robust = parsgd.Synchronous(10, merge=parsgd.merges.Median())
        >>> parsgd.run(problem, robust, 8, 10, **options).status
        'finished'
    """

    scale: float = argument(real(above=0), default=1.0)

    def forge(self, honest: Array, own: Array, rng: np.random.Generator) -> Array:
        return -self.scale * honest.mean(0)


class LittleIsEnough(Fault):
    """Each faulty worker sends the honest mean plus so many standard `deviations`.

    That is too near the honest updates to stand out, and always to the same side.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> options = {"faults": parsgd.faults.LittleIsEnough(3), "backend": parsgd.Simulator()}
        >>> robust = parsgd.Synchronous(10, merge=parsgd.merges.Median())
        >>> parsgd.run(problem, robust, 8, 10, **options).objective
        1.08

    Baruch, Baruch and Goldberg (2019).
    """

    deviations: float = argument(real(), default=1.5)

    def forge(self, honest: Array, own: Array, rng: np.random.Generator) -> Array:
        spread = honest.std(0, ddof=1) if len(honest) > 1 else 0
        return honest.mean(0) + self.deviations * spread


class Mimic(Fault):
    """Each faulty worker sends a copy of the first honest worker's update.

    No update is wrong, but where shards differ, a robust merge then follows that one worker.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> options = {"faults": parsgd.faults.Mimic(3), "backend": parsgd.Simulator()}
        >>> robust = parsgd.Synchronous(10, merge=parsgd.merges.Median())
        >>> parsgd.run(problem, robust, 8, 10, **options).objective
        0.49

    Karimireddy, He and Jaggi (2022).
    """

    def forge(self, honest: Array, own: Array, rng: np.random.Generator) -> Array:
        return honest[0]


class Crash(Fault):
    """The faulty workers leave after `at` epochs, and come `back` after so many, if ever.

    They miss every round that ends after `at` and starts before `back`.

    While workers are away, merges go on among the others. One that comes back gets the merged
    weights and the outer optimiser's state, and pays for those bytes. The rows that it missed are
    not counted in `samples`, so the history ends below `epochs`. A server gives those rows to other
    clients instead. A run that missed rows has no time to target under a step that falls to 0 at
    the end, since its shorter budget would pass for speed.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> options = {"faults": parsgd.faults.Crash(2, at=5), "backend": parsgd.Simulator()}
        >>> parsgd.run(problem, parsgd.Synchronous(10), 4, 10, **options).samples / problem.rows
        7.5
    """

    at: float = argument(real(least=0))
    back: float | None = argument(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.back is not None:
            real_number("back", self.back, above=self.at)

    def is_absent(self, start: float, end: float) -> bool:
        return end > self.at and start < (self.back or math.inf)


BUILT_IN = SignFlip, LittleIsEnough, Mimic, Crash
