"""A digest of the user's own code, so that no stored run is taken for that of edited code."""

import contextlib
import dis
import importlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from parsgd.kernels.digest import Digest, members
from parsgd.kernels.shipping import users_packages
from parsgd.kernels.summaries import Summary
from parsgd.models import Model
from parsgd.models.pytorch.state import as_array


def code_identity(*things: Any) -> str:
    """A digest of these strategies, rules, models or losses.

    It covers their arguments, the code of any class that the user wrote, and all that this code can
    reach, including the whole of each module of the user's that it uses or imports. The code of
    parsgd and of installed libraries is covered by their versions instead.
    """
    return _StudyDigest(*things).text[:16]


class _StudyDigest(Digest):
    """Python can look up any member, so all of them count."""

    def __init__(self, *things: Any) -> None:
        self._users = set(users_packages())
        super().__init__(*things)

    def summarise(self, thing: Any, is_ours: bool = False) -> Summary:
        return _StudySummary(thing, self._users)

    def members_of(self, code: Any) -> frozenset[str]:
        return members(code)


class _StudySummary(Summary):
    def __init__(self, thing: Any, users: set[str]) -> None:
        self._users = users
        super().__init__(thing)

    def is_library(self, package: str) -> bool:
        if package in self._users or package == "__main__":
            return False
        return package in sys.modules or package in sys.stdlib_module_names

    def parts(self, value: Any) -> list[Any]:
        if isinstance(value, Model):
            return [value.study_identity()]
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return [str(value.dtype), as_array(value)]  # its pickle holds an address
        return super().parts(value)

    def named_values(self, function: FunctionType, codes: list[CodeType]) -> list[Any]:
        imported = [module for code in codes for module in _imports(code, function.__globals__)]
        if imported:
            self._users.update(users_packages())
        return super().named_values(function, codes) + imported


def _imports(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    steps = list(dis.get_instructions(code))
    for k, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":  # the level and the names come just before it
            level, names = steps[k - 2].argval, steps[k - 1].argval
            with contextlib.suppress(Exception):  # the run itself will report a failure
                yield importlib.__import__(step.argval, scope, None, names or (), level)
