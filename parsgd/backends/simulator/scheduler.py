"""Decides which fiber runs: always the one whose virtual clock is the earliest.

A fiber computes in no virtual time until its next switch point. There it spends time, and so
joins a heap of clocks, or it waits until some words of shared memory meet a condition. Releasing a
lock is a plain store, so every switch point looks at the conditions. Fibers with the same
condition wait in one line, and only the first is woken, which makes locks first come, first served.
"""

from typing import NamedTuple

import numpy as np

from parsgd.backends.simulator.greenlets import switch_greenlet
from parsgd.kernels.compiler import Array, Index, Real, Records, inline, kernel, record, u64
from parsgd.kernels.intrinsics import address_of, word_at
from parsgd.kernels.locks import FOR_CHANGE, FOR_MESSAGE, NOTHING
from parsgd.kernels.stacks import switch_stack

NOBODY, RUNNABLE = -1, -1
TURNS_BETWEEN_CHECKS = 1 << 18  # the driver then looks for Ctrl-C and for endless loops

FIBER = record(
    [
        ("stack", "i8"),  # its saved stack pointer, or 0 while it has no stack of its own
        ("greenlet", "i8"),
        ("clock", "f8"),
        ("waiting", "f8"),  # seconds so far
        ("reason", "i8"),  # what it waits for, or RUNNABLE
        ("next_in_line", "i8"),
        ("polls", "i8"),  # switch points since it last did any work
        ("is_polling", "i8"),
    ]
)
# The first fiber of a line is woken once word_at(plus) - word_at(minus) >= least.
LINE = record(
    [(name, "i8") for name in ("plus", "minus", "least", "first", "last", "reason", "is_forced")]
)
STATE = record(
    [
        ("driver_stack", "i8"),
        ("switch", "i8"),  # the address of greenlet's function
        ("driver", "i8"),  # the greenlet that runs the session
        ("current", "i8"),
        ("queued", "i8"),  # fibers in the heap
        ("lines", "i8"),
        ("turns", "i8"),
        ("most_polls", "i8"),  # a fiber that exceeds this is taken to be in a spin loop
        ("is_stepping", "i8"),  # whether every switch goes through the driver; see `replay.py`
    ]
)
ZERO, EVENTS = 0, 1


class Abandoned(Exception):
    """Takes a fiber out of its compiled loop when the run ends before the loop does."""


class Scheduler(NamedTuple):
    state: Records
    fibers: Records
    times: Array  # with `heap`: the clocks of the fibers that can run, the earliest first
    heap: Array
    lines: Records
    words: Array  # ZERO, and a count of EVENTS that a spinning fiber may be waiting for

    @classmethod
    def create(cls, count: int) -> "Scheduler":
        state, fibers = np.zeros(1, STATE), np.zeros(count, FIBER)
        state["current"], state["queued"], fibers["reason"] = NOBODY, count, RUNNABLE
        heap = np.zeros(count), np.arange(count)
        return cls(state, fibers, *heap, np.zeros(count, LINE), np.zeros(2, np.int64))


@inline
def _is_before(time: Real, fiber: Index, other_time: Real, other: Index) -> bool:
    return (time < other_time) | ((time == other_time) & (fiber < other))


@inline
def goes_second(scheduler: Scheduler) -> Index:
    """0 or 1: which child of the heap's first fiber is the earlier."""
    times, heap = scheduler.times, scheduler.heap
    return np.int64(_is_before(times[2], heap[2], times[1], heap[1]))


@inline
def _replace_first(scheduler: Scheduler, time: Real, fiber: Index) -> Index:
    """Take the earliest fiber from the heap, and put another in."""
    times, heap, size = scheduler.times, scheduler.heap, u64(scheduler.state[0].queued)
    earliest, at = heap[0], u64(0)
    while u64(2) * at + u64(1) < size:
        child = u64(2) * at + u64(1)
        right = min(child + u64(1), size - u64(1))
        child += u64(_is_before(times[right], heap[right], times[child], heap[child]))
        if _is_before(time, fiber, times[child], heap[child]):
            break
        times[at], heap[at], at = times[child], heap[child], child
    times[at], heap[at] = time, fiber
    return earliest


@inline
def _push(scheduler: Scheduler, time: Real, fiber: Index) -> None:
    times, heap, state = scheduler.times, scheduler.heap, scheduler.state[0]
    at, state.queued = state.queued, state.queued + 1
    while at > 0 and _is_before(time, fiber, times[(at - 1) >> 1], heap[(at - 1) >> 1]):
        times[at], heap[at], at = times[(at - 1) >> 1], heap[(at - 1) >> 1], (at - 1) >> 1
    times[at], heap[at] = time, fiber


@inline
def _wake_one(scheduler: Scheduler, now: Real) -> Index:
    """Take a fiber whose wait is over out of its line, or return NOBODY."""
    state = scheduler.state[0]
    for k in range(state.lines):
        line = scheduler.lines[k]
        if line.is_forced or word_at(line.plus) - word_at(line.minus) >= line.least:
            woken, line.is_forced = line.first, 0
            fiber = scheduler.fibers[woken]
            line.first = fiber.next_in_line
            if woken == line.last:
                state.lines -= 1
                scheduler.lines[k] = scheduler.lines[state.lines]
            if now > fiber.clock:
                fiber.waiting += now - fiber.clock
                fiber.clock, fiber.polls = now, 0
            fiber.reason = RUNNABLE
            return woken
    return NOBODY


