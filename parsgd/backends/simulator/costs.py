"""What everything costs in one simulated run, with the simulator's defaults filled in."""

from typing import NamedTuple

import numpy as np

from parsgd.backends.simulator.collectives import Network
from parsgd.backends.simulator.job_times import JobTimes
from parsgd.backends.simulator.links import Links
from parsgd.backends.simulator.nodes import Nodes
from parsgd.engine.preparation import Preparation
from parsgd.kernels.compiler import Array


class Costs(NamedTuple):
    """All times are in seconds."""

    read: Array  # the mean for one row, for each worker
    write: Array
    visit: Array  # both together, without any `gradient_cost` or `straggler`
    streaming: Array  # the least for one row, since the worker has only its share of the memory
    serve: float  # a write at the master or server
    job_times: JobTimes
    network: Network | Links | Nodes
    node_of: Array  # for each process
    handoff: float
    # Shared memory: an access that moves any cache line, each such line, and each byte of a stream.
    miss: float
    line: float
    stream: float
    merge: float  # the arithmetic of a merge, for each weight
    arithmetic: Array  # one pass over a number in the cache, for each process
    cache_bytes: float

    def of_preparation(self, preparation: Preparation) -> float:
        """Each worker takes an equal share of the rows, so the slowest sets the pace."""
        workers, row = self.read.size, float(np.maximum(self.visit, self.streaming).max())
        sums = sum(self.network.all_reduce(workers, size) for size in preparation.sums)
        repeated = preparation.numbers * float(self.arithmetic[:workers].max())
        return preparation.rows / workers * row + repeated + sums
