"""Checks that keep a run honest about its fit."""

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.problem.constant import best_constant
from parsgd.problem.problem import Problem
from parsgd.steps.correlation import are_correlated
from parsgd.steps.variables import ChangeOfVariables
from parsgd.training.budget import grows_for_small_data
from parsgd.training.launch import Launch
from parsgd.training.limits import known_limit

_PROBE_ITERATIONS = 12
_UNFINISHED = 0.01  # the share of the best constant's loss by which a default run may miss
_CHEAP_TO_CHECK = 5e6  # stored values


def has_stalled(problem: Problem, w: Array, objective: float, tolerance: float) -> bool:
    """Whether the objective changes little although it could still fall far."""
    if not problem.risk.has_targets:  # nothing says how far is far
        return False
    baseline = best_constant(problem.risk).loss
    far = np.clip(0.1 * abs(objective), 1e-3 * abs(baseline), 0.02 * abs(baseline))
    return _lowest_nearby(problem, w) < objective - max(10 * tolerance * abs(objective), far)


def _lowest_nearby(problem: Problem, w: Array) -> float:
    """The objective after a few iterations of L-BFGS in standardised variables."""
    from scipy import optimize

    variables = ChangeOfVariables.create(problem.risk, problem.penalty)
    unit, lowest = abs(best_constant(problem.risk).loss) or 1.0, np.inf

    def value_and_gradient(v: Array) -> tuple[float, Array]:
        nonlocal lowest
        tried = variables.to_user(v)
        lowest = min(lowest, value := problem.value_at(tried))
        return value / unit, variables.gradient(problem.gradient_at(tried)) / unit

    limits = {"maxiter": _PROBE_ITERATIONS, "maxfun": 2 * _PROBE_ITERATIONS}
    with np.errstate(all="ignore"):
        start = variables.from_user(w)
        optimize.minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", options=limits)
    return lowest


def _may_be_unfinished(launch: Launch, last: dict[str, float], baseline: float) -> bool:
    """Whether a run whose length the user left to us is worth a check, which takes 50 passes."""
    if not grows_for_small_data(launch.options) or last["epochs"] < launch.job.epochs:
        return False
    if "duality_gap" in last:
        return last["duality_gap"] > _UNFINISHED * baseline
    risk = launch.problem.risk
    # Under an L1 penalty, correlated columns are left as they are, and may be very slow.
    is_doubtful = launch.problem.l1 > 0 and are_correlated(risk)
    return risk.model.convex and (risk.entries <= _CHEAP_TO_CHECK or is_doubtful)


def describe_trouble(
    launch: Launch, status: str, w: Array, history: list[dict[str, float]], stalled: bool
) -> str:
    """What the user should know about a run that has ended, with a remedy; or else nothing."""
    objectives = [point["objective"] for point in history]
    problem, job, first, last = launch.problem, launch.job, objectives[0], objectives[-1]
    if status == "diverged":
        smaller = (
            "schedules.Auto(0.1)" if launch.is_automatic else f"a step below {job.curve.step:.3g}"
        )
        return (
            f"{job.strategy!r} diverged: the objective went from {first:.4g} to {last:.4g}. "
            f"Try {smaller}{_or_automatic(launch)}"
        )
    if status == "interrupted":
        return ""
    loss, baseline = (
        last - problem.penalty.value(w.astype(np.float64)),
        best_constant(problem.risk).loss,
    )
    # If one class has all the weight, the constant's loss is 0, which no finite model reaches.
    slack = 1e-9 if problem.classes is None else 1e-2
    if doubt := problem.risk.doubt_about(loss, baseline):
        return doubt
    if loss > baseline + 1e-3 * abs(baseline) and loss > slack * abs(problem.objective()):
        other = "a smaller step" if last > min(objectives) else "a larger step"
        remedies = f"more epochs, or {other}"
        if not problem.intercept:
            remedies += ", or an intercept"
        if not job.strategy.takes_step:
            remedies = "more epochs, a larger l2, or another strategy"
        return (
            f"the model fits worse than the best constant: its mean loss is {loss:.4g}, and the "
            f"constant's is {baseline:.4g}. Try {remedies}{_or_automatic(launch)}"
            + (f". Besides, {limit}" if (limit := known_limit(job)) else "")
        )
    is_loose = history[-1].get("duality_gap", 0) > 0.25 * baseline
    if is_loose or _may_be_unfinished(launch, history[-1], baseline):
        lowest = _lowest_nearby(problem, w)
        if last - lowest > _UNFINISHED * abs(baseline) > 0:
            return (
                f"the run has not converged: its objective is {last:.4g}, and {lowest:.4g} or less "
                f"is possible. {known_limit(job) or 'Give it more epochs'}{_or_automatic(launch)}"
            )
    if stalled and status != "converged":
        return (
            "the run has stalled: an epoch changes the objective by less than the tolerance, "
            f"but it can still fall well below {last:.4g}. Try a larger step{_or_automatic(launch)}"
        )
    options = launch.options
    if status == "finished" and options.tolerance and not (options.epochs or options.max_seconds):
        if history[-1]["epochs"] >= options.budget:
            return (
                f"the tolerance was not met in {options.budget:,} epochs; give more with `epochs`"
            )
    return known_limit(job)


def _or_automatic(launch: Launch) -> str:
    if not launch.has_uneven_columns:
        return ""
    if launch.is_automatic:
        return ", or standardize the features (--standardize, or standardize=True)"
    return '. The columns differ in scale: use step="auto", or standardize them'
