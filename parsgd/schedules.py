"""Step sizes over time. Time is counted in epochs, so it means the same for every strategy."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.errors import OptionError, flag, real_number
from parsgd.kernels.curve import Curve, fill_steps
from parsgd.support.arguments import argument, real, whole
from parsgd.support.values import Value

__all__ = [
    "Auto",
    "Constant",
    "Cosine",
    "EpochDecay",
    "InverseTime",
    "LinearScaling",
    "Quadratic",
    "Schedule",
    "Warmup",
]

_MOST_POINTS = 200_000  # at which a function is tabulated


@dataclasses.dataclass(frozen=True)
class RunFacts:
    """What a schedule may ask about the run that it serves."""

    epochs: float
    has_horizon: bool  # False if the run may stop before its last epoch
    decays: bool  # False if the gradients have no noise, so that the step need not fall
    batch: int  # the rows in one update, over all workers
    safe_step: Callable[[], float]  # computes the automatic first step
    rows: int
    own_batch: int  # the rows in one worker's part of an update


class Schedule(Value):
    """The base of the schedules, which give the learning rate after t epochs.

    `step=` also takes a number, or any function of t. A batch takes the step at its first row. A
    function is tabulated before the run, at the start of each batch. In a run of over 200,000
    updates, that is at about as many places, with straight lines between them.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, epochs=5, step=lambda t: 0.01 / (1 + t)).objective
        0.48
    """

    def curve(self, run: RunFacts) -> Curve:
        raise NotImplementedError

    def automatic(self) -> "Auto | None":
        """The automatic step that this schedule is, or is built on."""
        return None

    def at(self, epoch: float, epochs: float = 20) -> float:
        """The step after `epoch` epochs of a run that lasts `epochs`.

        The step of `Auto` depends on the data, so for it this is a multiple of the automatic step.
        """
        out, rows = np.empty(1), 1 << 30
        curve = self.curve(RunFacts(epochs, True, True, 1, lambda: 1.0, rows, 1))
        fill_steps(curve, rows, round(epoch * rows), 1, out)
        return float(out[0])


class Constant(Schedule):
    """The same step throughout.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, epochs=5, step=parsgd.schedules.Constant(0.001)).objective
        0.48
    """

    step: float = argument(real(above=0))

    def curve(self, run: RunFacts) -> Curve:
        return Curve(float(self.step))


class InverseTime(Schedule):
    """step / (1 + t / epochs) ** power.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, epochs=5, step=parsgd.schedules.InverseTime(0.01)).objective
        0.48
    """

    step: float = argument(real(above=0))
    epochs: float = argument(real(above=0), default=1.0)
    power: float = argument(real(above=0), default=1.0)

    def curve(self, run: RunFacts) -> Curve:
        return Curve(float(self.step), slowing=1 / self.epochs, power=float(self.power))


class EpochDecay(Schedule):
    """The step is multiplied by `factor` after each epoch, as in the Hogwild paper.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> step = parsgd.schedules.EpochDecay(0.01, factor=0.5)
        >>> parsgd.run(problem, epochs=5, step=step).objective
        0.48
    """

    step: float = argument(real(above=0))
    factor: float = argument(real(above=0, most=1), default=0.9)

    def curve(self, run: RunFacts) -> Curve:
        return Curve(float(self.step), factor=float(self.factor))


class Quadratic(Schedule):
    """step · (1 − progress)², which reaches 0 at the end of the last epoch.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, epochs=5, step=parsgd.schedules.Quadratic(0.01)).objective
        0.48
    """

    step: float = argument(real(above=0))

    def curve(self, run: RunFacts) -> Curve:
        return Curve(float(self.step), ending=1 / run.epochs)


class Cosine(Schedule):
    """Half a wave of a cosine, from `step` at the start to `end` at the end of the run.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, epochs=5, step=parsgd.schedules.Cosine(0.01)).objective
        0.48
    """

    step: float = argument(real(above=0))
    end: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        real_number("end", self.end, least=0, most=self.step)

    def curve(self, run: RunFacts) -> Curve:
        return Curve(float(self.step), waning=1 / run.epochs, floor=self.end / self.step)


class Function(Schedule):
    """What a plain function as `step` stands for. It takes the epochs done, and returns the step.

    Compiled loops cannot call it, so it is tabulated before the run: at the start of every batch,
    or at fewer places in a run of very many.
    """

    function: Callable[[float], float]
    number: int = 1  # tells functions of one name apart

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"{name}(epochs)" + (f" #{self.number}" if self.number > 1 else "")

    def at(self, epoch: float, epochs: float = 20) -> float:
        step: Any = self.function(epoch)
        step = step.item() if getattr(step, "ndim", None) == 0 else step
        return real_number(f"the step after {epoch:g} epochs", step, least=0)

    def curve(self, run: RunFacts) -> Curve:
        if run.epochs > _MOST_POINTS / 2:
            raise OptionError(f"a function as step needs `epochs`, at most {_MOST_POINTS // 2:,}")
        samples = round(run.epochs * run.rows)
        grain = run.own_batch * math.ceil(samples / run.own_batch / _MOST_POINTS)
        times: list[float] = []
        for epoch in range(math.ceil(run.epochs)):
            end = min(run.rows, samples - epoch * run.rows)
            times += [epoch + within / run.rows for within in range(0, end, grain)]
            # Just before the end, since a function may jump there, or not reach so far.
            last = min(run.rows, -(-end // grain) * grain) / run.rows
            times.append(min(epoch + last, run.epochs) * (1 - 1e-12))
        table = np.array([self.at(time) for time in times])
        if not table.any():
            raise OptionError(f"the step function {self!r} is 0 throughout the run")
        return Curve(float(table.max()), table=table / table.max(), grain=grain)


class Auto(Schedule):
    """The automatic learning rate: `scale` times a first step that suits the run.

    That step is half the inverse curvature of a typical row, adjusted for the batch size, the
    staleness, the merge, the model and the rule. It is `result.settings["first_step"]`. A model in
    Python is probed instead, as `BatchModel` describes.

    The step falls like `Quadratic`. If `horizon` is False or the run can stop early, it falls like
    `InverseTime` instead. It stays constant for methods whose gradients have no noise, such as SAGA
    and gradient descent, unless the loss has a corner.

    One step cannot suit a year, a price and a ratio at once. So a run does these things where the
    data needs them, and `problem.notes` says so:

    - It trains on centred and scaled columns, and for real targets on scaled ones. The penalty is
      carried along, so the objective, its optimum and the units of the weights stay yours. Without
      an intercept, columns are only scaled. So are the rare columns of sparse data, which stay
      sparse. This takes one more copy of X. The targets are always scaled for an MLP, and, without
      a note, for an adaptive rule such as Adagrad or Adam, whose `epsilon` then applies to the
      scaled gradients.
    - It rotates correlated columns into uncorrelated ones. That applies to linear and softmax
      models without L1, and to at most 1,000 columns that most rows hold.
    - It starts the intercept at the best constant.
    - It shortens the step of a row that is so long, or so heavily weighted, that it would
      overshoot. This stops as the step falls. Where the step is constant, as for SAGA, it is
      instead made short enough for the longest row.

    `result.settings["preconditioned"]` tells whether this happened. `first_step`, `disagreement`
    and the weights that a strategy's own code sees are then in the scaled variables. For a model of
    your own, the rescaling is tried out first, and is left out if it would change the objective.

    With `precondition=False`, any other schedule, or a rule with `clip`, a run trains on the data
    as it is, and warns if the columns' scales will make that slow.

    Example:
        >>> X, y = parsgd.make_dense(2_000, 3)
        >>> problem = parsgd.Problem(X * [1, 1e3, 1e6] + 2_000, y, loss="squared")
        >>> result = parsgd.run(problem, epochs=20, step=parsgd.schedules.Auto(scale=0.5))
        >>> result.settings["preconditioned"], result.objective
        (True, 0.49)
    """

    scale: float = argument(real(above=0), default=1.0)
    horizon: bool = argument(flag, default=True)
    precondition: bool = argument(flag, default=True)

    def automatic(self) -> "Auto":
        return self

    def curve(self, run: RunFacts) -> Curve:
        step = float(self.scale * run.safe_step())
        if not run.decays:
            return Curve(step)
        return (Quadratic if self.horizon and run.has_horizon else InverseTime)(step).curve(run)


def _warmed(name: str, given: object) -> object:
    """A function is kept as a schedule, whose `repr` has no address."""
    schedule = as_schedule(given)
    return schedule if isinstance(schedule, Function) else given


class Warmup(Schedule):
    """Another schedule, ramped up from `start` times its value over the first `epochs`.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> step = parsgd.schedules.Warmup(parsgd.schedules.Cosine(0.01), epochs=0.5)
        >>> parsgd.run(problem, epochs=5, step=step).objective
        0.48
    """

    schedule: Schedule | float | str = argument(_warmed, default="auto", converts=True)
    epochs: float = argument(real(above=0), default=1.0)
    start: float = argument(real(least=0, most=1), default=0.0)

    def automatic(self) -> Auto | None:
        return as_schedule(self.schedule).automatic()

    def curve(self, run: RunFacts) -> Curve:
        curve = as_schedule(self.schedule).curve(run)
        return curve._replace(warming=1 / self.epochs, cold=float(self.start))


def _scalable(name: str, given: object) -> None:
    if isinstance(as_schedule(given), Auto):
        raise OptionError("'auto' allows for the batch size already; give a number")


class LinearScaling(Schedule):
    """`schedule` suits batches of `batch_size`. A batch k times as large gets k times the step.

    The step rises to that value over the first `warmup` epochs, as in Goyal et al. (2017).

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> step = parsgd.schedules.LinearScaling(parsgd.schedules.Cosine(0.01), warmup=1)
        >>> parsgd.run(problem, parsgd.Sequential(batch_size=16), epochs=5, step=step).objective
        0.48
    """

    schedule: Schedule | float = argument(_scalable)
    batch_size: int = argument(whole(), default=1)
    warmup: float = argument(real(least=0), default=5.0)

    def curve(self, run: RunFacts) -> Curve:
        curve, k = as_schedule(self.schedule).curve(run), run.batch / self.batch_size
        curve = curve._replace(step=curve.step * k)
        return (
            curve._replace(warming=1 / self.warmup, cold=1 / k) if self.warmup and k > 1 else curve
        )


def as_schedule(step: Any) -> Schedule:
    if isinstance(step, Schedule):
        return step
    if isinstance(step, str) and step == "auto":
        return Auto()
    if isinstance(step, numbers.Real):
        return Constant(real_number("step", step, above=0))
    if callable(step) and not isinstance(step, type):
        return Function(step)
    raise OptionError(
        f"step must be 'auto', a number, a function or one of parsgd.schedules, not {step!r}"
    )
