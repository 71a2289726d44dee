"""Makes a run's `Trace` from what its processes have noted."""

import dataclasses

import numpy as np

from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.kernels.compiler import Array, Records
from parsgd.problem.problem import Problem
from parsgd.storage.result_format import Diagnosis
from parsgd.tracing.lanes import by_worker, spans_of, whole_lane
from parsgd.tracing.spans import (
    MERGE,
    MESSAGE,
    MOST_WEIGHTS,
    OTHER,
    POINT,
    PREPARATION,
    STRATEGY,
    Notes,
)
from parsgd.tracing.trace import Landscape, Trace
from parsgd.training.launch import Launch

# The grid of a landscape. Each of its points takes a pass over the rows.
_SIDE, _SIDE_FOR_MANY_ROWS, _MANY_ROWS = 21, 7, 100_000
_MARGIN = 0.25
_FARTHEST = 1e12  # a path that diverges ends there


def whole_lanes(
    spans: Records, diagnostics: list[ProcessDiagnostics], diagnosis: Diagnosis, seconds: float
) -> Records:
    """On the session's clock."""
    totals = zip(diagnosis.computing, diagnosis.waiting, diagnosis.merging, strict=True)
    lanes = zip(by_worker(spans, len(diagnostics)), diagnostics, totals, strict=True)
    return np.concatenate(
        [
            whole_lane(rank, own, OTHER if found.computing is None else STRATEGY, total, seconds)
            for rank, (own, found, total) in enumerate(lanes)
        ]
    )


def after_preparation(notes: Notes, launch: Launch, seconds: float) -> Notes:
    """The workers share the preparation, and a server waits for them."""
    if not seconds:
        return notes
    ranks = np.arange(launch.job.processes)
    details = np.where(ranks < launch.job.workers, PREPARATION, MESSAGE)
    first, notes = (
        spans_of(ranks, details, 0.0 * ranks, seconds + 0.0 * ranks),
        notes.later_by(seconds),
    )
    return notes._replace(spans=np.concatenate([first, notes.spans]))


def until(notes: Notes, launch: Launch, last: float, seconds: float) -> Notes:
    """After the `last` span, the run's model may yet have needed a merge, or an average."""
    if not seconds > last * (1 + 1e-9):
        return notes
    ranks = np.arange(launch.job.processes)
    final = spans_of(ranks, MERGE, np.full(ranks.size, last), np.full(ranks.size, seconds))
    return notes._replace(spans=np.concatenate([notes.spans, final]))


def in_users_variables(points: Records, launch: Launch, start: Array) -> Records:
    """Each path also gets the start as its first point."""
    names = [f"w{j}" for j in range(launch.job.size)]
    firsts = np.zeros(np.unique(points["worker"]).size, POINT)
    firsts["worker"], points = np.unique(points["worker"]), points.copy()
    with np.errstate(all="ignore"):
        for point in points:
            for name, weight in zip(
                names, launch.for_user(np.array(point[names].tolist())), strict=True
            ):
                point[name] = weight
    for name, weight in zip(names if firsts.size else (), start, strict=False):
        firsts[name] = weight
    return np.concatenate([firsts, points])


def trace_of(notes: Notes, launch: Launch, w: Array) -> Trace:
    """`w` is where the run has ended."""
    spans = notes.spans[np.argsort(notes.spans["worker"], kind="stable")]
    trace = Trace(spans, launch.job.workers, launch.backend.simulated)
    axes = _two_weights(launch) if notes.points.size else {}
    if len(axes) != 2:
        return trace
    x, y = (notes.points[f"w{j}"] for j in axes.values())
    points = notes.points.copy()
    points["w0"], points["w1"], points["w2"] = x, y, 0
    points = points[np.maximum(abs(x), abs(y)) < _FARTHEST]
    landscape = _landscape(launch.problem, w, axes, points)
    return dataclasses.replace(trace, points=points, landscape=landscape)


def _two_weights(launch: Launch) -> dict[str, int]:
    """Their names and places. Of three, the intercept is left out."""
    job, problem, found = launch.job, launch.problem, {}
    for name, places in problem.risk.parts(np.arange(job.size)).items():
        labels = [f"{name}[{k}]" for k in range(np.size(places))] if np.size(places) > 1 else [name]
        if name == "weights" and problem.model.is_plain:
            features = problem.encoder.feature_names()
            labels = [f"weight of {'column ' * each.isdigit()}{each}" for each in features]
        for label, place in zip(labels, np.ravel(places).tolist(), strict=False):
            if place >= job.source.idle_weights:
                found[label] = int(place)
    if len(found) == MOST_WEIGHTS:
        found.pop("intercept", None)
    return found


def _landscape(problem: Problem, end: Array, axes: dict[str, int], points: Records) -> Landscape:
    """An intercept that is no axis stays as the run has left it."""
    side = _SIDE if problem.rows <= _MANY_ROWS else _SIDE_FOR_MANY_ROWS
    w, places = np.nan_to_num(end.astype(float), posinf=0, neginf=0), list(axes.values())
    x, y = (
        _across(np.append(points[name], w[j]), side)
        for name, j in zip(("w0", "w1"), places, strict=True)
    )
    values = np.zeros((side, side))
    with np.errstate(all="ignore"):
        for row, column in np.ndindex(side, side):
            w[places] = x[column], y[row]
            values[row, column] = problem.value_at(w)
    return Landscape(np.array(list(axes)), x, y, values)


def _across(values: Array, count: int) -> Array:
    margin = _MARGIN * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - margin, values.max() + margin, count)
