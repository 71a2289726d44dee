"""What can be read from the bytecode of a function."""

import dis
import functools
import inspect
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any


def names_reached(owner: object, method: str) -> set[str]:
    """The attributes and globals that a method names, and so do the functions that it names."""
    names, functions, seen = set[str](), [getattr(type(owner), method)], set[object]()
    while functions:
        if not inspect.isfunction(function := functions.pop()) or function in seen:
            continue
        seen.add(function)
        own = {name for code in code_objects(function.__code__) for name in code.co_names}
        names |= own
        functions += [getattr(type(owner), name, None) for name in own]
        functions += [function.__globals__.get(name) for name in own]
    return names


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of every function within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


_LEAVING = "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"


@functools.lru_cache(1024)
def live_locals(code: CodeType, offset: int) -> frozenset[str]:
    """The variables that the code may read after this instruction, before it assigns to them."""
    bytecode: Any = dis.Bytecode(code)
    steps, live = list(bytecode), set[str]()
    place = {step.offset: k for k, step in enumerate(steps)}
    following = []
    for k, step in enumerate(steps):
        goes_on = step.opname not in _LEAVING and not re.match("JUMP(?!_IF)", step.opname)
        targets = [step.argval] if step.opcode in (*dis.hasjrel, *dis.hasjabs) else []
        targets += [e.target for e in bytecode.exception_entries if e.start <= step.offset < e.end]
        following.append([place[target] for target in targets] + [k + 1] * goes_on)
    start = max(k for at, k in place.items() if at <= offset)
    for name in {*code.co_varnames, *code.co_cellvars, *code.co_freevars}:
        waiting, seen = list(following[start]), set[int]()
        while waiting and name not in live:
            if (k := waiting.pop()) in seen or k == len(steps):
                continue
            seen.add(k)
            if (use := _first_use(steps[k], name)) == "LOAD":
                live.add(name)
            elif use is None:
                waiting += following[k]
    return frozenset(live)


def _first_use(step: dis.Instruction, name: str) -> str | None:
    """One instruction may do two things, as STORE_FAST_LOAD_FAST does."""
    uses = re.findall(r"(LOAD|STORE|DELETE)_(?:FAST(?!_AND_CLEAR)|DEREF|CLOSURE)", step.opname)
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return next((use for use, own in zip(uses, names, strict=False) if own == name), None)
