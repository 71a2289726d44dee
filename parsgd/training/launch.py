"""Checks the arguments of a run, and turns them into a job before any worker starts."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from parsgd.backends import Backend
from parsgd.engine.facts import Facts
from parsgd.engine.fitness import check_rule, settled, suits_scale
from parsgd.engine.job import Job
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.strategy import Strategy, compressor_of, to_tune
from parsgd.engine.updates.rule_vetting import check_state_use
from parsgd.errors import OptionError, whole_number
from parsgd.kernels.compiler import Array
from parsgd.kernels.parts import pack
from parsgd.kernels.rows import PairRows
from parsgd.machines import Machine
from parsgd.problem.compiled.conditioning import COLUMNS, needs
from parsgd.problem.problem import Problem
from parsgd.problem.risk import Risk
from parsgd.problem.rows.division import Shards
from parsgd.problem.shards import NamedShards, divide_rows
from parsgd.rules import Rule
from parsgd.schedules import Auto, Schedule, as_schedule
from parsgd.steps.choice import Steps, steps_for
from parsgd.steps.preconditioning import Preconditioned, precondition
from parsgd.training.budget import affordable_epochs, most_epochs, samples_in
from parsgd.training.options import Options
from parsgd.training.ordering import choose_sampling, placed


class Resumed(NamedTuple):
    """Where a later stage of a run starts."""

    w: Array
    bends: Array | None = (
        None  # if its variables are to follow the curvature; see `TrainingRows.bends`
    )


@dataclasses.dataclass(frozen=True)
class Launch:
    """A run that is ready to start. `job` holds everything that the back end needs."""

    problem: Problem
    options: Options
    backend: Backend
    job: Job
    steps: Steps
    preparation_seconds: float  # includes any move of the data to shared memory
    preconditioned: Preconditioned | None  # if so, the job's weights are in other variables
    start: Array  # the first weights, in the user's variables
    moved_rows: Array | None  # the row at each of the job's places, if they were shuffled
    seconds_of_call: float | None = None  # if `max_seconds` limits this call, and not the whole run

    def resumable(self) -> "Launch":
        return dataclasses.replace(self, job=dataclasses.replace(self.job, is_resumable=True))

    @property
    def is_automatic(self) -> bool:
        return as_schedule(self.options.step).automatic() is not None

    @property
    def has_uneven_columns(self) -> bool:
        """Whether the workers train on columns whose scales slow them down."""
        are_rescaled = self.preconditioned and self.preconditioned.variables.columns is not None
        takes_step = self.job.strategy.takes_step
        return takes_step and COLUMNS in needs(self.problem.risk) and not are_rescaled

    def for_workers(self, w: Array) -> Array:
        v = self.preconditioned.variables.from_user(w) if self.preconditioned else w
        return v.astype(self.job.dtype, copy=False)

    def for_user(self, v: Array) -> Array:
        return self.preconditioned.variables.to_user(v) if self.preconditioned else v


def check_backend(backend: Any) -> Backend:
    if isinstance(backend, Machine):
        raise OptionError("a machine is no back end; give backend=parsgd.Simulator(machine=...)")
    if not isinstance(backend, Backend):
        raise OptionError(f"backend must be one such as parsgd.Simulator(), not {backend!r}")
    return backend


def check_callback(callback: Any) -> None:
    if callback is not None and not callable(callback):
        raise OptionError(f"callback must be a function, not {callback!r}")


def check_strategy(strategy: Any) -> Strategy:
    if isinstance(strategy, type) and issubclass(strategy, Strategy):
        raise OptionError(f"strategy needs an instance: write {strategy.__name__}()")
    if not isinstance(strategy, RoundStrategy | SampleStrategy):
        raise OptionError(f"strategy must be one such as parsgd.Hogwild(), not {strategy!r}")
    if not isinstance(strategy.rule, Rule):
        raise OptionError(
            f"rule must be one such as parsgd.Adagrad() or parsgd.TorchOptimizer(make), "
            f"not {strategy.rule!r}"
        )
    return strategy


def count_workers(strategy: Strategy, workers: Any, backend: Backend, shards: Any = None) -> int:
    if workers is None and isinstance(shards, NamedShards) and strategy.parallel:
        workers = shards.workers
    if workers is None:
        return backend.default_workers(strategy) if strategy.parallel else 1
    if whole_number("workers", workers, most=backend.most_workers) > 1 and not strategy.parallel:
        name = type(strategy).__name__
        raise OptionError(f"{name} has one worker, not {workers}; try Hogwild or Synchronous")
    return int(workers)


def prepare_launch(
    problem: Problem,
    strategy: Strategy,
    workers: int,
    options: Options,
    backend: Backend,
    initial: Any = None,
    resumed: Resumed | None = None,
) -> Launch:
    """Put the data where the workers will read it, and decide every "auto" of the run."""
    _check_combination(problem, strategy, workers, options)
    problem.risk.vet()
    problem.distribute(workers, options.shards, options.seed, backend.ranks())
    began, schedule = time.perf_counter(), as_schedule(options.step)
    problem.risk.refresh()
    bends = resumed.bends if resumed else None
    changed = preconditioned(problem, strategy, schedule, backend.from_reporter, bends)
    seconds = time.perf_counter() - began if changed else 0
    risk = changed.risk if changed else problem.risk

    start = resumed.w if resumed else _start(problem, changed, initial, int(options.seed))
    is_warm, warm_start = initial is not None or resumed is not None, None
    facts = _facts(problem, changed, strategy, workers, options, is_warm)
    if is_warm and schedule.automatic():
        warm_start = changed.variables.from_user(start) if changed else start.astype(float)
    steps = steps_for(facts, strategy, schedule, risk, changed is not None, warm_start)
    job = _job(facts, strategy, steps, risk, options, backend)
    backend.check(job)

    # This comes last, so that a run that is refused does not copy its data first.
    began = time.perf_counter()
    job, moved = placed(job, risk, backend.shares_memory(job.processes))
    seconds += time.perf_counter() - began
    return Launch(problem, options, backend, job, steps, seconds, changed, start, moved)


def preconditioned(
    problem: Problem,
    strategy: Strategy,
    schedule: Schedule,
    agree: Callable[[Any], Any] = lambda own: own,
    bends: Array | None = None,
) -> Preconditioned | None:
    """The problem in the variables that a run will train, unless those are the user's."""
    automatic = schedule.automatic()
    if not (automatic and automatic.precondition and strategy.gains_from_rescaling):
        return None
    risk = problem.risk
    if bends is not None:
        rows = problem.on_rows().rows
        risk = problem.on_rows().but(rows=dataclasses.replace(rows, bends=bends))
    return precondition(risk, problem.penalty, strategy.rule, agree)


