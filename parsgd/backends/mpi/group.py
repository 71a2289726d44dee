"""The ranks of an MPI job, with waits that give up the core and failures that end the job."""

import contextlib
import functools
import os
import pickle
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from parsgd.backends.mpi import pieces
from parsgd.errors import OptionError, WorkerError
from parsgd.kernels.compiler import Array
from parsgd.support.departure import SERVICE, departure
from parsgd.support.interrupts import INTERRUPTED

_AGREE_ON_FAILURE_SECONDS = 3.0
_LOOK_FOR_EXITS_SECONDS = 1.0
# How the launchers of Open MPI, MPICH and Intel MPI, MVAPICH, and Slurm give the number of ranks.
_LAUNCHED = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def library() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise OptionError(
            "the MPI back end needs mpi4py and an MPI library: `pip install mpi4py`, and "
            f"without an MPI of your site's also `pip install mpich` ({str(error).splitlines()[0]})"
        ) from None
    _require_running(MPI)
    _check_launcher(MPI)
    return MPI


def _require_running(mpi: Any) -> None:
    """Any other call would make the library end the process."""
    if mpi.Is_finalized():
        raise OptionError("the MPI back end, and data spread over ranks, end with MPI.Finalize()")
    if not mpi.Is_initialized():
        raise OptionError("MPI has not been started; call MPI.Init() before using the back end")


def _check_launcher(mpi: Any) -> None:
    """A library that does not understand its launcher makes each process a job of one rank."""
    counts = {name: int(n) for name in _LAUNCHED if (n := os.environ.get(name, "")).isdecimal()}
    if mpi.COMM_WORLD.size == 1 and counts and min(counts.values()) > 1:
        name, count = next(iter(counts.items()))
        raise OptionError(
            f"the launcher started {count} processes ({name}={count}), but each is alone in its "
            f"MPI job: the launcher does not match mpi4py's library, {mpi.get_vendor()[0]}. Use "
            "that library's mpiexec, give srun the right --mpi option, or install mpi4py for the "
            "launcher's MPI"
        )


def back_off(since: float) -> None:
    """Give up the core between polls: yield at first, and sleep once the wait is long.

    MPI's blocking calls spin, which starves the awaited rank when there are too few cores.
    """
    if time.perf_counter() - since < 0.02:
        os.sched_yield()
    else:
        time.sleep(2e-4)


def wait(*requests: Any) -> None:
    since = time.perf_counter()
    for request in requests:
        while not request.Test():
            back_off(since)


def duplicate(comm: Any) -> Any:
    copy, request = comm.Idup()
    wait(request)
    return copy


