"""The cores and memory that this process may use."""

import functools
import importlib
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from parsgd.errors import DataError
from parsgd.support.version import __version__

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
# For each version of control groups: the limit, the usage, and the lines of memory.stat that count
# what the kernel frees before it kills a process.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


@functools.cache  # reading takes a millisecond, and every checkpoint needs the answer
def _limits(root: Path, *names: str) -> dict[Path, list[int]]:
    """The numbers in these files, for the folder of each enclosing control group that sets them."""
    found = {}
    for entry in _text(_MEMBERSHIP).splitlines():
        _, controller, place = (*entry.split(":", 2), "", "")[:3]
        own = Path(place.lstrip("/"))
        for folder in (root / controller / group for group in (own, *own.parents)):
            words = [word for name in names for word in _text(folder / name).split()]
            if words and all(word.isdigit() for word in words):
                found[folder] = [int(word) for word in words]
    return found


def allowed_cores() -> list[int]:
    """The cores that this process may be scheduled on."""
    if hasattr(psutil.Process, "cpu_affinity"):
        return psutil.Process().cpu_affinity()
    return list(range(os.cpu_count() or 1))


def move_to_core(number: int) -> None:
    """Move this thread to one of its cores, counted round and round, without pinning it there.

    Threads that one parent wakes tend to start on the same core, and stay there for milliseconds.
    """
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[number % len(cores)]])
        os.sched_setaffinity(0, cores)


def usable_cores() -> int:
    """The smaller of the affinity mask and the control group's quota.

    Example:
        >>> import os
        >>> 1 <= parsgd.usable_cores() <= os.cpu_count()
        True
    """
    quotas = _limits(_CGROUP, "cpu.max") | _limits(_CGROUP, "cpu.cfs_quota_us", "cpu.cfs_period_us")
    shares = (max(1, quota // period) for quota, period in quotas.values())
    return min([len(allowed_cores()), *shares])


def default_cores() -> int:
    """The cores to keep busy when the user gives no number: the usable ones, or joblib's share.

    joblib gives each of its processes a share of the cores through several variables. Numba's is
    the one to follow. OMP_NUM_THREADS=1 is often set only to keep BLAS out of the workers' way.
    """
    limit = os.environ.get("NUMBA_NUM_THREADS", "").strip()
    return min(usable_cores(), max(1, int(limit))) if limit.isdecimal() else usable_cores()


def _room_in_control_groups() -> Iterator[int]:
    """What each enclosing group's limit leaves, after the memory of all the group's processes."""
    for limit_file, usage_file, reclaimable in _MEMORY_FILES:
        for folder, (limit,) in _limits(_CGROUP, limit_file).items():
            if (usage := _text(folder / usage_file).strip()).isdigit():
                counts = dict(re.findall(r"(\w+) (\d+)", _text(folder / "memory.stat")))
                yield limit - int(usage) + sum(int(counts.get(name, 0)) for name in reclaimable)
            else:
                yield limit - psutil.Process().memory_info().rss


def available_memory() -> int:
    return max(0, min([psutil.virtual_memory().available, *_room_in_control_groups()]))


def require_memory(size: float, purpose: str) -> None:
    """Raise a DataError if `size` bytes are not free, before the system kills the process."""
    if size > 32e6 and size > (free := available_memory()):
        raise DataError(
            f"{purpose} would need {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
        )


def available_mappings() -> float:
    """How many more memory mappings this process may make. Only Linux has a limit."""
    if not (limit := _text(_MOST_MAPPINGS).strip()).isdigit():
        return math.inf
    return int(limit) - _text(_MAPPINGS).count("\n")


def describe_machine() -> dict[str, Any]:
    """The hardware and versions behind a measurement. It includes no host or user name.

    Example:
        >>> parsgd.describe_machine()["cores"] >= 1
        True
    """
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return {
        "processor": model[1] if model else platform.processor() or platform.machine(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "parsgd": __version__,  # a checkout that is not installed has no metadata
        **{name: importlib.import_module(name).__version__ for name in ("numpy", "numba")},
    }


def private_cache_bytes() -> float:
    """The size of one core's second-level cache, or 1 MiB where the system does not say."""
    path = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    size = path.read_text().strip() if path.exists() else ""
    return 1024.0 * int(size[:-1]) if re.fullmatch(r"\d+K", size) else 2.0**20