def _check_combination(
    problem: Problem, strategy: Strategy, workers: int, options: Options
) -> None:
    if names := to_tune(strategy):
        raise OptionError(f'{names[0]}="tune" needs several runs, so it works only in compare')
    if not strategy.takes_step and as_schedule(options.step) != Auto():
        raise OptionError(f"{strategy!r} has no step to choose; leave `step` out")
    if strategy.rule.remembers_rows and not problem.model.linear:
        raise OptionError(f"{strategy.rule!r} keeps a slope per row, so it needs a linear model")
    if options.shards != "random" and not strategy.in_rounds:
        raise OptionError(f"{strategy!r} has no shards: its workers share all the rows")
    if strategy.in_rounds and strategy.has_server and workers > problem.rows:
        raise OptionError(f"{strategy!r} needs a row for each worker; there are {problem.rows}")
    if options.sampling == "blocks" and not isinstance(problem.on_rows().rows.data.X, PairRows):
        raise OptionError('only ratings can be visited in "blocks"')
    if options.sampling == "blocks" and options.shards != "random":
        raise OptionError('ratings in "blocks" can have only random shards')
    if options.faults and not (strategy.in_rounds and hasattr(strategy, "merge")):
        raise OptionError(
            f"faults reach a run through its strategy's `merge`, and {strategy!r} has none; use "
            "Synchronous, OuterMomentum, DiLoCo, Federated, Scaffold or FedBuff"
        )
    if options.faults and options.faults.workers >= workers:
        raise OptionError(f"{options.faults!r} leaves no sound worker among the run's {workers}")
    check_state_use(strategy.rule, problem.dtype)


def _start(problem: Problem, changed: Preconditioned | None, initial: Any, seed: int) -> Array:
    if changed and initial is None:
        return changed.start(seed)
    w, buffers = problem.start_at(initial, seed, np.float64 if changed else problem.dtype)
    problem.risk.carry(buffers)
    return w


def _facts(
    problem: Problem,
    changed: Preconditioned | None,
    strategy: Strategy,
    workers: int,
    options: Options,
    is_warm: bool,
) -> Facts:
    risk, penalty = problem.risk, problem.penalty
    if changed:
        risk = changed.risk
        penalty = changed.variables.penalty(penalty)
    shards = Shards(problem.rows, workers)
    if strategy.in_rounds:
        shards = divide_rows(problem, options.shards, workers, int(options.seed))
    return Facts(
        rows=problem.rows,
        workers=workers,
        samples=samples_in(most_epochs(problem.rows, options), problem.rows),
        seed=int(options.seed),
        shards=shards,
        model=risk.model,
        loss=risk.loss,
        penalty=penalty,
        rule=strategy.rule.for_model(risk.model, risk.dtype),
        compressor=compressor_of(strategy),
        is_warm=is_warm,
        tolerance=options.own_tolerance,
        source=risk.source(),
    )


def _job(
    facts: Facts, strategy: Strategy, steps: Steps, risk: Risk, options: Options, backend: Backend
) -> Job:
    plan = strategy.plan(facts, steps.curvature)
    if not isinstance(plan, Plan):
        raise OptionError(f"{type(strategy).__name__}.plan must return a parsgd.Plan, not {plan!r}")
    plan = settled(facts, strategy, plan)
    epochs = affordable_epochs(facts, strategy, plan, risk.cheap_writes, options)
    shards = dataclasses.replace(facts.shards, are_whole=plan.whole_shards)
    facts = dataclasses.replace(facts, samples=samples_in(epochs, facts.rows), shards=shards)
    check_rule(facts, strategy, plan)
    curve = steps.curve(facts, plan, not options.can_converge and options.max_seconds is None)
    corrects_steps = isinstance(strategy, RoundStrategy) and strategy.corrects_steps(facts)
    sampling = choose_sampling(facts, strategy, plan, risk, options, backend.simulated)
    may_scale = options.penalty_form == "auto" and not corrects_steps
    return Job.create(
        facts,
        strategy=strategy,
        plan=plan,
        packed_rule=pack(strategy.rule, facts.dtype),
        curve=curve,
        reach=steps.reach(plan),
        is_scaled=may_scale and suits_scale(facts, strategy, plan, curve.step),
        corrects_steps=corrects_steps,
        sampling=sampling,
        block_rows=facts.rows // risk.bins**2 if sampling == "blocks" else 0,
        diagnose=bool(options.diagnose or options.trace),
        trace=bool(options.trace),
        gradient_cost=float(options.gradient_cost),
        straggler=float(options.straggler),
        faults=options.faults,
    )
