"""Measures the costs that a simulator needs.

The user's data only gives the cost of a row to one worker. Every cost of working together comes
from small loops of this module's own, on data of its own, so nothing is fitted to the runs that
the simulator is then asked to predict.
"""

import warnings
from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.backends import Backend, Processes, Simulator
from parsgd.engine.strategy import Strategy
from parsgd.errors import OptionError, ParsgdWarning
from parsgd.kernels.compiler import Array
from parsgd.lab.calibration.memory import Stream
from parsgd.lab.calibration.probes import Merges, Visits
from parsgd.machines import Machine
from parsgd.problem.problem import Problem
from parsgd.strategies import Sequential
from parsgd.support import machine
from parsgd.support.load import LoadMeter
from parsgd.training.run import run

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 11
_STEADY = 0.1  # the share by which two more rounds may move a median
_SMALLEST_MERGE = 1 << 16  # weights; below this, the latency would hide the bandwidth

Key = str | tuple[str, int]  # a name; for contention, with a number of workers
Measures = dict[Key, Callable[[], float]]
Times = dict[Key, Array]  # what each measure gave in each round
Costs = dict[str, Array]  # the same for each of the simulator's costs
Probes = dict[str, tuple[Problem, Strategy]]


def calibrate(problem: Problem, backend: Backend = Processes(), **settings: Any) -> Simulator:  # noqa: B008
    """A `Simulator` with this machine's costs, from some seconds of real runs.

    It measures the cost of a row, and the latency and bandwidth of merges on `backend`. On
    `Processes` with two or more cores, it also measures contention and the memory's bandwidth. The
    simulator's `machine` then holds all of those, and can be saved. `settings` go to the simulator
    as they are. Giving `latency` or `bandwidth` describes a network, and leaves contention out.

    Your data gives only the cost of a row to one worker. Every cost of working together comes from
    small loops of its own, on data of its own. The calibrated machine has a core for every worker,
    in groups that are each like your computer. So it has no far socket, and its memory grows with
    the workers.

    `calibrate` measures in rounds, from 5 to 11, until two more rounds move no median by over 10%,
    and it warns if other programs kept the computer busy. A single run uses the medians. In a study
    each seed takes the costs of one round, so that their spread widens the intervals.
    `dict(simulator.measurements)` gives each cost's rounds. A study repeats the warning about a
    busy computer, and does not keep such a calibration. `machine` is None where contention is not
    measured.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> simulator = parsgd.calibrate(problem, job_times="exponential")
        >>> parsgd.run(problem, parsgd.Hogwild(), workers=64, epochs=2, backend=simulator).simulated
        True
    """
    if not isinstance(problem, Problem):
        raise OptionError(f"calibrate needs a parsgd.Problem, not a {type(problem).__name__}")
    if not isinstance(backend, Backend) or backend.simulated:
        raise OptionError("calibration needs a real back end")
    if "machine" in settings:
        raise OptionError(
            "calibrate measures this machine; for another, use Simulator(machine=...)"
        )
    Simulator(**settings)  # a bad setting should fail before the work
    is_local, is_network = (
        isinstance(backend, Processes),
        settings.keys() & {"latency", "bandwidth"},
    )
    has_contention = is_local and machine.usable_cores() > 1 and not is_network
    probes = _contention_probes() if has_contention else {}
    measures = _row_measures(problem, backend) | _merge_measures(problem, backend)
    measures |= _memory_measures() if has_contention else {}
    load = LoadMeter()
    times = _until_steady(measures | _contention_measures(probes, backend), backend)
    if taken := load.cores_taken(2) if is_local else 0:
        warnings.warn(
            f"the machine was busy: other programs used about {taken:.1f} of its cores, so do not "
            "trust this calibration; repeat it when the machine is idle",
            ParsgdWarning,
            stacklevel=2,
        )
    costs = _row_costs(times) | _merge_costs(problem, times)
    if probes:
        costs |= _contention(probes, times)
        costs["merge_seconds"] = problem.risk.dtype.itemsize / costs["bandwidth"]
        own = _machine(problem, costs, times)
        settings = {"cache_bytes": own.cache_bytes, "machine": own} | settings
    rounded = {name: list(map(_rounded, rounds)) for name, rounds in costs.items()}
    return Simulator.from_measurements(rounded, **settings | {"was_busy": bool(taken)})


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _machine(problem: Problem, costs: Costs, times: Times) -> Machine:
    """It has a core for every worker, in groups that are each like this machine."""
    typical = {name: _rounded(np.median(rounds)) for name, rounds in (times | costs).items()}
    row, batch = typical["read_seconds"] + typical["write_seconds"], problem.risk.usual_batch
    epochs = min(1, batch / problem.rows)
    usual = _seconds_per_row(problem, Sequential(batch), 1, Simulator(), epochs=epochs, step=1e-9)
    return Machine(
        name=f"calibrated {machine.describe_machine()['processor']}",
        cores=None,
        latency=max(typical["miss_seconds"], 1e-9),
        core_bandwidth=min(typical["one core"], typical["all cores"]),
        memory_bandwidth=typical["all cores"],
        memory_cores=machine.default_cores(),
        cache_bytes=machine.private_cache_bytes(),
        line_seconds=typical["line_seconds"],
        handoff=typical["handoff"],
        message_latency=typical["latency"],
        message_bandwidth=typical["bandwidth"],
        row_factor=_rounded(row / usual),
        write_share=_rounded(min(0.99, typical["write_seconds"] / row)),
    )


