"""Machines for the simulator. A figure that names one is the same on every computer.

The latencies are medians from nviennot/core-to-core-latency, and the bandwidths for reading are
from RRZE-HPC/kerncraft, both on GitHub.

`NAMED` holds these machines. The latencies from core to core are in ns, and the bandwidths in GB/s:

    name             cores   in a chiplet  in a socket  across  for a core  for a socket
    xeon-e5-2630-v4  2 × 10                39           118     8.0         58.5
    xeon-e5-2680-v4  2 × 14                45           127     8.9         62
    xeon-gold-6242   2 × 16                48           141     13          125
    epyc-7742        2 × 64  25 (4 cores)  132          267     22          4 × 36
    epyc-7r13        2 × 48  23 (8 cores)  108          198     22          4 × 36
    graviton3        64                    46                   22          215

The bandwidths of the second to the fifth are those of near relatives: the E5-2695 v3, the Gold 6248
and the EPYC 7452. Those of the last are assumed. The machines differ only in what their cores
share: a row takes the simulator's default time on all of them, and a message between two processes
takes 20 µs.

A cache line moves at the mean latency between two workers. Each worker has an equal share of its
memory's bandwidth, and never gets its rows faster than that, even if they would fit in a cache. A
row counts as parsgd stores it: in float32, a sparse value takes 6 or 8 bytes with its index, or
only the index's if all values are 1. Any setting that you give takes the place of the machine's, so
a `latency` also spreads a shared vector over the network.

Example:
    >>> parsgd.machines.NAMED["xeon-gold-6242"].cores
    32
"""

import dataclasses
import itertools
import json
import os
import re
from pathlib import Path

import numpy as np

from parsgd.errors import DataError, OptionError, one_of, real_number
from parsgd.kernels.compiler import Array
from parsgd.storage.writing import write_text
from parsgd.support.arguments import argument, real, whole
from parsgd.support.values import Value

__all__ = ["NAMED", "Machine"]

_FORMAT = 1
_LARGEST_FILE = 1 << 16


def _text(name: str, value: object) -> None:
    if not isinstance(value, str) or not value.strip():
        raise OptionError(f"a machine's {name} must be some text, not {value!r}")


def _count(name: str, value: object) -> None:
    if value is not None:
        whole()(name, value)


def _latency(name: str, value: object) -> None:
    real_number(f"{name}, which is in seconds,", value, above=0, below=1e-3)


def _rate(name: str, value: object) -> None:
    real_number(f"{name}, which is in bytes per second,", value, least=1e6)


