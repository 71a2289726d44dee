"""Any number of workers in one process, in virtual time, on the real strategies and data."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from parsgd.backends.base import Backend, Session
from parsgd.backends.simulator import arguments, job_times
from parsgd.backends.simulator.coherence import LINE_BYTES
from parsgd.backends.simulator.collectives import Network
from parsgd.backends.simulator.costs import Costs
from parsgd.backends.simulator.hardware import Hardware, hardware_of
from parsgd.backends.simulator.links import Links, links_of
from parsgd.backends.simulator.nodes import Nodes
from parsgd.backends.simulator.rounds import RoundSession
from parsgd.backends.simulator.row_costs import row_costs
from parsgd.backends.simulator.samples import SampleSession
from parsgd.engine.delayed import with_fixed_delay
from parsgd.engine.job import Job
from parsgd.engine.strategy import Strategy
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.memory import mappings_of_overlay
from parsgd.machines import as_machine, share_of_pairs
from parsgd.support import machine as host
from parsgd.support.arguments import argument, real, whole
from parsgd.support.values import Numbers

_BYTES_PER_WORKER = 50e3  # a fiber's stack, or a coroutine and its buffers
_SPARE_MAPPINGS = 3000  # for the kernels, libraries and arrays that a run has yet to load


def _typical(values: Sequence[float]) -> float:
    return float(f"{np.median(values):.3g}")


def _given_or(given: Any, otherwise: Any) -> Any:
    return otherwise if given is None else given


def _require_mappings(job: Job) -> None:
    """All workers' private copies are mapped into this one process."""
    each = mappings_of_overlay(job.plan.private_weights, job.size, job.dtype)
    if not each:
        return
    # Python maps the frames of each fiber too, and between overlays those mappings cannot join.
    per_worker = each * (1 + job.strategy.rule.slots) + 1
    most = (host.available_mappings() - _SPARE_MAPPINGS) / per_worker
    if job.workers > most:
        raise OptionError(
            f"simulating {job.workers:,} workers of {job.strategy!r} takes {per_worker} memory "
            f"mappings for each, and the system leaves room for {max(0, int(most)):,} workers; "
            "use fewer, or raise the limit with `sysctl vm.max_map_count`"
        )


