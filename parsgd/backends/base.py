"""What the runner needs from a back end."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from parsgd.backends.snapshots import Snapshot
from parsgd.engine.diagnostics import ProcessDiagnostics
from parsgd.engine.job import Job, Variables
from parsgd.engine.rounds.communicator import HALTED, check_for_deadlock
from parsgd.engine.rounds.ledger import Progress, total_traffic
from parsgd.engine.rounds.process import Readiness
from parsgd.engine.strategy import Strategy
from parsgd.kernels.compiler import Array, forget_edited_kernels
from parsgd.kernels.locks import Zeros
from parsgd.kernels.memory import zeros_to_overlay
from parsgd.problem.gradients import ModelState
from parsgd.problem.ranks import Ranks
from parsgd.storage.plain import CannotBeKept, attributes, from_plain, restore_attributes, to_plain
from parsgd.support.values import Value
from parsgd.tracing.spans import NO_UPDATE, PAUSE, SPAN, Notes, joined

_TOTALS = "samples", "computed", "missed", "seconds", "bytes", "rounds", "effort", "idle"
_MOST_VAIN_HALTS = 100


class Stint(NamedTuple):
    """One real process's part in a call of `advance`. All processes read the same clock."""

    began: float
    stopped: float
    notes: Notes | None  # if the run is traced


def shared_variables(job: Job, initial: Array) -> Variables:
    """The variables of a per-sample strategy, in memory that its workers can share."""
    zeros = functools.partial(zeros_to_overlay, head=job.plan.private_weights)
    return job.variables(initial, zeros)


class Allocator:
    """Stands for `zeros`, and remembers the arrays that it has given out."""

    def __init__(self, zeros: Zeros) -> None:
        self._zeros, self.arrays = zeros, list[Array]()

    def __call__(self, *arguments: Any, **keywords: Any) -> Array:
        self.arrays.append(self._zeros(*arguments, **keywords))
        return self.arrays[-1]


def arrays_of(variables: Variables) -> list[Array]:
    return [variables.w, *variables.slots, variables.slopes, variables.budget, variables.version]


def saved_or_refusal(save: Callable[[], Any]) -> Any:
    """An exception in another process would end the run as a failure of that process."""
    try:
        return save()
    except CannotBeKept as error:
        return str(error)


def require_saved(found: list[Any]) -> list[Any]:
    for own in found:
        if isinstance(own, str):
            raise CannotBeKept(own)
    return found


