"""One process's use of the mailboxes in shared memory."""

import collections
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from parsgd.backends.processes import started_merges
from parsgd.backends.processes.mailboxes import (
    LAST,
    LENGTH,
    MERGES,
    MISMATCH,
    NOTHING,
    RELEASED,
    SETTLED,
    SLOTS,
    Mailboxes,
    all_reduce,
    find_mail,
    free_slot_or_mail,
    idle,
    set_receiver,
)
from parsgd.engine.rounds.communicator import (
    AT_MERGE,
    MISMATCHED,
    REAL,
    Communicator,
    Mail,
    Transfer,
    mail_from,
    suspend,
)
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, bound
from parsgd.kernels.locks import LINE
from parsgd.kernels.reduction import TILE
from parsgd.tracing.spans import BARRIER, MERGE, MESSAGE, SEND


class SharedMemoryCommunicator(Communicator):
    def __init__(self, boxes: Mailboxes, rank: int, may_overlap: bool) -> None:
        super().__init__()
        self._boxes, self._rank = boxes, rank
        self._merges = self._serial = self._last_sender = 0
        self._parts: dict[int, list[bytes]] = {}
        self._all_reduces: dict[Any, Any] = {}
        self.stopped_at = 0.0
        self._outbox = collections.deque[tuple[int, Array, bool]]()  # receiver, part, is last
        self._started_merges = 0
        self._overlapping_kernels: dict[Any, tuple[Any, Any]] = {}
        self._precompile()
        for dtype in REAL if may_overlap else ():
            self._overlapping(dtype)

    def _precompile(self) -> None:
        """Compile the kernels before timing starts, on throwaway arrays."""
        words, headers = np.zeros(3 * LINE, np.int64), np.zeros((SLOTS, LINE), np.int64)
        bound(idle, words, headers, 0, 0, 0, 0)
        find_mail(headers, 0, 0)
        set_receiver(words, headers[free_slot_or_mail(headers, 0, True)], 0, 0)
        for dtype in REAL:
            stage, later = self._boxes.stage.view(dtype), (np.zeros(0, dtype), 1.0, True, 0, True)
            merge = bound(all_reduce, self._boxes, stage, np.empty(TILE), self._rank, later=later)
            self._all_reduces[dtype] = merge, stage.shape[1]

    def _overlapping(self, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        if dtype not in self._overlapping_kernels:
            boxes, stage, empty = self._boxes, self._boxes.stage.view(dtype), np.zeros(0, dtype)
            tile, later = np.empty(TILE), (empty, True, 0, True)
            self._overlapping_kernels[dtype] = (
                bound(started_merges.start, boxes, stage, self._rank, later=(empty, 1.0, True, 0)),
                bound(started_merges.finish, boxes, stage, tile, self._rank, later=later),
            )
        return self._overlapping_kernels[dtype]

    async def all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> None:
        if self._started:  # one of them may hold the stage
            await self.finish_all()
        merge, room = self._all_reduces[array.dtype]
        for first in range(0, array.size or 1, room):
            part = array if array.size <= room else array[first : first + room]
            await self._merge(merge, part, weight, mean, self._merges)
            self._merges += 1

    def start_all_reduce(self, array: Array, weight: float, mean: bool, size: int) -> Transfer:
        (start, finish), began = self._overlapping(array.dtype), time.perf_counter()
        room = self._all_reduces[array.dtype][1]
        goes_at_once = array.size <= room and not self._started
        if goes_at_once:
            start(np.asarray(array).ravel(), weight, mean, self._started_merges)
        merged = np.empty_like(array) if goes_at_once else array.copy()
        self.sheet.book(MERGE, began, time.perf_counter())

        async def complete() -> Array:
            for first in range(0, merged.size or 1, room):
                part = np.asarray(merged).ravel()[first : first + room]
                if not goes_at_once:
                    start(part, weight, mean, self._started_merges)
                await self._merge(finish, part, mean, self._started_merges)
                self._started_merges += 1
            return merged

        return self._start(complete)

    async def _merge(self, kernel: Callable[..., tuple[int, int]], *arguments: Any) -> None:
        """Call it until the others release this worker. Mail that comes meanwhile is collected."""
        if self._outbox:
            self._empty_outbox(waits=True)
        event = NOTHING
        while event != RELEASED:
            began = time.perf_counter()
            event, nanoseconds = kernel(*arguments, event != NOTHING)
            now, waited = time.perf_counter(), nanoseconds / 1e9
            self.stopped_at = now - waited
            if event == MISMATCH:
                raise OptionError(MISMATCHED)
            if event == SETTLED:  # the session itself counts the wait before a checkpoint
                self.sheet.book(MERGE, began, self.stopped_at)
                await suspend(AT_MERGE)
            else:
                self.sheet.book(BARRIER, began, began + waited)
                self.sheet.book(MERGE, began + waited, now)
            if event >= 0:
                self._collect(event, 0)

    def post(self, to: int, payload: bytes) -> None:
        self._add_to_outbox(to, payload)
        self._empty_outbox(waits=False)

    async def send(self, to: int, payload: bytes, size: int) -> None:
        self._add_to_outbox(to, payload)
        self._empty_outbox(waits=True)

    def _add_to_outbox(self, to: int, payload: bytes) -> None:
        content, capacity = np.frombuffer(payload, np.uint8), self._boxes.payloads.shape[1]
        for first in range(0, content.size, capacity):
            last = first + capacity
            self._outbox.append((to, content[first:last], last >= content.size))

    def _empty_outbox(self, waits: bool) -> None:
        """Unless it `waits` for slots, what does not fit goes before this process next waits."""
        boxes, began = self._boxes, time.perf_counter()
        while self._outbox:
            if (slot := free_slot_or_mail(boxes.headers, self._rank, waits)) >= 0:
                to, part, is_last = self._outbox.popleft()
                boxes.payloads[slot, : part.size] = part
                self._serial += 1
                boxes.headers[slot, 1:4] = self._serial, part.size, is_last
                set_receiver(boxes.words, boxes.headers[slot], to, 1)
            elif waits:
                self.poll()
            else:
                break
        self.sheet.book(SEND, began, time.perf_counter())

    async def wait_for_mail(self, source: int | None) -> None:
        if self._outbox:  # mail may come while it is emptied
            self._empty_outbox(waits=True)
        elif self._wait_for_mail() == SETTLED:
            await suspend(mail_from(source))

    def poll(self) -> None:
        while (slot := find_mail(self._boxes.headers, self._rank, self._last_sender)) >= 0:
            self._collect(slot, -1)

    def settle(self) -> None:
        self._empty_outbox(waits=True)
        while self._wait_for_mail() != SETTLED:
            pass

    def _wait_for_mail(self) -> int:
        self.stopped_at = time.perf_counter()
        event = idle(
            self._boxes.words, self._boxes.headers, self._rank, self._last_sender, MERGES, -1
        )
        if event != SETTLED:  # the session itself counts the wait before a checkpoint
            self.sheet.book(MESSAGE, self.stopped_at, time.perf_counter())
        if event >= 0:
            self._collect(event, 0)
        return event

    def _collect(self, slot: int, busy_change: int) -> None:
        header = self._boxes.headers[slot]
        sender = self._last_sender = slot // SLOTS
        part = self._boxes.payloads[slot, : header[LENGTH]].tobytes()
        self._parts.setdefault(sender, []).append(part)
        if header[LAST]:
            self.inbox.append(Mail(sender, b"".join(self._parts.pop(sender))))
        set_receiver(self._boxes.words, header, -1, busy_change)
