"""Runs whose rule goes on from where an earlier run left it."""

import dataclasses

from parsgd.backends.base import Session
from parsgd.backends.processes.backend import Processes, ProcessSession
from parsgd.backends.snapshots import Snapshot
from parsgd.engine.job import Job, RuleState
from parsgd.kernels.compiler import Array


class Relay:
    """Holds the state with which a run starts, and then the state at its latest checkpoint."""

    def __init__(self, state: RuleState) -> None:
        self.state = state


class Resuming(Processes):
    relay: Relay = dataclasses.field(kw_only=True)

    def open(self, job: Job, initial: Array) -> Session:
        return _RelayedSession(job, initial, self.pin, self.relay)


class _RelayedSession(ProcessSession):
    def __init__(self, job: Job, initial: Array, pin: bool, relay: Relay) -> None:
        super().__init__(dataclasses.replace(job, resumed=relay.state), initial, pin)
        self._relay = relay

    def snapshot(self) -> Snapshot:
        self._relay.state = self.rule_state()
        return super().snapshot()