class Session:
    """A run in progress. Its clock runs only inside `advance`."""

    def __init__(self) -> None:
        forget_edited_kernels()
        self.samples = 0  # rows whose update has been applied
        self.computed = 0  # rows whose gradient was computed, including those never applied
        self.missed = 0  # how many of `samples` nobody has visited, since workers were away
        self.absent = frozenset[int]()  # the workers that are away now
        self.seconds = 0.0
        self.bytes = self.rounds = 0  # of communication so far
        self.effort = 0.0  # a simulator's repeatable estimate of the real seconds it has taken
        self.ended = False  # the strategy has nothing more to do
        self.left_early = False  # it has ended, though some of the budget is left
        self.is_halted = False  # it has stopped short of its mark, so that it can be saved
        self._vain_halts = 0
        self.idle: Any = 0.0  # each real process's seconds between its stints and the others'
        self.notes: list[Notes] = []  # for a trace, on this session's clock
        self.overheads: dict[str, float] = {}  # seconds left out of `seconds`, by cause

    def advance(self, mark: int, seeks: bool = False) -> None:
        """Run until `mark` samples have been seen, or the next point that allows a pause.

        If it `seeks`, it may halt sooner, at a point from which it can be saved.
        """
        raise NotImplementedError

    def can_be_saved(self) -> bool:
        """As it stands. Raises `CannotBeKept` if it never can."""
        raise NotImplementedError

    def saved(self) -> dict[str, Any]:
        """As plain data. Under MPI, only the reporting rank gets that of the processes."""
        return {
            "totals": to_plain(attributes(self, _TOTALS), "totals"),
            "absent": sorted(self.absent),
            "notes": list(joined(self.notes)),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        restore_attributes(self, from_plain(saved["totals"]))
        self.absent = frozenset(saved["absent"])
        self.notes = [Notes(*saved["notes"])]

    def _are_ready(self, job: Job, processes: Sequence[Readiness]) -> bool:
        """For a round strategy. A transfer can be saved only once all workers have started it."""
        for own in processes:
            if own.refusal:
                raise CannotBeKept(own.refusal)
        started = {own.started for own in processes[: job.workers]}
        is_ready = len(started) == 1 and all(own.is_ready for own in processes)
        self._vain_halts = 0 if is_ready else self._vain_halts + self.is_halted
        if self._vain_halts > _MOST_VAIN_HALTS:
            raise CannotBeKept("its processes are never all between two rounds at one time")
        return is_ready

    def _count_stints(self, stints: Sequence[Stint]) -> None:
        """Move the clock on, from the first one's start to the last one's stop."""
        began, end = min(own.began for own in stints), max(own.stopped for own in stints)
        self.idle += np.array([own.began - began + end - own.stopped for own in stints])
        notes = joined([own.notes for own in stints if own.notes])
        if notes.spans.size:
            pauses = [
                (rank, PAUSE, *times, NO_UPDATE)
                for rank, own in enumerate(stints)
                for times in ((began, own.began), (own.stopped, end))
            ]
            notes = joined([notes, Notes(np.array(pauses, SPAN))])
        self._keep(notes.later_by(self.seconds - began))
        self.seconds += end - began

    def _keep(self, notes: Notes) -> None:
        if any(map(len, notes)):
            self.notes.append(notes)

    def _count_rounds(self, job: Job, processes: Sequence[Progress]) -> None:
        """Bring the totals up to date, from each process of a round-based strategy."""
        self.missed = sum(own.missed for own in processes)
        self.absent = frozenset(rank for rank, own in enumerate(processes) if not own.is_present)
        self.computed = sum(own.samples for own in processes[: job.workers]) - self.missed
        in_charge = processes[job.workers :] or processes  # of the budget
        self.samples = sum(own.samples for own in in_charge)
        server = job.workers if job.strategy.has_server else None
        self.ended = check_for_deadlock([own.state for own in processes], server)
        self.is_halted = any(own.state == HALTED for own in processes)
        self.left_early = self.ended and not any(own.is_finished for own in in_charge)
        self.bytes, self.rounds = total_traffic(job, [own.traffic for own in processes], self.ended)

    def snapshot(self) -> Snapshot:
        """Return a copy of the current model, without disturbing the run."""
        raise NotImplementedError

    def model_states(self, job: Job) -> list[ModelState]:
        """That of each process."""
        return [job.source.state_of(rank) for rank in range(job.processes)]

    def diagnostics(self) -> list[ProcessDiagnostics]:
        raise NotImplementedError

    def _with_idle(self, diagnostics: list[ProcessDiagnostics]) -> list[ProcessDiagnostics]:
        for found, idle in zip(diagnostics, self.idle + np.zeros(len(diagnostics)), strict=True):
            found.waiting += float(idle)
        return diagnostics

    def resources(self) -> dict[str, float]:
        return {}

    def agree(self, value: Any) -> Any:
        """Return the same value in every process that runs a copy of the runner, as under MPI."""
        return value

    def total(self, array: Array) -> Array:
        """The sum of an array over those same processes."""
        return array

    def close(self) -> None:
        """Release everything, whatever state the run is in."""


class Backend(Value):
    simulated: ClassVar[bool] = False
    most_workers: ClassVar[int] = 1024

    def default_workers(self, strategy: Strategy) -> int:
        raise NotImplementedError

    def for_seed(self, seed: int) -> "Backend":
        """The back end for a study's timed runs with this seed."""
        return self

    def start_early(self, processes: int) -> None:
        """So many processes will be needed, and nothing is being timed yet."""

    def is_oversubscribed(self, processes: int) -> bool:
        return False

    def shares_memory(self, processes: int) -> bool:
        """Whether the data must be in shared memory."""
        return False

    def ranks(self) -> Ranks | None:
        """The processes that each run a copy of the program, if there are such."""
        return None

    def is_reporter(self) -> bool:
        """Whether this process is the one that prints and writes files."""
        return True

    def from_reporter(self, thing: Any) -> Any:
        """Broadcast `thing` from the reporting process to all the others."""
        return thing

    def settings(self, job: Job) -> dict[str, Any]:
        """What a result should say about this back end."""
        return {}

    def require_same(self, facts: Callable[[], dict[str, Any]]) -> None:
        """Raise an error unless these named things are equal in every copy of the runner."""

    def check(self, job: Job) -> None:
        """Raise an error if this back end cannot run the job."""

    def guard(self) -> contextlib.AbstractContextManager[None]:
        """A context manager that ends the other processes too if this one fails inside it."""
        return contextlib.nullcontext()

    def preparation_seconds(self, job: Job) -> float:
        """What the job's own preparation takes on this back end's clock."""
        return job.preparation.seconds

    def open(self, job: Job, initial: Array) -> Session:
        raise NotImplementedError
