"""The messages and collectives of a round-based strategy, in virtual time.

Each process has a clock, and so have its two links, outbound and inbound. A link carries one
message at a time, while its process goes on computing. So does each side of a node's network card.
"""

import collections
import dataclasses
import functools
import heapq
import operator
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from parsgd.backends.simulator.costs import Costs
from parsgd.engine.job import Job
from parsgd.engine.rounds.communicator import (
    AT_GATHER,
    AT_MERGE,
    MISMATCHED,
    Combining,
    Communicator,
    Found,
    Mail,
    Transfer,
    mail_from,
    suspend,
)
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.reduction import add_share
from parsgd.storage.plain import from_plain, to_plain
from parsgd.tracing.spans import BARRIER, MERGE, MESSAGE, OTHER, ROWS, SEND

_QUEUED = "queued"  # the process has an entry in the event queue


class Transit(NamedTuple):
    """A message whose first byte has reached its sender's card, or else its receiver."""

    is_leaving: bool
    sender: int
    receiver: int
    size: int
    payload: bytes


class _Part(NamedTuple):
    """One worker's, in a collective."""

    content: Any
    size: int
    clock: float
    link_free: float
    is_present: bool


@dataclasses.dataclass(eq=False)
class _Collective(Transfer):
    """The one transfer that all workers hold."""

    reason: str = AT_MERGE
    parts: dict[int, _Part] = dataclasses.field(default_factory=dict)
    waiters: list[int] = dataclasses.field(default_factory=list)


class World:
    def __init__(self, job: Job, costs: Costs) -> None:
        self.job, self.costs = job, costs
        self.row_seconds = (costs.read + costs.write).tolist()
        self.number_seconds = costs.arithmetic.tolist()
        self.streaming_seconds = costs.streaming.tolist()
        # Each has its time, a ticket that breaks ties, a rank, and a message or None to wake it.
        self.events: list[tuple[float, int, int, Any]] = []
        self.tickets, self.collectives_end = 0, 0.0
        nodes = int(costs.node_of[-1]) + 1
        self.cards_free = [[0.0] * nodes, [0.0] * nodes]  # outbound, and inbound
        self.open: dict[tuple[str, int], _Collective] = {}  # those that some have yet to join
        self.comms = [VirtualCommunicator(self, rank) for rank in range(job.processes)]
        self._network_of: Callable[[Sequence[int]], Any] = functools.cache(costs.network.among)

    def wake(self, comm: "VirtualCommunicator", time: float) -> None:
        comm.ticket = self.post(time, comm.rank, None)

    def post(self, time: float, rank: int, message: Any) -> int:
        self.tickets += 1
        heapq.heappush(self.events, (time, self.tickets, rank, message))
        return self.tickets

    def send(self, departure: float, message: Transit) -> None:
        """The cards are taken when the time comes, as a process may run ahead of its neighbours."""
        network, (_, sender, receiver, _, payload) = self.costs.network, message
        latency, byte = network.link(sender, receiver)
        if message.is_leaving and network.card_byte(sender, receiver):
            self.post(departure, sender, message)
        elif byte:
            self.post(departure + latency, receiver, message._replace(is_leaving=False))
        else:  # it takes up no time of the receiver's link
            self.post(departure + latency, receiver, Mail(sender, payload, departure + latency))

    def pass_on(self, time: float, message: Transit) -> None:
        network, (is_leaving, sender, receiver, size, payload) = self.costs.network, message
        on_card, start = size * network.card_byte(sender, receiver), time
        if on_card:
            free = self.cards_free[not is_leaving]
            node = self.costs.node_of[sender if is_leaving else receiver]
            start = max(time, free[node])
            free[node] = start + on_card
        if is_leaving:
            self.send(start, message._replace(is_leaving=False))
            return
        comm, transfer = self.comms[receiver], size * network.link(sender, receiver)[1]
        arrival = comm.inbound_free = max(max(time, comm.inbound_free) + transfer, start + on_card)
        self.post(arrival, receiver, Mail(sender, payload, arrival))

    def join(
        self, comm: "VirtualCommunicator", kind: str, content: Any, size: int, combine: Combining
    ) -> _Collective:
        """The last worker to join works out the result for all."""
        key = kind, comm.joined[kind]
        comm.joined[kind] += 1
        if (collective := self.open.get(key)) is None:
            reason = AT_GATHER if kind == "gather" else AT_MERGE
            collective = self.open[key] = _Collective(reason=reason)
        parts = collective.parts
        parts[comm.rank] = _Part(content, size, comm.clock, comm.outbound_free, comm.is_present)
        if len(parts) == self.job.workers:
            del self.open[key]
            self._complete(collective, [parts.pop(rank) for rank in range(len(parts))], combine)
        return collective

    def _complete(self, collective: _Collective, parts: list[_Part], combine: Combining) -> None:
        collective.result = combine.function([part.content for part in parts])
        ranks = tuple(rank for rank, part in enumerate(parts) if part.is_present)
        network = self.costs.network if len(ranks) == len(parts) else self._network_of(ranks)
        parts = [parts[rank] for rank in ranks]
        sizes = [part.size for part in parts]
        if combine.adds_up:
            cost = network.all_reduce(len(sizes), max(sizes))
        else:
            cost = network.all_gather(sizes)
        collective.joined_at = max(part.clock for part in parts)
        links_free = max(self.collectives_end, *(part.link_free for part in parts))
        collective.ends_at = self.collectives_end = max(collective.joined_at, links_free) + cost
        collective.is_done = True
        for rank in sorted(collective.waiters):
            self.wake(self.comms[rank], collective.ends_at)

    def saved(self) -> Any:
        """No collective is open by then."""
        events = [(*rest, _opened(message)) for *rest, message in self.events]
        own = [events, self.tickets, self.collectives_end, self.cards_free]
        return to_plain(own, "a message on its way")

    def restore(self, plain: Any) -> None:
        events, self.tickets, self.collectives_end, self.cards_free = from_plain(plain)
        self.events = [(time, ticket, rank, _closed(each)) for time, ticket, rank, each in events]


