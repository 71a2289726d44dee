"""One digest of all the code and constants that something can reach.

It names the entries of the kernel cache, tells the versions of a user's class or function apart, in
this process and in its workers, and is part of the keys of a study's runs.

The walk goes from summary to summary. Of a class or a module it takes those members whose names
occur anywhere on the way, since compiled code can look up no others.
"""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from parsgd.kernels.summaries import Summary, fields_of, packages_of, stands_for_another

_Summaries = dict[tuple[int, str | None], tuple[Any, Summary]]

_ours: _Summaries = {}  # parsgd's code does not change while it runs
_others: ContextVar[_Summaries | None] = ContextVar("summaries", default=None)
_opaque: dict[int, Any] = {}  # kept alive, so that no other object gets an id that is in a digest


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """No code changes during one compilation, so each thing is summarised only once in it."""
    token = _others.set(_others.get() if is_compiling() else {})
    try:
        yield
    finally:
        _others.reset(token)


def is_compiling() -> bool:
    return _others.get() is not None


class Digest:
    """Of `things`. Members that have one of the `names` count even if nothing mentions them."""

    def __init__(self, *things: Any, names: Iterable[str] = ()) -> None:
        self.reached: list[Any] = []  # in an order that is the same wherever the digest is
        self.is_ours = True  # whether all of those are parsgd's
        self.is_portable = True  # whether it may be compared with a digest from another process
        self._names, self._opaque = set(names), list[Any]()
        self._numbers: dict[int, int] = {}
        self._others: _Summaries = {} if (shared := _others.get()) is None else shared
        self._hash = hashlib.sha256()
        self._add("", self.summarise(things), is_ours=False)
        self._walk()

    @property
    def text(self) -> str:
        return self._hash.hexdigest()[:32]

    @property
    def text_in_process(self) -> str:
        """It also tells apart the objects that cannot be read, such as a pointer of ctypes."""
        _opaque.update((id(thing), thing) for thing in self._opaque)
        return " ".join([self.text, *(str(id(thing)) for thing in self._opaque)])

    def summarise(self, thing: Any, is_ours: bool = False) -> Summary:
        return Summary(thing, is_ours)

    def members_of(self, code: Any) -> frozenset[str]:
        """The names of those members of a class or module that count so far."""
        return (_our_members(code) if _is_ours(code) else members(code)) & self._names

    def _walk(self) -> None:
        """A member may mention new names, which other members have, so this goes in rounds."""
        taken: dict[int, set[str]] = {}  # the members of each class and module, by its number
        done, has_grown = 0, True
        while has_grown:
            while done < len(self.reached):
                self._visit(done, None)
                if not inspect.isfunction(self.reached[done]):
                    taken[done] = set()
                done += 1
            has_grown = False
            for number, names in taken.items():
                for name in sorted(self.members_of(self.reached[number]) - names):
                    self._visit(number, name)
                    names.add(name)
                    has_grown = True

    def _visit(self, number: int, member: str | None) -> None:
        code = self.reached[number]
        is_ours, place = _is_ours(code), (id(code), member)
        known = _ours if is_ours else self._others
        if place not in known:
            # A member that is a function is only referred to here, and is visited in its turn.
            thing = code if member is None else (vars(code)[member],)
            known[place] = code, self.summarise(thing, is_ours)
        self.is_ours &= is_ours
        self._add(f"{number} {member}", known[place][1], is_ours)

    def _add(self, label: str, summary: Summary, is_ours: bool) -> None:
        # Code is referred to by number, because two closures or classes may have one name.
        numbers = []
        for code in summary.reached:
            if id(code) not in self._numbers:
                self._numbers[id(code)] = len(self.reached)
                self.reached.append(code)
            numbers.append(self._numbers[id(code)])
        self._hash.update(f"{label} {summary.hash} {numbers}\n".encode())
        self._names |= summary.names
        self._opaque += summary.opaque
        self.is_portable &= is_ours or summary.is_portable


def members(code: Any) -> frozenset[str]:
    """What a class or module defines, apart from the records that Python keeps in it."""
    if stands_for_another(code):
        return frozenset()
    fields = fields_of(code)
    return frozenset(
        name
        for name, member in vars(code).items()
        if inspect.isfunction(member) or not (name.endswith("__") or name.startswith("_abc_"))
        if name not in fields
    )


@functools.cache
def _our_members(code: Any) -> frozenset[str]:
    return frozenset() if inspect.ismodule(code) else members(code)  # see `named_values`


def _is_ours(code: Any) -> bool:
    return (id(code), None) in _ours or packages_of(code) == {"parsgd"}
