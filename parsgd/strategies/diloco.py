import dataclasses
from typing import ClassVar

from parsgd.rules import AdamW, Rule
from parsgd.strategies.outer_momentum import OuterMomentum


class DiLoCo(OuterMomentum):
    """Many local steps of AdamW, and then one outer step of Nesterov momentum.

    With D the workers' mean of (weights before the round − weights after it):

        m ← momentum·m + D
        w ← w − outer_step·(D + momentum·m)

    AdamW's state stays on each worker from round to round.

    Douillard et al. (2023).
    """

    local_steps: int | str = 100
    momentum: float = 0.9
    outer_step: float = 0.7
    rule: Rule = dataclasses.field(default=AdamW(), kw_only=True)

    command: ClassVar[str] = "diloco"
