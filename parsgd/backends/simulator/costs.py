"""What everything costs in one simulated run, with the simulator's defaults filled in."""

from typing import NamedTuple

from parsgd.backends.simulator.collectives import Network
from parsgd.backends.simulator.job_times import JobTimes
from parsgd.backends.simulator.links import Links
from parsgd.kernels.compiler import Array


class Costs(NamedTuple):
    """All times are in seconds."""

    read: Array  # the mean for one row, for each worker
    write: Array
    serve: float  # a write at the master or server
    job_times: JobTimes
    network: Network | Links
    handoff: float
    # Shared memory: an access that moves any cache line, each such line, and each byte of a stream.
    miss: float
    line: float
    stream: float
    merge: float  # the arithmetic of a merge, for each weight
    arithmetic: float  # one pass over a number in the cache
    cache_bytes: float