def _opened(message: Mail | Transit | None) -> Any:
    if isinstance(message, Transit):
        return message[:-1], Mail(message.sender, message.payload).opened()
    return message and (None, message.opened())


def _closed(opened: Any) -> Mail | Transit | None:
    if opened is None:
        return None
    route, mail = opened[0], Mail(*opened[1]).closed()
    return mail if route is None else Transit._make((*route, mail.payload))


def _reduced(parts: Sequence[Any]) -> Array:
    """Each part is an array, its weight, and whether the mean is wanted."""
    arrays, weights, (mean, *_) = zip(*parts, strict=True)
    if len({(each.size, each.dtype, is_mean) for each, _, is_mean in parts}) > 1:
        raise OptionError(MISMATCHED)
    totals, whole = np.zeros(arrays[0].size), functools.reduce(operator.add, weights)
    for each, share in zip(arrays, weights, strict=True):
        if mean:
            share = share / whole if whole > 0 else 1 / len(arrays)
        add_share(totals, share, np.asarray(each).ravel())
    merged = np.empty_like(arrays[0])
    merged[...] = totals.reshape(merged.shape)
    return merged


_REDUCING = Combining(_reduced, adds_up=True)


class VirtualCommunicator(Communicator):
    is_virtual = True
    _KEPT = (
        *Communicator._KEPT,
        *("clock", "outbound_free", "inbound_free", "wakes_on_mail", "ticket", "joined", "rng"),
        "job_in_hand",
    )

    def __init__(self, world: World, rank: int) -> None:
        super().__init__()
        self.world, self.rank = world, rank
        self.clock = self.outbound_free = self.inbound_free = 0.0
        self.wakes_on_mail = False
        self.ticket = -1  # identifies the only wake-up event that may resume this process
        self.joined = collections.Counter[str]()  # collectives of each kind
        self.rng = np.random.default_rng([world.job.seed, rank, 1])
        self.job_in_hand: tuple[float, float] | None = (
            None  # its start and length; see `until_mail`
        )

    def wake_up(self, time: float) -> None:
        """Other waits move the clock when they end, and book that time as waiting or merging."""
        if self.job_in_hand is not None:
            self._pass(ROWS, time)
        self.wakes_on_mail, self.ticket = False, -1

    def _pass(self, detail: int, until: float) -> None:
        if until > self.clock:
            self.sheet.book(detail, self.clock, until)
            self.clock = until

    def _wait(self, detail: int, until: float) -> None:
        """Until its own messages have left, it is sending."""
        self._pass(SEND, min(until, self.outbound_free))
        self._pass(detail, until)

    def compute(self, work: Callable[..., Found], *arguments: Any) -> Found:
        return work(*arguments)

    def _duration(self, rows: int, batch: int) -> float:
        jobs = -(-rows // batch)
        time_factor = self.world.costs.job_times.total(self.rng, jobs) / jobs
        computing = rows * self.world.row_seconds[self.rank] * time_factor
        return max(computing, rows * self.world.streaming_seconds[self.rank])

    def spend_on_rows(self, rows: int, batch: int) -> None:
        if rows:
            self._pass(ROWS, self.clock + self._duration(rows, batch))

    async def until_mail(self, rows: int) -> AsyncIterator[int]:
        if rows == 0:
            return
        if self.job_in_hand is None:  # a run that is resumed may have one
            if self.inbox:
                return
            self.job_in_hand = self.clock, self._duration(rows, rows)
            self.world.wake(self, sum(self.job_in_hand))
            self.wakes_on_mail = True
            await suspend(_QUEUED)
        (began, duration), self.job_in_hand = self.job_in_hand, None
        if self.clock < began + duration:
            rows = min(rows - 1, int(rows * (self.clock - began) / duration))
        yield rows

    def spend_on_arithmetic(self, numbers: float) -> None:
        self._pass(MERGE, self.clock + numbers * self.world.number_seconds[self.rank])

    async def spend_on_update(self) -> None:
        self._pass(OTHER, self.clock + self.world.costs.serve)

    def spend_on_fetching(self, size: int) -> None:
        latency, byte = self.world.costs.network.link(0, self.rank)
        self._pass(MERGE, self.clock + (latency + size * byte))

    async def send(self, to: int, payload: bytes, size: int) -> None:
        departure = max(self.clock, self.outbound_free)
        self.outbound_free = departure + size * self.world.costs.network.link(self.rank, to)[1]
        self.world.send(departure, Transit(True, self.rank, to, size, payload))

    async def receive(self, source: int | None, gathered: bool = False) -> Mail:
        mail = await super().receive(source, gathered)
        # During a pause, mail comes that this clock has yet to reach.
        self._wait(MESSAGE, mail.arrival)
        return mail

    async def wait_for_mail(self, source: int | None) -> None:
        self.wakes_on_mail = True
        await suspend(mail_from(source))

    async def all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> None:
        collective = self.world.join(self, "reduce", (array, weight, mean), size, _REDUCING)
        await self.finish(collective)
        array[:] = collective.result

    def start_all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> Transfer:
        return self.world.join(self, "started", (array.copy(), weight, mean), size, _REDUCING)

    def start_all_gather(
        self, rank: int, workers: int, payload: bytes, size: int, combine: Combining
    ) -> Transfer:
        return self.world.join(self, "gather", payload, size, combine)

    async def finish(self, transfer: Transfer) -> None:
        if isinstance(transfer, _Collective) and not transfer.is_done:
            transfer.waiters.append(self.rank)
            await suspend(transfer.reason)
        self._wait(BARRIER, transfer.joined_at)
        self._wait(MERGE, transfer.ends_at)