class Simulator(Backend):
    """Deterministic virtual time for 1 to 20,000 workers. All times are in seconds.

    A plain `Simulator()` has no contention and free communication, so its throughput is an upper
    bound. `machine` names a computer whose costs it takes, and `parsgd.calibrate` measures yours.

    Args:
        machine: A name from `parsgd.machines`, a `Machine`, or the file of one. It gives every cost
            that you leave out, and limits the cores and the bandwidth of the memory.
        job_times: "constant", "exponential" or "heavy-tailed" (Pareto with shape `tail`), all with
            the same mean; or a list of recorded seconds to draw from. A job is a row or a batch.
        read_seconds, write_seconds: The mean cost of one row. By default they follow from its
            size. If you give one, the other keeps its proportion to it. With recorded times,
            they only divide a job's time between the two.
        stragglers, slowdown: The last `stragglers` workers take `slowdown` times as long.
        latency, bandwidth: The cost of messages and merges. The bandwidth is in bytes per second.
            Each may be a matrix, whose entry (i, j) is for the link from worker i to worker j.
        node_workers, node_bandwidth: So many workers are in each node, and share its network card.
            By default that has the links' `bandwidth`. A server has a node of its own.
        model_bytes: Messages take as long as if the weights had this size.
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

    A row costs about 1.6 ns for each weight that it holds, unless you say otherwise. `speeds` and
    `stragglers` do not apply to a serial baseline. `delay` takes the place of all waiting, and is
    refused for strategies that set their own delays. The default of `remote` was measured on two
    Xeon E5-2695 v4 (nviennot/core-to-core-latency on GitHub).

    Round-based strategies are resumed in the order of their virtual clocks. Each process has an
    outbound and an inbound link, with clocks of their own. A message occupies the sender's and the
    receiver's for its size over the bandwidth, and arrives one latency later. The sender computes
    meanwhile. A server spends `write_seconds` on each update.

    A collective begins once every worker has started it, and their earlier messages and collectives
    have left. A worker waits for it only when it needs the result. A collective takes as long as
    the quickest of these algorithms, where α is the latency, and t is the array's size over the
    bandwidth:

    - Recursive doubling: log₂ P · (α + t).
    - Halving and doubling: 2 log₂ P · α + 2(1 − 1/P) t.
    - Ring: 2(P − 1) α + 2(1 − 1/P) t.
    - Gather, and add: ⌈log₂ P⌉ α + (P − 1) t.

    The first two need a power of two. With any other P they run on the power of two below it, and
    the workers left over add 2(α + t). With nothing fitted, these times are within 2% of those
    published for NCCL's all-reduce of 128 MiB on 4 to 32 nodes, at 1 ms and 5 Gbit/s and at 10 ms
    and 1 Gbit/s (BinhangYuan/tc_cluster_setting on GitHub). A robust or compressed merge is a
    gather. A broadcast, or a gather of unequal messages, takes the quickest of a tree, a scatter
    followed by a gather, and a ring that passes the messages on in pieces.

    With matrices of links, a collective is played out message by message, and the workers may also
    each send straight to all others. The diagonal is ignored. A server stands beside worker 0, and
    reaches it by that worker's best link, unless the matrix has one more row and column for it.
    Then give `workers`, which is otherwise the number of rows. With nodes, messages queue for the
    cards, and an all-reduce first adds up each node's arrays. With a `machine`, each node is one
    such machine.

    Per-sample strategies run their own compiled loop, once for each worker. The workers take turns
    at claims, reads, writes, locks, counters and queues. A read sees the weights at the start of
    its time, and a write lands whole at the end of its time. A claim gives one row or batch. A
    batch takes as long as its rows would, and its write is the part that reaches each weight once.
    Locks and queues are first come, first served, and checkpoints leave work in flight.
    `task.pause()`, or a few dozen operations on the same counters with no read or write between
    them, count as a spin loop: the worker sleeps until another has done something. If all workers
    spin 10,000 times or so without finishing a row, or one exchanges 100,000 messages without
    training, the run raises `DeadlockError`.

    A loop that holds any code of yours, such as a loss, a rule or the loop itself, runs on the
    thread's full stack. It may therefore print, recurse or call Python, as on real processes.
    Taking turns is slower there: with rows of 30 weights, such a run takes about four times as long
    to simulate. Its virtual time is the same.

    Contention follows each cache line of the shared weights, and the line of each lock and counter.
    A worker pays when it reads a line that another has written since, or writes one that another
    holds. A line can be on its way to only one writer at a time, which limits the rate of updates
    to a weight that every row uses. Without `miss_seconds`, such lines cost `latency` and
    `bandwidth`, as if the shared vector were spread over the network. The master's messages pay
    those too.

    A set-up that cannot fit in memory is refused before it starts. So is one that needs more memory
    mappings than Linux's `vm.max_map_count` allows. `BufferedHogwild` takes a few for each worker,
    so the usual limit of 65,530 is enough for at least 15,000 workers with `SGD()`, and about 4,000
    with `Adam()`.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> backend = parsgd.Simulator("exponential", stragglers=4, slowdown=10)
        >>> result = parsgd.run(problem, parsgd.Hogwild(), 64, 5, backend=backend, diagnose=True)
        >>> round(result.diagnosis.mean_staleness)
        63
    """

    job_times: str | Sequence[float] = argument(
        arguments.times_of_jobs, default="constant", converts=True
    )
    read_seconds: float | None = argument(real(above=0), default=None)
    write_seconds: float | None = argument(real(least=0), default=None)
    tail: float = argument(real(above=1), default=1.5)
    stragglers: int = argument(whole(least=0), default=0)
    slowdown: float = argument(real(above=0), default=10.0)
    latency: Any = argument(partial(arguments.per_link, least=0), default=None, converts=True)
    bandwidth: Any = argument(partial(arguments.per_link, above=0), default=None, converts=True)
    handoff: float | None = argument(real(least=0), default=None)
    delay: int | None = argument(whole(least=0, most=1 << 20), default=None)
    speeds: Sequence[float] | None = argument(
        partial(arguments.numbers, above=0), default=None, converts=True
    )
    miss_seconds: float | None = argument(real(least=0), default=None)
    line_seconds: float | None = argument(real(least=0), default=None)
    merge_seconds: float | None = argument(real(least=0), default=None)
    cache_bytes: float | None = argument(real(above=0), default=None)
    socket_cores: int | None = argument(whole(), default=None)
    remote: float = argument(real(least=1), default=2.7)
    measurements: Any = argument(arguments.measurements, default=(), converts=True)
    was_busy: bool = dataclasses.field(default=False, repr=False)
    machine: Any = argument(as_machine, default=None, converts=True)
    node_workers: int | None = argument(whole(), default=None)
    node_bandwidth: float | None = argument(real(above=0), default=None)
    model_bytes: float | None = argument(real(above=0), default=None)

    simulated: ClassVar[bool] = True
    most_workers: ClassVar[int] = 20_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(map(len, self._matrices()))) > 1:
            raise OptionError("the matrices of latency and bandwidth differ in size")
        if self.line_seconds and self.miss_seconds is None and not self.machine:
            raise OptionError("line_seconds comes on top of miss_seconds, so give that too")
        if self.socket_cores and self.machine and self.machine.socket_cores:
            raise OptionError(f"{self.machine.name} has its own sockets; leave socket_cores out")
        if self.node_bandwidth and not self.node_workers:
            raise OptionError("node_bandwidth needs node_workers, the workers that share a card")
        if self.node_workers and not self.node_bandwidth and not np.isscalar(self.bandwidth):
            raise OptionError("node_workers needs node_bandwidth, or one bandwidth for all links")
        if self.model_bytes and not (self.bandwidth or self.node_bandwidth or self.machine):
            raise OptionError("model_bytes needs a bandwidth; without one, any size is free")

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

    def is_oversubscribed(self, processes: int) -> bool:
        cores = self.machine and self.machine.cores
        return bool(cores) and min(processes, self.node_workers or processes) > cores

    def settings(self, job: Job) -> dict[str, Any]:
        if self.machine:
            return {"contention": True, "machine": self.machine.name}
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
        if (self.node_workers or self.model_bytes) and job.processes > 1 and not strategy.in_rounds:
            name = "node_workers" if self.node_workers else "model_bytes"
            raise OptionError(f"{strategy!r} shares one vector, so {name} does not apply to it")
        if self.delay is not None and strategy.in_rounds and strategy.parallel:
            raise OptionError(f"{strategy!r} sets its own delays; a fixed one suits Hogwild")
        if self.delay is not None and job.plan.access.same_rows:
            raise OptionError(f"no update of {strategy!r} is stale; a fixed delay suits Hogwild")
        slots = max(job.workers, self.delay or 0)
        waiting = (self.delay or 0) * 16 * job.size if job.in_batches else 0
        needed = job.bytes_needed() + 8 * slots * job.scratch_size + waiting
        host.require_memory(
            needed + _BYTES_PER_WORKER * job.workers,
            f"simulating {job.workers} workers of {job.size:,} weights",
        )
        _require_mappings(job)

    def _costs(self, job: Job) -> Costs:
        rows = row_costs(job, self.machine, self.read_seconds, self.write_seconds)
        if not isinstance(self.job_times, str):
            rows = rows.with_row(float(np.mean(self.job_times)) / job.plan.batch_size)
        own = hardware_of(self.machine, job.processes, self.node_workers or job.processes)
        slowdowns = self._slowdowns(job) * own.crowding[: job.workers]
        extra = np.array([job.extra_seconds(rank) for rank in range(job.workers)])
        node_of = np.arange(job.processes) // (self.node_workers or job.processes)
        node_of[job.workers :] = node_of[job.workers - 1] + 1

        sockets = np.arange(job.workers) // (self.socket_cores or job.workers)
        distance = 1 + (self.remote - 1) * (1 - share_of_pairs(sockets))
        has_network = self.latency is not None or self.bandwidth is not None
        miss = _given_or(self.miss_seconds, None if has_network else own.miss_seconds)
        line = own.line_seconds
        network, stream = self._network(job, own, node_of, 1 if miss is None else distance), 0.0
        if miss is None:  # the shared vector is as if spread over the network
            miss, stream = network.link(0, 0)
            line = LINE_BYTES * stream
        else:
            miss, line = distance * miss, distance * _given_or(self.line_seconds, line)
        return Costs(
            read=slowdowns * (rows.read + extra),
            write=slowdowns * rows.write,
            visit=slowdowns * (rows.read + rows.write),
            streaming=job.source.data_bytes / job.rows / own.memory_bandwidths[: job.workers],
            serve=float(rows.write * own.crowding[-1]),
            job_times=job_times.JobTimes.create(self.job_times, self.tail, job.seed),
            network=network,
            node_of=node_of,
            handoff=distance * _given_or(self.handoff, own.handoff),
            miss=float(miss),
            line=float(line),
            stream=stream,
            merge=distance * _given_or(self.merge_seconds, job.dtype.itemsize / own.bandwidth),
            arithmetic=rows.arithmetic * np.append(slowdowns, own.crowding[job.workers :]),
            cache_bytes=float(_given_or(self.cache_bytes, own.cache_bytes)),
        )

    def _slowdowns(self, job: Job) -> Array:
        slowdowns = np.ones(job.workers)
        if job.strategy.parallel:  # a slowed baseline would flatter every speed-up
            slowdowns[job.workers - self.stragglers :] = self.slowdown
            slowdowns /= 1 if self.speeds is None else np.array(self.speeds)
        return slowdowns

    def _network(
        self, job: Job, own: Hardware, node_of: Array, distance: float
    ) -> Network | Links | Nodes:
        weight_bytes = job.size * job.dtype.itemsize
        size = (self.model_bytes or weight_bytes) / weight_bytes  # what each byte stands for
        latency = distance * np.array(_given_or(self.latency, own.latency), float)
        with np.errstate(divide="ignore"):  # a matrix may have 0 on its diagonal
            byte = distance * size / np.array(_given_or(self.bandwidth, own.bandwidth), float)
        links: Network | Links
        if not self._matrices():
            links = Network(float(latency), float(byte))
        else:
            links = links_of(latency, byte, len(self._matrices()[0]), job.processes)
        if self.node_workers:
            return Nodes(links, node_of, size / (self.node_bandwidth or self.bandwidth))
        return links

    def preparation_seconds(self, job: Job) -> float:
        return self._costs(job).of_preparation(job.preparation) if job.preparation.seconds else 0.0

    def open(self, job: Job, initial: Array) -> Session:
        costs = self._costs(job)
        job = dataclasses.replace(job, gradient_cost=0.0, straggler=0.0)  # charged, not burnt
        if self.delay and job.strategy.in_rounds:
            job = with_fixed_delay(job, self.delay)
        if job.strategy.in_rounds:
            return RoundSession(job, initial, costs)
        return SampleSession(job, initial, costs, self.delay)
