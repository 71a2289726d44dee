import dataclasses
from typing import ClassVar

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.merges.choice import as_merge
from parsgd.rules import AdamW, Rule
from parsgd.strategies.outer_momentum import OuterMomentum
from parsgd.support.arguments import argument, real, whole


class DiLoCo(OuterMomentum):
    """Many local steps of AdamW, and then one outer step of Nesterov momentum.

    With D the workers' mean of (weights before the round − weights after it):

        m ← momentum·m + D
        w ← w − outer_step·(D + momentum·m)

    AdamW's state stays on each worker from round to round.

    Streaming DiLoCo cuts the weights into equal `fragments`, which take that step in turn, one
    every local_steps / fragments steps. A fragment's D is sent `delay` steps before it is needed,
    and travels while the workers compute. Then local ← mixing·local + (1 − mixing)·global.

    The outer momentum needs some dozens of rounds to settle, so give a short run fewer local steps.
    The fragments follow the order of `problem.layout`, and `delay` must be less than local_steps /
    fragments. With `mixing=0`, a fragment drops the steps that were taken during the delay. A
    compressor applies to each fragment as one vector, so `PowerSGD` gains nothing with several.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategy = parsgd.DiLoCo(local_steps=24, fragments=2, delay=4, mixing=0.5)
        >>> parsgd.run(problem, strategy, workers=2, epochs=5).objective
        0.43

    Douillard et al. (2023, 2025).
    """

    local_steps: int | str = 100
    momentum: float = 0.9
    outer_step: float = 0.7
    rule: Rule = dataclasses.field(default=AdamW(), kw_only=True)
    fragments: int = argument(whole(), default=1, kw_only=True)
    delay: int = argument(whole(least=0), default=0, kw_only=True)
    mixing: float = argument(real(least=0, below=1), default=0, kw_only=True)

    command: ClassVar[str] = "diloco"
    weighs_shards: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        if (self.fragments, self.delay, self.mixing) == (1, 0, 0):
            await super().work(worker)
        else:
            await self._stream(worker)

    async def _stream(self, worker: Worker) -> None:
        w, state, merge = worker.weights, worker.state, as_merge(self.merge)
        shared = state.setdefault("global", w.copy())
        counted = state.setdefault("counted", np.zeros(self.fragments))  # since each was last sent
        while not worker.finished or "sent" in state:
            k = state.setdefault("fragment", 0)
            part, steps = self._share(k, w.size), self._share(k, worker.settings["local_steps"])
            await worker.train(
                self.delay if "sent" in state else steps.stop - steps.start - self.delay
            )
            counted += worker.counted
            if "sent" not in state:
                state["sent"] = merge.start_merge(worker, w[part] - shared[part], counted[k], k)
                counted[k] = 0
                continue
            change = await merge.finish_merge(worker, state.pop("sent"), k)
            local, w[part] = w[part].copy(), shared[part]
            worker.descend(-change, self.outer_step, part)
            shared[part] = w[part]
            if self.mixing and worker.is_present:
                w[part] += self.mixing * (local - w[part])
            state["fragment"] = (k + 1) % self.fragments

    def _share(self, fragment: int, total: int) -> slice:
        return slice(total * fragment // self.fragments, total * (fragment + 1) // self.fragments)

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        plan = super().plan(facts, curvature)
        if self.fragments > facts.size:
            raise OptionError(f"{self!r} has more fragments than the {facts.size:,} weights")
        if self.delay >= (plan.local_steps or 0) // self.fragments:
            raise OptionError(
                f"one fragment must arrive before the next is sent, so {self!r} needs at least "
                f"{(self.delay + 1) * self.fragments:,} local steps, and has {plan.local_steps:,}"
            )
        return plan
