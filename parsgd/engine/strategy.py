"""What the two kinds of strategy have in common."""

import dataclasses
from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.compression import Compressor
from parsgd.rules import SGD, Rule
from parsgd.support.values import Value


class Strategy(Value):
    """Decides when workers read and write. Subclass `RoundStrategy` or `SampleStrategy`.

    Annotated attributes become its arguments, after which comes the keyword `rule`. A subclass with
    a new `work` inherits neither `weighs_shards` nor `Access.scalable`. `Plan` has an example.

    Attributes:
        parallel: False if it always has one worker.
        has_noise: False if it converges at a constant step.
        takes_step: False if it has no step to choose.
        weighs_shards: True if its merge allows for `worker.importance`. Otherwise gradients and
            local steps are scaled by that.
    """

    rule: Rule = dataclasses.field(default=SGD(), kw_only=True)

    in_rounds: ClassVar[bool]
    parallel: ClassVar[bool] = True
    has_noise: ClassVar[bool] = True
    takes_step: ClassVar[bool] = True
    weighs_shards: ClassVar[bool] = False
    # False in a subclass that has a new loop, but its parent's `plan` and `access`.
    planned_for_its_loop: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        """What a parent says about its loop does not hold for another loop."""
        super().__init_subclass__()
        own = vars(cls).keys()
        if own & {"work", "serve", "share"}:
            cls.planned_for_its_loop = False
            if "weighs_shards" not in own:
                cls.weighs_shards = False
        if own & {"plan", "access"}:
            cls.planned_for_its_loop = True

    @property
    def has_server(self) -> bool:
        """Whether one more process runs the method `serve`."""
        return hasattr(self, "serve")

    @property
    def gains_from_rescaling(self) -> bool:
        """Whether the automatic step may change the variables. A rule clips in the user's own."""
        return self.rule.largest_norm is None

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        """Describe the strategy for one run, or raise `OptionError` if it does not suit that."""
        raise NotImplementedError

    def known_limit(self, facts: Facts, plan: Plan) -> str:
        """Why this run of several workers ends beside the optimum, and a remedy; or nothing."""
        return ""

    def needs_falling_step(self, rule: Rule) -> bool:
        """Whether the automatic step must decay for the run to converge."""
        return self.has_noise and rule.decays

    def trains_locally(self, plan: Plan) -> bool:
        """Whether a worker's rule sees the gradients of that worker's rows alone."""
        return not plan.exchanges_gradients


def compressor_of(strategy: Strategy) -> Compressor | None:
    found = getattr(strategy, "compress", None)
    return found if isinstance(found, Compressor) else None


def to_tune(strategy: Strategy) -> list[str]:
    """The arguments that are "tune". `compare` searches for whole numbers to put there."""
    values = ((field.name, getattr(strategy, field.name)) for field in dataclasses.fields(strategy))
    return [name for name, value in values if isinstance(value, str) and value == "tune"]