def _memory_measures() -> Measures:
    stream = Stream(cores := machine.default_cores())
    return {"one core": partial(stream.bandwidth, 1), "all cores": partial(stream.bandwidth, cores)}


def _seconds_per_row(
    problem: Problem, strategy: Strategy, workers: int, backend: Backend, **options: Any
) -> float:
    options |= {"checkpoints": 1, "backend": backend, "progress": False}
    with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
        return 1 / run(problem, strategy, workers, **options).throughput


def _until_steady(measures: Measures, backend: Backend) -> Times:
    """The measures take turns, because a machine's speed drifts."""
    rounds: list[list[float]] = []
    while len(rounds) < _MOST_ROUNDS:
        rounds.append(backend.from_reporter([measure() for measure in measures.values()]))
        if len(rounds) >= _FEWEST_ROUNDS:
            if np.allclose(np.median(rounds, 0), np.median(rounds[:-2], 0), _STEADY, 0):
                break
    return dict(zip(measures, np.transpose(rounds), strict=True))


def _row_measures(problem: Problem, backend: Backend) -> Measures:
    timed = partial(_seconds_per_row, problem, workers=1, backend=backend, epochs=1000)
    if (batch := problem.risk.usual_batch) > 1:
        # The write of such a model is one pass over the weights, which reads two vectors.
        w = np.ones(problem.risk.size, problem.dtype)
        return {
            "row": partial(timed, Sequential(batch), step=1e-9, max_seconds=0.3),
            "write": lambda: 2 * timeit(lambda: np.add(w, 1, w), number=3) / 3,
        }
    measures: Measures = {"row": partial(timed, Sequential(), max_seconds=0.1)}
    if isinstance(backend, Processes):
        measures["read"] = partial(timed, Visits(), max_seconds=0.05)
    return measures


def _row_costs(times: Times) -> Costs:
    row = times["row"]
    if "write" in times:
        write = np.minimum(times["write"], 0.9 * row)
    else:
        write = np.maximum(row - times.get("read", row / 2), 0.1 * row)
    return {"read_seconds": row - write, "write_seconds": write}


