"""The automatic step of a model in Python, whose curvature no formula gives.

One worker takes a hundred batches at each of several steps, with the run's rule, batch
size and staleness. The run takes the largest step that does nearly as well as the best, with a
margin against collapse. A network is fragile at its start, so the run warms up to it.
"""

import dataclasses
import functools
import math
import time
from collections.abc import Callable

import numpy as np

from parsgd.engine.delayed import with_fixed_delay
from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.job import Job
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.communicator import Communicator
from parsgd.engine.rounds.process import Process
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError
from parsgd.kernels.curve import Curve
from parsgd.kernels.parts import pack
from parsgd.problem.python.risk import BatchRisk
from parsgd.problem.rows.division import Shards
from parsgd.rules import SGD

_BATCHES, _FEWEST_ROWS, _MOST_ROWS, _LARGEST_BATCH = 100, 1024, 25_600, 1024
_LONGEST_DELAY = 8  # beyond this, the step is taken to fall like 1 / staleness
_SHORT_DELAY = 3
_POWERS = range(-44, 13)  # of 2, as multiples of the first guess


class _OneWorker(RoundStrategy):
    async def work(self, worker: Worker) -> None:
        await worker.train()


@dataclasses.dataclass
class Trials:
    """The answers do not depend on the seed, so all runs of a study share them."""

    facts: Facts
    risk: BatchRisk
    decays: bool  # whether the run's step will fall
    found: float | None = None  # the step of the trials that were last asked for
    seconds: float = 0.0

    def step(self, batch_size: int, delay: int, most: float = math.inf) -> float:
        began, rule = time.perf_counter(), self.facts.rule
        if rule.has_damping and isinstance(rule, SGD):  # the damping would hide the delay
            rule = SGD(clip=rule.largest_norm)
        facts = dataclasses.replace(self.facts, rule=rule)
        key = Trials, batch_size, delay, self.decays, repr(rule), type(rule), facts.penalty
        tried = self.risk.memo.answer(
            key, lambda: self._search(_job(facts, batch_size, delay), delay)
        )
        self.found = found = min(most, tried)
        self.seconds += time.perf_counter() - began
        return found

    def _search(self, job: Job, delay: int) -> float:
        guess = job.rule.auto_step(0.125, 0.02)
        before = _trial(job, self.risk, None)

        @functools.cache
        def end(power: float) -> float:
            curve = Curve(guess * 2.0**power)
            if delay > 1:
                # Stale updates make the objective swing, so that its last value would be luck.
                # This trial warms up and then calms down, as the run will.
                share = job.rows / job.samples
                curve = curve._replace(warming=5 * share, cold=0.1)
                curve = curve._replace(ending=0.75 * share, is_straight=True)
            return _trial(job, self.risk, curve)

        if delay > 1:
            return guess * 2.0 ** _choose_for_staleness(end, before)
        power = _choose(end, before, self.decays)
        # The step must be at most half of the largest that keeps half of the progress.
        for above in (1, 0.5):
            if before - end(power + above) > (before - end(power)) / 2:
                return guess * 2.0 ** (power + above - 1)
        return guess * 2.0 ** (power - 1)


class TriedCurvature(Curvature):
    """Answers a strategy's questions about the step by trial runs, when they are first asked."""

    local_gain = math.sqrt(2)  # at twice its probed step, one worker often collapses

    def __init__(self, trials: Trials, batch_size: int = 1) -> None:
        self._trials, self._batch = trials, min(batch_size, _LARGEST_BATCH)

    @property
    def of_row(self) -> float:
        return 0.5 / self._trials.step(self._batch, 0)

    @property
    def of_mean(self) -> float:
        return self.of_row

    def in_batches_of(self, rows: int) -> Curvature:
        return TriedCurvature(self._trials, rows)

    def step(self, batch_size: int = 1, staleness: float = 0) -> float:
        # Less noise allows a larger step, until the curvature itself is the limit.
        gain = min(2.0, math.sqrt(batch_size / self._batch))
        delay = min(math.ceil(staleness), _LONGEST_DELAY)
        serial = self._trials.step(self._batch, 0)
        if not delay:
            return serial * gain
        # Trials with delays are erratic, and blind to a network that grows sharper later. So the
        # step is at most half of the serial one at a short delay, and then falls like 1 / delay.
        most = min(serial, serial / 2 * _SHORT_DELAY / delay)
        if delay > _SHORT_DELAY:
            most = min(most, self._trials.step(self._batch, _SHORT_DELAY) * _SHORT_DELAY / delay)
        stale = self._trials.step(self._batch, delay, most)
        return stale * gain / max(1, staleness / _LONGEST_DELAY)


