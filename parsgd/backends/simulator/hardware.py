"""What it costs the processes of a run to share a machine."""

import math
from typing import NamedTuple

import numpy as np

from parsgd.backends.simulator.coherence import LINE_BYTES
from parsgd.kernels.compiler import Array
from parsgd.machines import Machine

_LINES_IN_FLIGHT = 10


class Hardware(NamedTuple):
    """The defaults are those of no machine, on which nothing is shared."""

    crowding: Array  # for each process, how many are on its core
    memory_bandwidths: Array  # each one's share
    miss_seconds: float | None = None
    line_seconds: float = 0.0
    handoff: float = 0.0
    cache_bytes: float = math.inf
    latency: float = 0.0  # this and the next are for messages
    bandwidth: float = math.inf


def hardware_of(machine: Machine | None, processes: int, per_node: int) -> Hardware:
    """Each node is such a machine."""
    if machine is None:
        return Hardware(np.ones(processes), np.full(processes, math.inf))
    counts = [min(per_node, processes - first) for first in range(0, processes, per_node)]
    bandwidths = np.concatenate([machine.bandwidths(count) for count in counts])
    miss = machine.mean_latency(counts[0])
    distance, line, handoff = miss / machine.latency, machine.line_seconds, machine.handoff
    line = miss / _LINES_IN_FLIGHT if line is None else distance * line
    between_cores = LINE_BYTES / line if line else math.inf
    if machine.message_bandwidth:
        between_cores = machine.message_bandwidth / distance
    return Hardware(
        crowding=np.concatenate([machine.crowding(count) for count in counts]),
        memory_bandwidths=bandwidths,
        miss_seconds=miss,
        line_seconds=line,
        handoff=miss if handoff is None else distance * handoff,
        cache_bytes=machine.cache_bytes,
        latency=machine.message_latency,
        bandwidth=min(between_cores, float(bandwidths.min())),
    )
