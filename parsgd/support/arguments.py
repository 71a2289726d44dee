"""Declares an argument on its field, together with its check:

    class TopK(Compressor):
        share: float = argument(real(above=0, most=1))

A `Value` checks its arguments when it is made. For the options of `run`, `Problem` and `load`, the
line in the docstring, the command-line flag and the key in a study file follow from the same place.
"""

import dataclasses
import typing
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, Literal

from parsgd.errors import number_or_word, one_of, real_number, whole_number

# A check gets an argument's name and value. It raises OptionError, or returns the proper form.
Check = Callable[[str, Any], object]


def whole(**bounds: int) -> Check:
    """A whole number from `least`, which is 1 by default, to `most`."""
    return lambda name, value: whole_number(name, value, **bounds)


def whole_or(*words: str, **bounds: int) -> Check:
    return lambda name, value: number_or_word(name, value, *words, **bounds)


def real(**bounds: float) -> Check:
    """A finite number within the bounds `above` or `least`, and `below` or `most`."""
    return lambda name, value: real_number(name, value, **bounds)


def real_or(word: str, **bounds: float) -> Check:
    return lambda name, value: value if value == word else real_number(name, value, **bounds)


def choice(*words: str) -> Check:
    return lambda name, value: one_of(name, value, words)


@dataclasses.dataclass(frozen=True)
class Argument:
    """What a field declares. The attributes from `help` on matter only for options.

    Attributes:
        default: If it is None, then None is allowed and is not checked.
        converts: Whether a `Value` keeps what the check returns. Otherwise it prints as typed.
        help: A description that suits both a docstring and `--help`.
        kind: The type that a flag's text is converted to, or None if there is no flag. By default
            it is the first type of the field.
        flag_name: The name of the flag, with underscores. By default it is the argument's.
        spelling: How the flag is typed, if that does not follow from its name.
        study_key: The key in a study file. By default it is the name of the flag.
        swept: Whether `compare` takes a list of values and tries each. Such an option belongs to
            a configuration, and so to the cache key of its runs. `compare` sets the others itself.
        study_default: The value that `compare` uses in place of `default`, if there is one.
        applies_to: The strategies that get the option in a study: "all", the "parallel" ones,
            or those parallel ones whose workers train on "shards". The serial baseline gets only
            the first kind.
        matches_baseline: Whether a speed-up needs a baseline that had the same value.
        is_streamed: Whether a file can still be streamed to MPI ranks if the option is given.
    """

    name: str
    default: object
    check: Check | None
    kind: Any
    flag_name: str
    study_key: str
    converts: bool = False
    help: str = ""
    spelling: str = ""
    swept: bool = True
    study_default: object = None
    applies_to: Literal["all", "parallel", "shards"] = "all"
    matches_baseline: bool = False
    is_streamed: bool = True

    @property
    def flag(self) -> str:
        return "--" + self.flag_name.replace("_", "-")

    def checked(self, value: object) -> object:
        if self.check is None or (value is None and self.default is None):
            return value
        return self.check(self.name, value)


def argument(
    check: Check | None = None,
    *,
    default: object = dataclasses.MISSING,
    kw_only: bool = False,
    metadata: Mapping[str, object] | None = None,
    **more: object,
) -> Any:
    """A field of a dataclass. `more` holds further attributes of its `Argument`."""
    metadata = {"argument": {"check": check, **more}, **(metadata or {})}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def arguments_of(owner: type) -> dict[str, Argument]:
    """The declared arguments of a class. One that only gets a new default keeps its check."""
    declared = {}
    for base in reversed(owner.__mro__):
        for name, field in vars(base).get("__dataclass_fields__", {}).items():
            if "argument" in field.metadata:
                declared[name] = field
    return {name: _declared_by(field) for name, field in declared.items()}


def _declared_by(field: dataclasses.Field[Any]) -> Argument:
    given = field.metadata["argument"]
    kind = typing.get_args(field.type)[0] if isinstance(field.type, UnionType) else field.type
    flag_name = given.get("flag_name", field.name)
    implied = {"kind": kind, "flag_name": flag_name, "study_key": flag_name}
    return Argument(field.name, field.default, **(implied | given))
