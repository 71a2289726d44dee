"""What the user should know about a run when it has ended."""

from parsgd.training.launch import Launch
from parsgd.training.limits import known_limit
from parsgd.training.stages import Course


def describe_trouble(course: Course, status: str) -> str:
    """A sentence with a remedy, or else nothing."""
    launch, w, history = course.first, course.recorder.w, course.recorder.history
    objectives = [point["objective"] for point in history]
    problem, job, first, last = launch.problem, launch.job, objectives[0], objectives[-1]
    if status == "diverged":
        smaller = (
            "schedules.Auto(0.1)" if launch.is_automatic else f"a step below {job.curve.step:.3g}"
        )
        smaller = f"a robust merge against {job.faults!r}, or {smaller}" if job.liars else smaller
        return (
            f"{job.strategy!r} diverged: the objective went from {first:.4g} to {last:.4g}. "
            f"Try {smaller}{_or_automatic(launch)}"
        )
    if status == "interrupted":
        return ""
    loss, baseline = (
        last - problem.penalty.value(w),
        problem.risk.best_constant().loss,
    )
    # If one class has all the weight, the constant's loss is 0, which no finite model reaches.
    slack = 1e-9 if problem.classes is None else 1e-2
    if doubt := problem.risk.doubt_about(loss):
        return doubt
    if loss > baseline + 1e-3 * abs(baseline) and loss > slack * abs(problem.objective()):
        other = "a smaller step" if last > min(objectives) else "a larger step"
        remedies = f"more epochs, or {other}"
        if not job.strategy.takes_step:
            remedies = "more epochs, or another strategy"
        if not problem.intercept and problem.encoder.has_targets:
            remedies = "an intercept" if course.is_at_optimum else f"{remedies}, or an intercept"
        return (
            f"the model fits worse than the best constant: its mean loss is {loss:.4g}, and the "
            f"constant's is {baseline:.4g}. Try {remedies}{_or_automatic(launch)}"
            + (f". Besides, {limit}" if (limit := known_limit(job)) else "")
        )
    if course.possible is not None:
        remedy = known_limit(job) or "Give it more epochs, or name no strategy and no step"
        return (
            f"the run has not converged: its objective is {last:.4g}, and {course.possible:.4g} "
            f"or less is possible. {remedy}{_or_automatic(launch)}"
        )
    if course.lacking_bytes:
        return (
            "the run could not measure how far it is from the optimum, which would take "
            f"{course.lacking_bytes / 1e9:,.1f} GB more memory. Give `epochs`, and watch the curve"
        )
    if course.stages[-1].has_stalled and status != "converged":
        return (
            "the run has stalled: an epoch changes the objective by less than the tolerance, "
            f"but it can still fall well below {last:.4g}. Try a larger step{_or_automatic(launch)}"
        )
    options = course.options
    if status == "finished" and options.tolerance and not (options.epochs or options.max_seconds):
        if history[-1]["epochs"] >= options.budget and not course.is_at_optimum:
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