class Machine(Value):
    """A computer whose cores share one memory. Times are in seconds, and rates in bytes per second.

    Workers fill its cores in order, and share them if there are too few.

    Args:
        name: What results and figures call it.
        cores: In all sockets. With None there is one for every worker.
        latency: The time for a cache line to go from one core to another in the same socket.
        core_bandwidth: The rate at which one core can read from memory.
        memory_bandwidth: The rate that the cores of a socket share.
        socket_cores, remote_latency: The cores in a socket, and the latency between two sockets.
        chiplet_cores, chiplet_latency: The same for a group of cores that share a cache.
        memory_cores: The cores that share `memory_bandwidth`, if they are not those of a socket.
        cache_bytes: The size of a core's own cache.
        line_seconds: What each line adds when several move at once. By default it is a tenth of
            the latency, as a core has about ten on their way.
        handoff: What it adds if the line is a lock's. By default it is one more latency, as the
            next holder first reads the line, and then takes it.
        message_latency: That of a message between two processes, most of which is Python's.
        message_bandwidth: By default it follows from `line_seconds`. A worker's share of the
            memory's bandwidth also limits it.
        row_factor: The time of a row, over the simulator's default.
        write_share: The part of that time that the write takes, if not the default.

    Example:
        >>> desktop = parsgd.Machine("desktop", 16, 30e-9, 25e9, memory_bandwidth=70e9)
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> backend = parsgd.Simulator(machine=desktop)
        >>> result = parsgd.run(problem, parsgd.Hogwild(), workers=16, epochs=1, backend=backend)
        >>> result.settings["machine"]
        'desktop'
    """

    name: str = argument(_text)
    cores: int | None = argument(_count)
    latency: float = argument(_latency)
    core_bandwidth: float = argument(_rate)
    memory_bandwidth: float = argument(_rate)
    socket_cores: int | None = argument(whole(), default=None)
    remote_latency: float | None = argument(_latency, default=None)
    chiplet_cores: int | None = argument(whole(), default=None)
    chiplet_latency: float | None = argument(_latency, default=None)
    memory_cores: int | None = argument(whole(), default=None)
    cache_bytes: float = argument(real(above=0), default=2**20)
    line_seconds: float | None = argument(real(least=0), default=None)
    handoff: float | None = argument(real(least=0), default=None)
    message_latency: float = argument(real(least=0), default=2e-5)
    message_bandwidth: float | None = argument(real(above=0), default=None)
    row_factor: float = argument(real(above=0), default=1.0)
    write_share: float | None = argument(real(least=0, below=1), default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        for pair in ("socket_cores", "remote_latency"), ("chiplet_cores", "chiplet_latency"):
            if sum(getattr(self, name) is None for name in pair) == 1:
                raise OptionError(f"give a machine both {pair[0]} and {pair[1]}, or neither")
        if self.core_bandwidth > self.memory_bandwidth:
            raise OptionError("core_bandwidth is part of memory_bandwidth, so it cannot be larger")
        counts = [count for count in (self.chiplet_cores, self.socket_cores, self.cores) if count]
        if any(more % fewer for fewer, more in itertools.pairwise(counts)):
            raise OptionError("a machine's cores must fill whole sockets, and those whole chiplets")

    def __repr__(self) -> str:
        return repr(self.name) if NAMED.get(self.name) == self else super().__repr__()

    def _cores_of(self, processes: int) -> Array:
        return np.arange(processes) % (self.cores or processes)

    def crowding(self, processes: int) -> Array:
        """For each of so many processes, how many are on its core."""
        return _sharers(self._cores_of(processes))

    def bandwidths(self, processes: int) -> Array:
        """The rate at which each can read from memory, while all of them do."""
        groups = self._cores_of(processes) // (self.memory_cores or self.socket_cores or processes)
        of_core = self.core_bandwidth / self.crowding(processes)
        return np.minimum(of_core, self.memory_bandwidth / _sharers(groups))

    def mean_latency(self, processes: int) -> float:
        """Between two of them. Any is as likely as the next to have had a line last."""
        if processes == 1:
            return self.latency
        cores = self._cores_of(processes)
        in_socket = share_of_pairs(cores // (self.socket_cores or processes))
        in_chiplet = share_of_pairs(cores // self.chiplet_cores) if self.chiplet_cores else 0.0
        return (
            in_chiplet * (self.chiplet_latency or 0)
            + (in_socket - in_chiplet) * self.latency
            + (1 - in_socket) * (self.remote_latency or 0)
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a JSON file, which `Simulator(machine=path)` reads. It replaces only a machine."""
        if os.path.lexists(path := Path(path)):
            try:
                Machine.load(path)
            except DataError:
                raise OptionError(f"{path} holds no machine, so it will not be replaced") from None
        record = {"format": _FORMAT} | dataclasses.asdict(self)
        write_text(path, json.dumps(record, indent=2, default=lambda x: x.item()) + "\n")
        return path

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Machine":
        """Read what `save` wrote, or such a file with only the fields that have no default."""
        try:
            with open(path, "rb") as file:
                fields = dict(json.loads(file.read(_LARGEST_FILE)))
            if (found := fields.pop("format", _FORMAT)) != _FORMAT:
                raise ValueError(f"it has format {found!r}; upgrade parsgd")
            for name in fields:
                one_of("field", name, (field.name for field in dataclasses.fields(cls)))
            return cls(**fields)
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise DataError(f"{path} does not describe a machine: {error}") from None


def _sharers(groups: Array) -> Array:
    return np.bincount(groups)[groups]


def share_of_pairs(groups: Array) -> float:
    """Given each one's group, the share of all pairs that are within a group."""
    return float((_sharers(groups) - 1).mean()) / (groups.size - 1) if groups.size > 1 else 1.0


# Where the bandwidths were measured on a neighbouring model, a comment says whose they are.
_XEON_2630 = Machine(
    name="xeon-e5-2630-v4",
    cores=20,
    latency=39e-9,
    core_bandwidth=8e9,
    memory_bandwidth=58.5e9,
    socket_cores=10,
    remote_latency=118e-9,
    cache_bytes=2**18,
)
_XEON_2680 = Machine(  # the E5-2695 v3's
    name="xeon-e5-2680-v4",
    cores=28,
    latency=45e-9,
    core_bandwidth=8.9e9,
    memory_bandwidth=62e9,
    socket_cores=14,
    remote_latency=127e-9,
    cache_bytes=2**18,
)
_XEON_GOLD = Machine(  # the Gold 6248's
    name="xeon-gold-6242",
    cores=32,
    latency=48e-9,
    core_bandwidth=13e9,
    memory_bandwidth=125e9,
    socket_cores=16,
    remote_latency=141e-9,
)
_EPYC_7742 = Machine(  # the 7452's, where each quarter of a socket has its own memory channels
    name="epyc-7742",
    cores=128,
    latency=132e-9,
    core_bandwidth=22e9,
    memory_bandwidth=36e9,
    socket_cores=64,
    remote_latency=267e-9,
    chiplet_cores=4,
    chiplet_latency=25e-9,
    memory_cores=16,
    cache_bytes=2**19,
)
_EPYC_7R13 = Machine(  # the 7452's too
    name="epyc-7r13",
    cores=96,
    latency=108e-9,
    core_bandwidth=22e9,
    memory_bandwidth=36e9,
    socket_cores=48,
    remote_latency=198e-9,
    chiplet_cores=8,
    chiplet_latency=23e-9,
    memory_cores=12,
    cache_bytes=2**19,
)
# None were found, so these are assumed: the EPYC's for a core, and for the socket the 70% that the
# EPYC reaches of its peak, which for eight channels of DDR5-4800 is 307 GB/s.
_GRAVITON = Machine("graviton3", 64, latency=46e-9, core_bandwidth=22e9, memory_bandwidth=215e9)
_MACHINES = _XEON_2630, _XEON_2680, _XEON_GOLD, _EPYC_7742, _EPYC_7R13, _GRAVITON
NAMED = {machine.name: machine for machine in _MACHINES}


def as_machine(name: str, given: object) -> Machine:
    """The check of an argument that is a `Machine`, one's name, or the path of a saved one."""
    if isinstance(given, Machine):
        return given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and re.search("[./]", given)):
        return Machine.load(given)
    if not isinstance(given, str):
        raise OptionError(f"{name} must be a name, a path or a parsgd.Machine, not {given!r}")
    return NAMED[one_of(name, re.sub(r"[\s_]+", "-", given.strip().lower()), NAMED)]
