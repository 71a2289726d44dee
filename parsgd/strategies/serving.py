"""What the strategies with a server have in common."""

from collections.abc import Callable

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.server import Server
from parsgd.engine.rounds.worker import Worker
from parsgd.kernels.compiler import Array
from parsgd.steps import periods

_NONE = -1


async def dismiss(server: Server) -> None:
    """End each worker's loop."""
    for rank in range(server.workers):
        await server.send(rank, None)


def limit_of_new_optimisers(facts: Facts) -> str:
    """For clients that start each round with one. See `Strategy.known_limit`."""
    if not facts.rule.is_adaptive:
        return ""
    return (
        f"each client's {type(facts.rule).__name__} starts afresh in each round, and its first "
        "steps follow only the signs of the gradients, so the run need not reach the optimum; "
        "SGD and Momentum do"
    )


async def push_gradients(worker: Worker) -> None:
    while order := await worker.receive(worker.server):
        worker.weights[:], rows = order
        gradient = await worker.gradient(rows)
        assert gradient is not None
        await worker.send(worker.server, worker.compress(gradient))


async def apply_gradients(
    server: Server, starters: Callable[[Array, Array, Array], Array], threshold: int | None = None
) -> None:
    """Apply gradients as they come, except for those whose staleness has reached `threshold`.

    `starters` is given the idle workers, when each became so, and how many batches it is ahead of
    the slowest. It returns those that may start, in the order in which they are to.
    """
    state, everyone = server.state, server.workers
    batches = state.setdefault("batches", np.zeros(everyone, int))
    idle_since = state.setdefault("idle_since", np.zeros(everyone, int))
    # For each gradient that is still wanted, the updates that its weights have had, and its rows.
    read_at = state.setdefault("read_at", np.full(everyone, _NONE))
    granted = state.setdefault("granted", np.zeros(everyone, int))
    while True:
        if threshold is not None:  # written off at once, so that the run never waits for them
            is_late = (read_at != _NONE) & (server.updates - read_at >= threshold)
            server.give_back(int(granted[is_late].sum()))
            read_at[is_late] = _NONE
        idle, slowest = np.flatnonzero(idle_since != _NONE), batches.min()
        for rank in starters(idle, idle_since[idle], batches[idle] - slowest).tolist():
            if not (rows := server.grant(server.plan.batch_size)):
                break
            idle_since[rank], read_at[rank], granted[rank] = _NONE, server.updates, rows
            lead = max(state.get("largest_lead", 0), int(batches[rank] - slowest))
            state["largest_lead"] = server.reported["largest_lead"] = lead
            await server.send(rank, (server.weights, rows))
        if read_at.max() == _NONE:
            break
        rank, gradient = await server.receive_any()
        batches[rank] += 1
        idle_since[rank] = state["arrivals"] = state.get("arrivals", 0) + 1
        version, read_at[rank] = int(read_at[rank]), _NONE
        if version != _NONE:
            await server.apply(server.decompress(gradient), version)
    await dismiss(server)


def plan_stale_gradients(
    batch_size: int | str, in_flight: int, facts: Facts, curvature: Curvature
) -> Plan:
    """For a server that applies gradients as they come, while so many are being computed."""
    batch = periods.server_batch(batch_size, in_flight, 256, facts)
    step = curvature.in_batches_of(batch).step(batch, staleness=in_flight - 1)
    return Plan(step, batch, settings={"batch_size": batch}, trains=False, exchanges_gradients=True)
