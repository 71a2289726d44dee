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

from parsgd.kernels.summaries import Summary, packages_of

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
        self._hash = hashlib.sha256()
        self._add("", self.summarise(things))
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

    def summary_of(self, code: Any, member: str | None) -> Summary:
        is_ours = _is_ours(code)
        known = _ours if is_ours else _others.get()
        if known is None:
            known = {}
        if (id(code), member) not in known:
            summary = self.summarise(code if member is None else (vars(code)[member],), is_ours)
            known[id(code), member] = code, summary
        return known[id(code), member][1]

    def members_of(self, code: Any) -> frozenset[str]:
        """The names of those members of a class or module that count so far."""
        return (_our_members(code) if _is_ours(code) else members(code)) & self._names

    def _walk(self) -> None:
        done = 0
        taken: dict[int, set[str]] = {}  # the members of each class and module, by its number
        while True:
            is_complete = True
            while done < len(self.reached):
                code = self.reached[done]
                is_ours = _is_ours(code)
                self.is_ours &= is_ours
                self._add(f"{done}", self.summary_of(code, None), is_ours)
                if not inspect.isfunction(code):
                    taken[done] = set()
                done += 1
            for number, names in taken.items():
                code = self.reached[number]
                for name in sorted(self.members_of(code) - names):
                    self._add(f"{number}.{name}", self.summary_of(code, name), _is_ours(code))
                    names.add(name)
                    is_complete = False
            if is_complete:
                return

    def _add(self, label: str, summary: Summary, is_ours: bool = False) -> None:
        # Code is referred to by number, because two closures or classes may have one name.
        for code in summary.reached:
            if id(code) not in self._numbers:
                self._numbers[id(code)] = len(self.reached)
                self.reached.append(code)
        numbers = [self._numbers[id(code)] for code in summary.reached]
        self._hash.update(f"{label} {summary.text} {numbers}\n".encode(errors="surrogatepass"))
        self._names |= summary.names
        self._opaque += summary.opaque
        self.is_portable &= is_ours or summary.is_portable


def members(code: Any) -> frozenset[str]:
    """What a class or module defines, apart from the records that Python keeps in it."""
    if vars(code).get("_origin", code) is not code and inspect.isclass(code):
        return frozenset()  # a tuple has the members of the class that it stands for
    fields = vars(code).get("_fields", ()) if inspect.isclass(code) else ()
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
