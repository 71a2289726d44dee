"""All the memory of a simulated per-sample run, and how it is saved and restored."""

from typing import Any

import numpy as np

from parsgd.backends.base import arrays_of
from parsgd.backends.simulator.fibers import Fibers
from parsgd.backends.simulator.replay import Memory, Recording, replay
from parsgd.backends.simulator.task import VirtualTask
from parsgd.engine.job import Job, Variables
from parsgd.engine.samples.strategy import Shared
from parsgd.engine.updates.scale import ScalePenalty
from parsgd.kernels.compiler import Array
from parsgd.storage.plain import from_plain, put_back, to_plain
from parsgd.support.values import is_built_in

_ADDRESSES = "stack", "greenlet", "scratch", "plus", "minus"  # fields that differ by process


def _fields(records: Array) -> list[Array]:
    return [records[name] for name in records.dtype.names or () if name not in _ADDRESSES]


class SampleState:
    def __init__(
        self,
        job: Job,
        task: VirtualTask,
        variables: Variables,
        shared: Shared,
        allocated: list[Array],
        scratches: list[Array],
        fibers: Fibers,
    ) -> None:
        self._job, self._probe, self._fibers = job, (probe := task.probe), fibers
        self._scheduler, feed, coherence = (
            (scheduler := probe.scheduler),
            task.feed,
            probe.coherence,
        )
        self._watched = [scheduler.words, variables.running, variables.version, *allocated]
        steering = [
            *(*_fields(probe.workers), *_fields(probe.run), *_fields(scheduler.fibers)),
            *(feed.budget, feed.marks, feed.rows, feed.steps, *self._watched),
        ]
        self._everything = [
            *(*steering, *arrays_of(variables), *scratches, probe.histogram, probe.totals),
            *probe.tracer.arrays(),
            *(scheduler.times, scheduler.heap, *_fields(scheduler.lines)),
            *(scheduler.state[name] for name in ("current", "queued", "lines", "turns")),
            *(coherence.lines, coherence.totals, probe.delayed, probe.delayed_scratches),
        ]
        if isinstance(task.penalty, ScalePenalty):
            self._everything += task.penalty.state, task.penalty.divisors
        if is_built_in(type(job.strategy)):  # no weight steers our loops, and the weights are many
            copies = shared.copies()
            steering = [x for x in steering if not any(np.may_share_memory(x, y) for y in copies)]
        else:
            steering.append(variables.w)
        self._steering = Memory(steering)

    def start_recording(self) -> Recording:
        return Recording(self._steering, self._job.processes)

    def saved(self, recording: Recording | None) -> dict[str, Any]:
        """With no recording, every fiber is at its top."""
        lines = self._scheduler.lines[: self._scheduler.state["lines"][0]]
        return {
            "memory": self._everything,
            "watched": [
                [self._place_of(int(x)) for x in lines[name]] for name in ("plus", "minus")
            ],
            "recording": recording and recording.saved(),
            "model": to_plain(self._job.source.saved(0), "the model"),
        }

    def _place_of(self, address: int) -> list[int]:
        offsets = (address - array.ctypes.data for array in self._watched)
        return next([k, at] for k, at in enumerate(offsets) if 0 <= at < self._watched[k].nbytes)

    def restore(self, saved: dict[str, Any]) -> None:
        state = self._scheduler.state
        state["is_stepping"] = 1
        if saved["recording"]:
            replay(saved["recording"], self._steering, self._go_to_top, self._take_turn)
        else:
            for fiber in range(self._job.processes):
                self._go_to_top(fiber)
        state["is_stepping"] = 0
        put_back(self._everything, saved["memory"])
        for name, places in zip(("plus", "minus"), saved["watched"], strict=True):
            addresses = [self._watched[k].ctypes.data + at for k, at in places]
            self._scheduler.lines[name][: len(places)] = addresses
        self._job.source.restore(0, from_plain(saved["model"]))

    def _go_to_top(self, fiber: int) -> None:
        is_at_top = self._probe.workers["is_at_top"]
        is_at_top[fiber] = 0
        while not is_at_top[fiber] and not self._fibers.has_ended(fiber):
            self._take_turn(fiber)

    def _take_turn(self, fiber: int) -> None:
        """As if it were alone."""
        state = self._scheduler.state
        state["current"], state["queued"], state["lines"] = fiber, 0, 0
        self._fibers.resume()
