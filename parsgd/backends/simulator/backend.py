"""Any number of workers in one process, in virtual time, on the real strategies and data."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from parsgd.backends.base import Backend, Session
from parsgd.backends.simulator import job_times
from parsgd.backends.simulator.coherence import LINE_BYTES
from parsgd.backends.simulator.collectives import Network
from parsgd.backends.simulator.costs import Costs
from parsgd.backends.simulator.links import Links
from parsgd.backends.simulator.rounds import RoundSession
from parsgd.backends.simulator.samples import SampleSession
from parsgd.engine.delayed import with_fixed_delay
from parsgd.engine.job import Job
from parsgd.engine.strategy import Strategy
from parsgd.errors import OptionError, one_of, real_number
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import mappings_of_overlay
from parsgd.support import machine
from parsgd.support.arguments import argument, real, whole
from parsgd.support.values import Numbers

_BYTES_PER_WORKER = 50e3  # a fiber's stack, or a coroutine and its buffers
# A row takes about as long as its weights and this many more, one at a time. Arithmetic on whole
# arrays handles several at once.
_ROW_OVERHEAD, _LANES = 16, 16
_MEASURABLE = (
    "read_seconds write_seconds latency bandwidth handoff miss_seconds line_seconds merge_seconds"
).split()
_SPARE_MAPPINGS = 3000  # for the kernels, libraries and arrays that a run has yet to load


def _numbers(name: str, values: Any, **bounds: float) -> Numbers:
    if isinstance(values, str) or np.ndim(values) != 1 or not len(values):
        raise OptionError(f"{name} must be a list of numbers, not {values!r}")
    return Numbers(real_number(f"each of {name}", value, **bounds) for value in values)


class _Measurements(tuple[tuple[str, Numbers], ...]):
    def __repr__(self) -> str:
        flat = Numbers(x for _, values in self for x in values)
        return repr(flat) if flat else "()"


def _measurements(name: str, given: Mapping[str, Sequence[float]]) -> _Measurements:
    return _Measurements(
        (one_of("cost", cost, _MEASURABLE), _numbers(cost, values, least=0))
        for cost, values in sorted(dict(given).items())
    )


def _job_times(name: str, given: object) -> str | Numbers:
    if isinstance(given, str):
        return one_of(name, given, job_times.NAMES)
    times = _numbers(name, given, least=0)
    real_number(f"the mean of {name}", np.mean(times), above=0)
    return times


def _typical(values: Sequence[float]) -> float:
    return float(f"{np.median(values):.3g}")


def _per_link(name: str, given: Any, **bounds: float) -> Any:
    """One number, or a matrix whose diagonal is ignored."""
    if not isinstance(given, list | tuple) and not np.ndim(given):
        real_number(name, given, **bounds)
        return given
    matrix = Numbers.square(name, given)
    for entry in np.unique(np.array(matrix)[~np.eye(len(matrix), dtype=bool)]).tolist():
        if name == "latency" or entry != math.inf:
            real_number(f"each {name} between two workers", entry, **bounds)
    return matrix


def _require_mappings(job: Job) -> None:
    """All workers' private copies are mapped into this one process."""
    each = mappings_of_overlay(job.plan.private_weights, job.size, job.dtype)
    if not each:
        return
    # Python maps the frames of each fiber too, and between overlays those mappings cannot join.
    per_worker = each * (1 + job.strategy.rule.slots) + 1
    most = (machine.available_mappings() - _SPARE_MAPPINGS) / per_worker
    if job.workers > most:
        raise OptionError(
            f"simulating {job.workers:,} workers of {job.strategy!r} takes {per_worker} memory "
            f"mappings for each, and the system leaves room for {max(0, int(most)):,} workers; "
            "use fewer, or raise the limit with `sysctl vm.max_map_count`"
        )