def curve_for_networks(curve: Curve, facts: Facts, batch_size: int, has_noise: bool) -> Curve:
    """These steps, rising over as many updates as a trial has, or a twentieth of the run.

    They then fall in a straight line: a network is limited by its progress more than by noise.
    """
    curve = curve._replace(is_straight=True)
    if curve.warming or not has_noise:
        return curve
    samples = min(_BATCHES * batch_size * facts.workers, facts.samples / 20)
    return curve._replace(warming=facts.rows / samples, cold=0.1)


def _job(facts: Facts, batch_size: int, delay: int) -> Job:
    job = Job.create(
        facts,
        samples=min(max(_BATCHES * batch_size, _FEWEST_ROWS), _MOST_ROWS),
        workers=1,
        seed=0,
        shards=Shards(facts.rows, 1),
        compressor=None,
        strategy=_OneWorker(rule=facts.rule),
        plan=Plan(0.0, batch_size),
        packed_rule=pack(facts.rule, facts.dtype),
        curve=Curve(0.0),
    )
    return with_fixed_delay(job, delay) if delay else job


def _trial(job: Job, risk: BatchRisk, curve: Curve | None) -> float:
    """The objective on a sample of the rows after a trial with these steps, or before any."""
    w = risk.initial(0)
    with risk.in_use(), np.errstate(all="ignore"):
        risk.carry({})
        if curve:  # each trial has a model of its own, since one that diverges spoils its buffers
            job = dataclasses.replace(job, curve=curve, source=risk.source())
            process = Process(job, 0, job.variables(w, np.zeros), Communicator())
            process.resume(job.samples)
            w = process.weights
            risk.carry(job.source.state_of(0).buffers)
        value = risk.trial_value(w) + job.penalty.value(w.astype(float))
    return value if math.isfinite(value) else math.inf


def _choose_for_staleness(end: Callable[[float], float], before: float) -> float:
    """Half of the smallest step that does nearly as well as the best.

    A run stays at its largest step for longer than a trial does, and so has more chances to
    collapse. The range between slow and collapsed is narrow, so half powers are tried too.
    """
    coarse = _choose(end, before, False)
    powers = [coarse + half / 2 for half in range(-2, 2)]
    best = min(map(end, powers))
    nearly = best + max(0.0, min(0.1 * (before - best), 0.05 * abs(best)))
    return next(power for power in powers if end(power) <= nearly) - 1


def _choose(end: Callable[[float], float], before: float, decays: bool) -> int:
    """The step to take, as a power of 2. `end` gives the objective after a trial of one."""
    downwards = range(0, _POWERS.start - 1, -4)
    best = next((power for power in downwards if end(power) < before < math.inf), None)
    if best is None:  # the start is as good as these few batches can make it
        harmless = (power for power in downwards if end(power) <= before + 0.01 * abs(before))
        if before == math.inf or (best := next(harmless, None)) is None:
            raise OptionError(
                "the model's loss or its gradient is NaN or infinite at any step; look for a "
                "division by 0, or a root or logarithm of 0"
            )
        return best
    for stride in (2, -2):
        while best + stride in _POWERS and end(best + stride) < end(best):
            best += stride
    best = min((best - 1, best, best + 1), key=end)
    # On an easy problem noise decides the best step, but a falling step will remove that.
    progress = before - end(best)
    nearly = end(best) + (min(0.05 * progress, 0.1 * abs(end(best))) if decays else 0)
    while best + 1 in _POWERS and end(best + 1) < nearly:
        best += 1
    # Without noise, several steps can all reach the optimum. Rounding must not choose among them,
    # so the smallest wins, which is the furthest from oscillating.
    while best - 1 in _POWERS and abs(end(best - 1) - end(best)) < 1e-12 * progress:
        best -= 1
    return best