@kernel
def choose_next(scheduler: Scheduler, now: float) -> int:
    """Make the next fiber the current one, when the one before cannot go on."""
    state = scheduler.state[0]
    state.current = _wake_one(scheduler, now)
    if state.current == NOBODY and state.queued:
        state.queued -= 1
        last = state.queued
        state.current = _replace_first(scheduler, scheduler.times[last], scheduler.heap[last])
    return state.current


@kernel
def _choose_after_spending(scheduler: Scheduler, seconds: float) -> int:
    state = scheduler.state[0]
    own, fiber = state.current, scheduler.fibers[state.current]
    woken = _wake_one(scheduler, fiber.clock)
    fiber.clock += seconds
    if woken != NOBODY:
        _push(scheduler, fiber.clock, own)
        state.current = woken
    elif state.queued and _is_before(scheduler.times[0], scheduler.heap[0], fiber.clock, own):
        state.current = _replace_first(scheduler, fiber.clock, own)
    return state.current


@kernel
def _join_line(scheduler: Scheduler, reason: int, plus: int, minus: int, least: int) -> None:
    state = scheduler.state[0]
    own = state.current
    scheduler.fibers[own].reason = reason
    for k in range(state.lines):
        line = scheduler.lines[k]
        if line.plus == plus and line.minus == minus and line.least == least:
            scheduler.fibers[line.last].next_in_line, line.last = own, own
            return
    line = scheduler.lines[state.lines]
    line.plus, line.minus, line.least, line.reason = plus, minus, least, reason
    line.first, line.last, line.is_forced = own, own, 0
    state.lines += 1


def after_exit(scheduler: Scheduler) -> None:
    """A worker has left its loop, so those who wait for all workers must look again."""
    lines = scheduler.lines[: scheduler.state["lines"][0]]
    lines["is_forced"] |= lines["reason"] >= FOR_MESSAGE
    scheduler.words[EVENTS] += 1


@inline
def _switch(scheduler: Scheduler, own: Index, chosen: Index) -> None:
    """Go on with another fiber, or with the driver. It also mediates between the two kinds."""
    state, fibers = scheduler.state[0], scheduler.fibers
    has_stack = fibers[u64(own)].stack != 0
    is_direct = chosen != NOBODY and (fibers[u64(chosen)].stack != 0) == has_stack
    if has_stack:  # a record's address is that of its first field
        target = fibers[u64(chosen)].stack if is_direct else state.driver_stack
        switch_stack(address_of(fibers, own), target)
    elif not switch_greenlet(state.switch, fibers[chosen].greenlet if is_direct else state.driver):
        raise Abandoned


@kernel
def resume_stack(scheduler: Scheduler) -> None:
    """Called by the driver, to go on with the current fiber's kernel."""
    state = scheduler.state
    switch_stack(address_of(state, 0), scheduler.fibers[state[0].current].stack)


@inline
def return_to_driver(scheduler: Scheduler) -> None:
    _switch(scheduler, scheduler.state[0].current, NOBODY)


@inline
def _hand_over(scheduler: Scheduler, own: Index, chosen: Index) -> None:
    state = scheduler.state[0]
    state.turns += 1
    if state.turns % TURNS_BETWEEN_CHECKS == 0 or state.is_stepping:
        chosen = NOBODY
    if chosen != own:
        _switch(scheduler, own, chosen)


@inline
def spend(scheduler: Scheduler, seconds: Real) -> None:
    """Move the current fiber's clock on, and return when no other fiber is earlier."""
    own = scheduler.state[0].current
    _hand_over(scheduler, own, _choose_after_spending(scheduler, seconds))


@inline
def wait_until(
    scheduler: Scheduler, reason: Index, words: Array, plus: Index, minus: Index, least: Index
) -> None:
    """Let others run until `words[plus] - words[minus] >= least`."""
    own, zero = scheduler.state[0].current, address_of(scheduler.words, ZERO)
    added = zero if plus == NOTHING else address_of(words, plus)
    taken = zero if minus == NOTHING else address_of(words, minus)
    _join_line(scheduler, reason, added, taken, least)
    _hand_over(scheduler, own, choose_next(scheduler, scheduler.fibers[own].clock))


@inline
def note_work(scheduler: Scheduler) -> None:
    """The current fiber reads, writes or has claimed a row, so it is not in a spin loop."""
    fiber = scheduler.fibers[u64(scheduler.state[0].current)]
    fiber.polls = fiber.is_polling = 0
    scheduler.words[EVENTS] += 1


@kernel
def sleep_until_event(scheduler: Scheduler) -> None:
    fiber = scheduler.fibers[scheduler.state[0].current]
    if not fiber.is_polling:  # what it did before it began to spin may matter to others
        scheduler.words[EVENTS] += 1
    fiber.polls, fiber.is_polling = 0, 1
    wait_until(scheduler, FOR_CHANGE, scheduler.words, EVENTS, NOTHING, scheduler.words[EVENTS] + 1)


@inline
def take_turn(scheduler: Scheduler) -> None:
    """A switch point that takes no time.

    A loop of these alone would never let the clock move, so a fiber that goes through many in a
    row sleeps until another one has done something.
    """
    state = scheduler.state[0]
    fiber = scheduler.fibers[u64(state.current)]
    fiber.polls += 1
    scheduler.words[EVENTS] += 1 - fiber.is_polling
    if fiber.polls > state.most_polls:
        sleep_until_event(scheduler)
    else:
        spend(scheduler, 0.0)