class Simulator(Backend):
    """Deterministic virtual time for 1 to 20,000 workers. All times are in seconds.

    A plain `Simulator()` has no contention and free communication, so its throughput is an upper
    bound. `parsgd.calibrate` returns one with the costs of this machine.

    Args:
        job_times: "constant", "exponential" or "heavy-tailed" (Pareto with shape `tail`), all with
            the same mean; or a list of recorded seconds to draw from. A job is a row or a batch.
        read_seconds, write_seconds: The mean cost of one row. By default they follow from its
            size. With recorded times, they only divide a job's time between the two.
        stragglers, slowdown: The last `stragglers` workers take `slowdown` times as long.
        latency, bandwidth: The cost of messages and merges. The bandwidth is in bytes per second.
            Each may be a matrix, whose entry (i, j) is for the link from worker i to worker j.
        handoff: The time for a lock to change hands, or for an update to reach the master.
        delay: Make every update exactly this stale, whatever the times.
        speeds: One relative speed for each worker; 2 is twice as fast.
        miss_seconds: The time to fetch a cache line that another worker wrote last. Without it,
            workers that share a vector pay `latency` and `bandwidth` for such lines.
        line_seconds: A read or a write waits once for `miss_seconds`, and this long for each line.
        merge_seconds: The time for each weight that a worker merges into the shared vector.
        cache_bytes: The size of a core's own cache. Lines that do not stay in it move at no cost.
        socket_cores, remote: The workers are spread over sockets of so many cores. A line or a lock
            that comes from another socket takes `remote` times as long.
        measurements: For some costs, the value in each round of a calibration. In a study, each
            seed takes one round's, so that their spread is in the intervals.
        was_busy: Other programs disturbed that calibration. A study says so, and does not keep it.
    """

    job_times: str | Sequence[float] = argument(_job_times, default="constant", converts=True)
    read_seconds: float | None = argument(real(above=0), default=None)
    write_seconds: float | None = argument(real(least=0), default=None)
    tail: float = argument(real(above=1), default=1.5)
    stragglers: int = argument(whole(least=0), default=0)
    slowdown: float = argument(real(above=0), default=10.0)
    latency: Any = argument(partial(_per_link, least=0), default=0.0, converts=True)
    bandwidth: Any = argument(partial(_per_link, above=0), default=None, converts=True)
    handoff: float = argument(real(least=0), default=0.0)
    delay: int | None = argument(whole(least=0, most=1 << 20), default=None)
    speeds: Sequence[float] | None = argument(
        partial(_numbers, above=0), default=None, converts=True
    )
    miss_seconds: float | None = argument(real(least=0), default=None)
    line_seconds: float = argument(real(least=0), default=0.0)
    merge_seconds: float = argument(real(least=0), default=0.0)
    cache_bytes: float | None = argument(real(above=0), default=None)
    socket_cores: int | None = argument(whole(), default=None)
    remote: float = argument(real(least=1), default=2.7)
    measurements: Any = argument(_measurements, default=(), converts=True)
    was_busy: bool = dataclasses.field(default=False, repr=False)

    simulated: ClassVar[bool] = True
    most_workers: ClassVar[int] = 20_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(map(len, self._matrices()))) > 1:
            raise OptionError("the matrices of latency and bandwidth differ in size")
        if self.line_seconds and self.miss_seconds is None:
            raise OptionError("line_seconds comes on top of miss_seconds, so give that too")

    @classmethod
    def from_measurements(cls, rounds: Mapping[str, Sequence[float]], **settings: Any) -> Self:
        """Each cost that `settings` does not give is the median of its rounds."""
        rounds = {name: values for name, values in rounds.items() if name not in settings}
        medians: dict[str, Any] = {name: _typical(values) for name, values in rounds.items()}
        return cls(**medians, **settings, measurements=rounds)

    def measured_costs(self) -> list[str]:
        """Those that are still as they were measured."""
        return [name for name, x in self.measurements if getattr(self, name) == _typical(x)]

    def for_seed(self, seed: int) -> Backend:
        rounds = dict(self.measurements)
        own = {name: rounds[name][seed % len(rounds[name])] for name in self.measured_costs()}
        return dataclasses.replace(self, **own, measurements=()) if own else self

    def default_workers(self, strategy: Strategy) -> int:
        return next((len(x) for x in (self.speeds, *self._matrices()) if x is not None), 16)

    def _matrices(self) -> list[Numbers]:
        return [x for x in (self.latency, self.bandwidth) if isinstance(x, Numbers)]

    def _network(self, job: Job) -> Network | Links:
        if not self._matrices():
            return Network(float(self.latency), 1 / (self.bandwidth or math.inf))
        if job.processes == 1:
            return Network(0.0, 0.0)
        size = len(self._matrices()[0])
        latency, bandwidth = (
            np.array(np.broadcast_to(x, (size, size)), float)
            for x in (self.latency, self.bandwidth or math.inf)
        )
        np.fill_diagonal(latency, np.inf)
        np.fill_diagonal(bandwidth, 0)
        # A server with no row of its own stands beside worker 0, and has its best link to it.
        beside = (latency[0].min(), bandwidth[0].max()) if size > 1 else (0.0, math.inf)
        np.fill_diagonal(latency, beside[0])
        np.fill_diagonal(bandwidth, beside[1])
        places = np.ix_(*[np.arange(job.processes) % size] * 2)
        latency, byte = latency[places], 1 / bandwidth[places]
        if np.ptp(latency) == np.ptp(byte) == 0:
            return Network(float(latency[0, 0]), float(byte[0, 0]))
        return Links(latency, byte)

    def settings(self, job: Job) -> dict[str, Any]:
        is_remote = bool(self.latency or self.bandwidth) and not job.strategy.in_rounds
        return {"contention": self.miss_seconds is not None or is_remote}

    def check(self, job: Job) -> None:
        strategy = job.strategy
        if strategy.parallel and self.stragglers > job.workers:
            raise OptionError(f"there are {self.stragglers} stragglers but {job.workers} workers")
        if strategy.parallel and self.speeds is not None and len(self.speeds) != job.workers:
            raise OptionError(f"there are {len(self.speeds)} speeds but {job.workers} workers")
        for matrix in self._matrices() if job.processes > 1 else ():
            if not strategy.in_rounds:
                raise OptionError(
                    f"{strategy!r} shares one vector, so it has no links that could differ"
                )
            if len(matrix) not in (job.workers, job.processes):
                raise OptionError(f"the network has {len(matrix)} rows, for {job.workers} workers")
        if self.delay is not None and strategy.in_rounds and strategy.parallel:
            raise OptionError(f"{strategy!r} sets its own delays; a fixed one suits Hogwild")
        if self.delay is not None and job.plan.access.same_rows:
            raise OptionError(f"no update of {strategy!r} is stale; a fixed delay suits Hogwild")
        slots = max(job.workers, self.delay or 0)
        waiting = (self.delay or 0) * 16 * job.size if job.in_batches else 0
        needed = job.bytes_needed() + 8 * slots * job.scratch_size + waiting
        machine.require_memory(
            needed + _BYTES_PER_WORKER * job.workers,
            f"simulating {job.workers} workers of {job.size:,} weights",
        )
        _require_mappings(job)

    def _costs(self, job: Job) -> Costs:
        work, ranks = job.work_per_row, np.arange(job.workers)
        read = (20 + 0.8 * work) * 1e-9 if self.read_seconds is None else self.read_seconds
        write = (5 + 0.8 * work) * 1e-9 if self.write_seconds is None else self.write_seconds
        arithmetic = (read + write) / (work + _ROW_OVERHEAD) / _LANES
        if not job.reads_rows:  # such a model may do any amount of work for each weight
            arithmetic = 1.6e-9 / _LANES
            batch = job.plan.batch_size
            if self.read_seconds is None and (whole := job.source.batch_seconds(batch)):
                # Each row is charged a write, but a batch makes only one.
                read = (whole + write) / batch - write
        if not isinstance(self.job_times, str):
            factor = float(np.mean(self.job_times)) / job.plan.batch_size / (read + write)
            read, write, arithmetic = factor * read, factor * write, factor * arithmetic
        slowdowns = np.ones(job.workers)
        if job.strategy.parallel:  # a slowed baseline would flatter every speed-up
            slowdowns[ranks >= job.workers - self.stragglers] = self.slowdown
            slowdowns /= 1 if self.speeds is None else np.array(self.speeds)
        extra = np.array([job.extra_seconds(rank) for rank in ranks.tolist()])
        network, is_remote = self._network(job), self.miss_seconds is None
        latency, byte = network.link(0, 0)
        # Any other worker is as likely as the next to have had a line last.
        near = min(job.workers, self.socket_cores or job.workers) - 1
        distance = 1 + (self.remote - 1) * (1 - near / (job.workers - 1)) if job.workers > 1 else 1
        return Costs(
            read=slowdowns * (read + extra),
            write=slowdowns * write,
            serve=float(write),
            job_times=job_times.JobTimes.create(self.job_times, self.tail, job.seed),
            network=network
            if is_remote or distance == 1
            else Network(distance * latency, distance * byte),
            handoff=distance * self.handoff,
            miss=float(latency if is_remote else distance * (self.miss_seconds or 0)),
            line=float(LINE_BYTES * byte if is_remote else distance * self.line_seconds),
            stream=byte if is_remote else 0.0,
            merge=distance * self.merge_seconds,
            arithmetic=arithmetic,
            cache_bytes=float(self.cache_bytes or math.inf),
        )

    def open(self, job: Job, initial: Array) -> Session:
        costs = self._costs(job)
        job = dataclasses.replace(job, gradient_cost=0.0, straggler=0.0)  # charged, not burnt
        if self.delay and job.strategy.in_rounds:
            job = with_fixed_delay(job, self.delay)
        if job.strategy.in_rounds:
            return RoundSession(job, initial, costs)
        return SampleSession(job, initial, costs, self.delay)
