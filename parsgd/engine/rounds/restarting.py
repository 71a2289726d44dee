"""Finds the points from which a new coroutine goes on exactly as the running one would.

It does not take a strategy's word for that. It starts a second coroutine from the state, and
compares the two. See `journal.py`.
"""

import copy
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import numpy as np

from parsgd.engine.rounds.frames import Comparison, Difference, shared_parts
from parsgd.engine.rounds.journal import BEFORE_CALL, Journal, Lost, Mark
from parsgd.engine.rounds.peer import Peer
from parsgd.storage.plain import CannotBeKept, restore_attributes
from parsgd.support.values import is_built_in

Running = Coroutine[Any, Any, Any]


class Restarter:
    def __init__(self, peer: Peer, journal: Journal, method: Callable[[Any], Running]) -> None:
        self._peer, self._journal, self._method = peer, journal, method
        self._attributes, self._fields = set(vars(peer)), _mutable_fields(peer.job.strategy)
        self._failures = 0  # in a row
        self._reason: Difference | None = None  # the most telling of those

    def mark_for(self, running: Running) -> Mark | None:
        """One from which the coroutine's present place can be reached, if there is any.

        Raises `CannotBeKept` once it is clear that there will never be one.
        """
        self._require_no_other_state()
        if not (marks := self._journal.candidates()):
            return None
        is_certain = False
        for mark in marks:
            if not (found := self._try(running, mark)):
                self._failures, self._reason = 0, None
                return mark
            if self._reason is None or found.variable:
                self._reason = found
            # This was the head of the strategy's loop, and not a look from within a round.
            is_head = mark.line is not None and self._journal.first_line in (None, mark.line)
            is_certain |= is_head and mark.memory is not None
        assert self._reason is not None
        self._failures += 1
        if is_certain or self._failures > self._peer.patience(self._reason.variable):
            self._refuse(self._reason)
        return None

    def restarted(self, mark: Mark, memory: dict[str, Any]) -> Running | None:
        """A new coroutine, before its first awaited call. The peer is left with `memory`."""
        peer, journal = self._peer, self._journal
        at_mark = copy.deepcopy(mark.memory or memory)
        peer.state.clear()
        peer.state.update(at_mark.pop("state"))
        restore_attributes(peer, at_mark)
        journal.replayed, journal.first_line = list(mark.outcomes), None
        journal.is_within_call, new = False, self._method(peer)
        try:
            with np.errstate(all="ignore"):
                return new if new.send(None) == BEFORE_CALL else None
        except (Lost, Exception):  # it may have ended, or have failed for lack of a variable
            return None
        finally:
            journal.replayed = None
            restore_attributes(peer, memory)

    def _try(self, running: Running, mark: Mark) -> Difference | None:
        peer, journal = self._peer, self._journal
        state, reported, before = dict(peer.state), dict(peer.reported), dict(vars(journal))
        memory = copy.deepcopy(peer.memory())
        peer.reported.clear()
        new = self.restarted(mark, memory)
        try:
            if new is None:
                return Difference(self._method.__qualname__)
            theirs = {
                "weights": peer.weights,
                "state": dict(peer.state),
                "reported": dict(peer.reported),
            }
            ours = {"weights": peer.weights, "state": state, "reported": reported}
            return Comparison((ours, theirs), Journal.awaited.__code__).of(running, new)
        finally:
            if new is not None:
                new.close()
            for own, entries in (peer.state, state), (peer.reported, reported):
                own.clear()
                own.update(entries)
            vars(journal).update(before, first_line=journal.first_line)

    def _require_no_other_state(self) -> None:
        peer, strategy = self._peer, self._peer.job.strategy
        changed = [f"`{peer.role}.{name}`" for name in sorted(vars(peer).keys() - self._attributes)]
        now = _mutable_fields(strategy)
        changed += [f"`self.{name}`" for name in now if now[name] != self._fields.get(name)]
        if changed:
            raise CannotBeKept(f"it keeps {changed[0]}; put that in `{peer.role}.state`")
        kept = {f"{peer.role}.weights": peer.weights, f"{peer.role}.state": peer.state}
        if pair := shared_parts(kept):  # they would be restored as two things
            raise CannotBeKept(
                f"`{pair[0]}` and `{pair[1]}` share their memory; keep a copy in the state, or "
                "keep such a view in a variable"
            )

    def _refuse(self, difference: Difference) -> NoReturn:
        state = f"`{self._peer.role}.state`"
        if difference.variable:
            raise CannotBeKept(
                f"`{difference.variable}` in {difference.function} lasts from one round to the "
                f"next; put it in {state}"
            )
        raise CannotBeKept(
            f"if {difference.function} starts again with only {state}, it does not come to where "
            f"it is now; keep all progress in {state}, and let that skip what is done only once"
        )


def _mutable_fields(strategy: object) -> dict[str, str]:
    """A strategy is frozen, but a list or a dict in it or in its class is not."""
    holders = [vars(kind) for kind in type(strategy).__mro__[:-1] if not is_built_in(kind)]
    return {
        name: repr(value)
        for holder in (*holders, vars(strategy))
        for name, value in holder.items()
        if isinstance(value, list | dict | set | np.ndarray) and not name.startswith("__")
    }