class Group:
    def __init__(self) -> None:
        self.mpi = library()
        self.rank, self.size = self.mpi.COMM_WORLD.rank, self.mpi.COMM_WORLD.size
        self.comm = self._join()
        self._failures, self._roll = duplicate(self.comm), duplicate(self.comm)
        self._guards = 0  # how many calls of `guard` enclose the present point
        self._exited: dict[int, str] = {}  # the ranks that have left, with their reasons
        self.hosts = self.gather(os.uname().nodename)
        departure.tell_group = self._leave
        # MPI deletes this attribute first if the program calls Finalize itself.
        key = self.mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
        self.mpi.COMM_SELF.Set_attr(key, None)
        earlier = sys.excepthook

        def end_job(*error: Any) -> None:  # otherwise the other ranks would wait for ever
            earlier(*error)
            if not self.mpi.Is_finalized():
                self._abort(1)

        if self.size > 1:
            sys.excepthook = end_job

    def _join(self) -> Any:
        """Wait for the other ranks' first use of the back end, unless one has already exited."""
        comm, request = self.mpi.COMM_WORLD.Idup()
        since = looked = time.perf_counter()
        while not request.Test():
            back_off(since)
            if time.perf_counter() - looked > _LOOK_FOR_EXITS_SECONDS * (1 + self.rank):
                looked = time.perf_counter()
                with contextlib.suppress(self.mpi.Exception):  # the name is not published
                    self._end_job(_describe_exit(int(self.mpi.Lookup_name(SERVICE)), ""), 1)
        return comm

    def _call_roll(self, reason: str | None) -> None:
        """Every rank answers when it starts a task, with None, or exits, with its reason."""
        if not self._exited and self.reduce(int(reason is not None), comm=self._roll):
            answers = enumerate(self.gather(reason, self._roll))
            self._exited = {rank: answer for rank, answer in answers if answer is not None}

    def _leave(self) -> None:
        self._call_roll(departure.reason)

    def reduce(self, value: Any, operation: str = "SUM", comm: Any = None) -> Any:
        """Reduce a number or an array over all ranks, and return the result on each."""
        _require_running(self.mpi)
        array, comm = np.array(value, order="C"), comm or self.comm
        for piece in pieces.cut(array.reshape(-1)):
            wait(comm.Iallreduce(self.mpi.IN_PLACE, piece, getattr(self.mpi, operation)))
        return array if array.ndim else array.item()

    def gather(self, thing: Any, comm: Any = None) -> list[Any]:
        mine, comm = np.frombuffer(pickle.dumps(thing), np.uint8), comm or self.comm
        sizes = self.reduce(np.eye(1, self.size, self.rank, np.int64)[0] * mine.size, comm=comm)
        everything, edges = np.empty(sizes.sum(), np.uint8), np.append(0, np.cumsum(sizes))
        parts = np.split(everything, edges[1:-1])
        parts[self.rank][:], first = mine, 0
        for piece in pieces.cut(everything):
            counts = np.diff(edges.clip(first, first + piece.size))
            wait(comm.Iallgatherv(self.mpi.IN_PLACE, (piece, counts)))
            first += piece.size
        return [pickle.loads(part.data) for part in parts]

    def counts_from_all(self, counts: Array) -> Array:
        """Send `counts[r]` to rank r, and return the number that each rank sent to this one."""
        sent, received = counts.astype(np.int64), np.empty(self.size, np.int64)
        wait(self.comm.Ialltoall(sent, received))
        return received

    def exchange(
        self, values: Array, counts: Array, out: Array, received: Array, at: Array
    ) -> None:
        """Send `counts[r]` values to rank r. Those from rank r go to `out[at[r]:]`."""
        # An all-to-all would take `at` in 32 bits, and a shard can have more entries than that.
        requests = []
        for rank, sent in enumerate(np.split(values, np.cumsum(counts)[:-1])):
            room = out[at[rank] : at[rank] + received[rank]]
            requests += [self.comm.Irecv(piece, rank) for piece in pieces.cut(room)]
            requests += [self.comm.Isend(piece, rank) for piece in pieces.cut(sent)]
        wait(*requests)

    def pass_on(self, things: dict[int, Any]) -> dict[int, Any]:
        """Send each thing to the rank that is its key, and return what has come from each rank."""
        pickles = [
            pickle.dumps(things[rank]) if rank in things else b"" for rank in range(self.size)
        ]
        counts = np.array([len(each) for each in pickles])
        received = self.counts_from_all(counts)
        out, at = np.empty(received.sum(), np.uint8), np.cumsum(received) - received
        self.exchange(np.frombuffer(b"".join(pickles), np.uint8), counts, out, received, at)
        parts = enumerate(np.split(out, at[1:]))
        return {rank: pickle.loads(part.data) for rank, part in parts if part.size}

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Re-raise an error that occurs on every rank. Abort the job if only some ranks fail."""
        _require_running(self.mpi)
        if not self._guards:
            self._call_roll(None)
        if self._exited:
            raise WorkerError(_describe_exit(*min(self._exited.items())))
        self._guards += 1
        try:
            yield
        except KeyboardInterrupt:
            if self.size > 1:  # each rank was cut off at another point, so they cannot go on
                self._abort(INTERRUPTED)
            raise
        except (Exception, SystemExit) as error:
            if not getattr(error, "_raised_on_all_ranks", False) and not self._all_failed():
                time.sleep(min(2.0, 0.2 * self.rank))  # so that only the lowest rank prints
                kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
                self._end_job(f"{kind}{error}", 2 if isinstance(error, ValueError) else 1)
            error._raised_on_all_ranks = True  # type: ignore[union-attr]
            raise
        finally:
            self._guards -= 1

    def _end_job(self, message: str, status: int) -> None:
        print(f"error on rank {self.rank}: {message}", file=sys.stderr)
        self._abort(status)

    def _abort(self, status: int) -> None:
        sys.stderr.flush()
        time.sleep(0.2)  # give mpiexec time to forward the message
        self.mpi.COMM_WORLD.Abort(status)
        os._exit(status)  # MPICH's abort can return before mpiexec has acted on it

    def _all_failed(self) -> bool:
        request, since = self._failures.Ibarrier(), time.perf_counter()
        while not request.Test():
            if time.perf_counter() - since > _AGREE_ON_FAILURE_SECONDS:
                return False
            back_off(since)
        return True


def _describe_exit(rank: int, reason: str) -> str:
    return f"rank {rank} has exited, and the other ranks need it" + (
        f": {reason}" if reason else ""
    )


@functools.cache
def world() -> Group:
    return Group()