def _own_problem(per_row: int, features: int, rows: int = 20_000) -> Problem:
    """Rows of ones, with one in each of `per_row` equal stretches of the features."""
    rng, stretch = np.random.default_rng(0), features // per_row
    columns = np.arange(per_row) * stretch + rng.integers(stretch, size=(rows, per_row))
    starts = np.arange(rows + 1) * per_row
    X = sp.csr_array((np.ones(columns.size), columns.ravel(), starts), (rows, features))
    return Problem(X, np.arange(rows) % 2, "logistic", intercept=False)


def _merge_size(problem: Problem) -> int:
    """The bandwidth depends on which cache an array fits, so it is taken at the model's size."""
    return max(_SMALLEST_MERGE, problem.risk.size * problem.risk.dtype.itemsize // 4)


def _merge_measures(problem: Problem, backend: Backend) -> Measures:
    size = _merge_size(problem)
    small, large = _own_problem(1, 1, 1000), _own_problem(1, size, 6 + 2 * (2**22 // size))
    timed = partial(_seconds_per_row, strategy=Merges(), workers=2, backend=backend, epochs=1)
    return {
        "no merge": partial(_seconds_per_row, small, Sequential(), 1, backend, epochs=100),
        "small merge": partial(timed, small),
        "large merge": partial(timed, large),
    }


def _merge_costs(problem: Problem, times: Times) -> Costs:
    """A merge of two workers is one exchange of the array, so it shows one latency and transfer."""
    small, large = 2 * times["small merge"], 2 * times["large merge"]  # a round has two rows
    # A round in which the small merge was held up must not make the transfer seem free.
    transfer = np.maximum(large - small, large / 10)
    latency = np.maximum(small - times["no merge"], 0)
    return {"latency": latency, "bandwidth": 4 * _merge_size(problem) / transfer}


def _contention_probes() -> Probes:
    """For each cost, a small run that shows it."""
    few_lines, many_lines = _own_problem(4, 32), _own_problem(48, 3072)
    return {
        "miss_seconds": (few_lines, Visits(writes=True)),
        "line_seconds": (many_lines, Visits(writes=True)),
        "handoff": (few_lines, Visits(locks=True)),
    }


def _contention_measures(probes: Probes, backend: Backend) -> Measures:
    """Each probe with one worker and with two, and under the key 0 its reads alone."""
    timed, measures = partial(_seconds_per_row, backend=backend, epochs=3), Measures()
    for name, (problem, strategy) in probes.items():
        measures[name, 0] = partial(timed, problem, Visits(), 1)
        measures |= {(name, n): partial(timed, problem, strategy, n) for n in (1, 2)}
    return measures


def _contention(probes: Probes, times: Times) -> Costs:
    """Finds, one after another, the constants with which the simulator matches those runs."""
    real = {name: float(np.median(rounds)) for name, rounds in times.items()}
    costs: dict[str, Any] = dict.fromkeys(probes, 0.0)

    def error(cost: float, name: str) -> float:
        read = min(real[name, 0], real[name, 1])
        costs[name] = cost
        cache = machine.private_cache_bytes()
        simulator = Simulator("constant", read, real[name, 1] - read, cache_bytes=cache, **costs)
        simulated = _seconds_per_row(*probes[name], 2, simulator, epochs=0.25)
        return simulated - real[name, 2]

    # The first two come twice, since each has some part in the other's run.
    for name in ["miss_seconds", "line_seconds", *probes]:
        costs[name] = _root(partial(error, name=name), 4 * real[name, 2])
    # From round to round, a cost moves with the time that two workers lose in its probe.
    lost = {name: np.maximum(times[name, 2] - times[name, 1] / 2, 1e-12) for name in probes}
    return {name: costs[name] * lost[name] / np.median(lost[name]) for name in probes}


def _root(error: Callable[[float], float], most: float) -> float:
    """The cost from 0 to `most` at which the error is smallest."""
    from scipy import optimize

    low, high = error(0.0), error(most)
    if low * high >= 0:
        return 0.0 if abs(low) <= abs(high) else most
    return optimize.brentq(error, 0, most, rtol=0.03, xtol=1e-10)
