"""The base class of strategies, rules, models and schedules."""

import array
import dataclasses
import hashlib
import numbers
import re
import sys
from typing import Any, ClassVar, TypeVar, dataclass_transform

from parsgd.errors import OptionError, one_of
from parsgd.support.arguments import argument, arguments_of

Kind = TypeVar("Kind")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, argument))
class _Frozen:
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)


class Value(_Frozen):
    """A frozen dataclass whose `repr` is the call that makes it, without the default arguments.

    The annotated class attributes of a subclass become its arguments. `argument` gives one a check.
    """

    def __post_init__(self) -> None:
        """Check each argument. Extend this to check them against each other."""
        for name, declared in arguments_of(type(self)).items():
            proper = declared.checked(getattr(self, name))
            if declared.converts:
                object.__setattr__(self, name, proper)

    def __repr__(self) -> str:
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
        changed = (
            f"{field.name}={value!r}"
            for field in fields
            if repr(value := getattr(self, field.name)) != repr(field.default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"


class Numbers(tuple[Any, ...]):
    """A list, or a list of lists. A long one prints as a digest, since results store the `repr`."""

    def __repr__(self) -> str:
        flat = [x for row in self for x in (row if isinstance(row, tuple) else [row])]
        if len(flat) <= 16:
            return repr([list(row) if isinstance(row, tuple) else row for row in self])
        digest = hashlib.sha256(array.array("d", flat)).hexdigest()[:12]
        return f"<{len(flat):,} numbers {digest}>"

    @classmethod
    def square(cls, name: str, given: Any) -> "Numbers":
        import numpy as np

        try:
            matrix = np.array(given.toarray() if hasattr(given, "toarray") else given, float)
        except (TypeError, ValueError):
            raise OptionError(f"{name} must be a square matrix of numbers") from None
        if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
            raise OptionError(f"{name} must be a square matrix, but has shape {matrix.shape}")
        return cls(map(tuple, matrix.tolist()))


def _arguments(value: Value) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}


def nested_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """The settings of the values among `arguments`, with names such as `strategy__rule`."""
    found: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, Value):
            own = _arguments(value)
            found |= {f"{name}__{key}": x for key, x in (own | nested_settings(own)).items()}
    return found


def with_settings(owner: str, arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The new value of each argument that `changes` names, directly or as in `nested_settings`."""
    changed, nested = {}, dict[str, dict[str, Any]]()
    for path, value in changes.items():
        name, _, rest = path.partition("__")
        one_of(f"parameter of {owner}", name, arguments)
        if rest:
            nested.setdefault(name, {})[rest] = value
        else:
            changed[name] = value
    for name, inner in nested.items():
        if not isinstance(value := changed.get(name, arguments[name]), Value):
            raise OptionError(
                f"{name} is {value!r}, which has no setting {next(iter(inner))!r}; "
                f"give {name} as an object that has it"
            )
        # All at once, because a value checks its settings against each other.
        settings = with_settings(type(value).__name__, _arguments(value), inner)
        changed[name] = dataclasses.replace(value, **settings)
    return changed


def command_name(kind: type) -> str:
    """`BufferedHogwild` is `buffered-hogwild` on the command line, unless it has a `command`."""
    return vars(kind).get("command") or re.sub(r"(?<=[a-z])(?=[A-Z])", "-", kind.__name__).lower()


def subclasses_in(package: str, base: type[Kind]) -> tuple[type[Kind], ...]:
    """The subclasses that a package's modules define, and that the package has imported."""
    found = (kind for kind in vars(sys.modules[package]).values() if isinstance(kind, type))
    own = (kind for kind in found if kind.__module__.startswith(f"{package}."))
    return tuple(kind for kind in own if issubclass(kind, base) and kind is not base)


def is_built_in(kind: Any) -> bool:
    return str(kind.__module__).partition(".")[0] == "parsgd"


def description(thing: Any) -> str:
    """A text that is the same in every process that holds an equal thing."""
    import numpy as np

    if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        return f"array {hashlib.sha256(thing.tobytes()).hexdigest()[:12]}"
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        fields = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
        return type(thing).__name__ + description(fields)
    if isinstance(thing, dict):
        return f"({', '.join(sorted(f'{key}={description(x)}' for key, x in thing.items()))})"
    if isinstance(thing, list | tuple | np.ndarray):
        return f"[{', '.join(map(description, thing))}]"
    if isinstance(thing, set | frozenset):  # the order of a set of strings varies by process
        return description(sorted(map(description, thing)))
    if isinstance(thing, numbers.Number):
        return str(thing)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(thing))
