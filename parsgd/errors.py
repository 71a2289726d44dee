"""What parsgd raises and warns about, and the checks that most arguments share."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any


class DataError(ValueError):
    """The data cannot be used as it is.

    Example:
        >>> parsgd.Problem(np.ones((3, 2)), [0, 1])
        Traceback (most recent call last):
        parsgd.errors.DataError: X has 3 rows, but y has 2 labels
    """


class OptionError(ValueError):
    """An argument makes no sense, alone or beside another.

    Example:
        >>> parsgd.Synchronous(local_steps=0)
        Traceback (most recent call last):
        parsgd.errors.OptionError: local_steps must be a whole number of at least 1, not 0
    """


class CompileError(ValueError):
    """A user's loss, model or rule does not compile.

    Example:
        >>> class Wordy(parsgd.Loss):
        ...     def value(self, score, y):
        ...         return (score - y) ** 2 / 2
        ...
        ...     def slope(self, score, y):
        ...         return score - target
        >>> parsgd.run(parsgd.Problem(*parsgd.make_dense(200, 8), loss=Wordy()))
        Traceback (most recent call last):
        parsgd.errors.CompileError: ... does not compile: the name `target` is not defined
    """


class WorkerError(RuntimeError):
    """A worker died, or code that it ran raised an exception.

    The next run starts new workers.

    Example:
        >>> class Failing(parsgd.RoundStrategy):
        ...     async def work(self, worker):
        ...         await worker.train(10)
        ...         raise ZeroDivisionError
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> try:
        ...     parsgd.run(problem, Failing(), workers=2)
        ... except parsgd.WorkerError as error:
        ...     print("ZeroDivisionError" in str(error))
        True
    """


class DeadlockError(WorkerError):
    """Every worker waits for another.

    Example:
        >>> class Waiting(parsgd.RoundStrategy):
        ...     async def work(self, worker):
        ...         await worker.receive(1 - worker.rank)
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, Waiting(), workers=2, backend=parsgd.Simulator())
        Traceback (most recent call last):
        parsgd.errors.DeadlockError: deadlock: process 0 waits for a message from process ...
    """


class ParsgdWarning(UserWarning):
    """The work goes on, but its result may not be what was wanted.

    Example:
        >>> import warnings
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     result = parsgd.run(problem, epochs=2, step=100)
        >>> result.status, caught[-1].category.__name__
        ('diverged', 'ParsgdWarning')
    """


def whole_number(name: str, value: Any, least: int = 1, most: int = 2**62) -> int:
    if type(value) is int and least <= value <= most:  # quickly, since each round asks
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise OptionError(f"{name} must be at most {most:,}, not {value!r}")
    return int(value)


def real_number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    below: float = math.inf,
    most: float = math.inf,
) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and above < float(value) < below and least <= float(value) <= most:
        return float(value)
    bounds = {"above": above, "of at least": least, "below": below, "at most": most}
    wanted = " and".join(f" {word} {at:g}" for word, at in bounds.items() if math.isfinite(at))
    raise OptionError(f"{name} must be a finite number{wanted}, not {value!r}")


def flag(name: str, value: Any) -> bool:
    if type(value).__name__ != "bool":  # NumPy's has the same name
        raise OptionError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    """Return `value` if it is among the choices, or else suggest the nearest."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    nearest = difflib.get_close_matches(str(value).lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    listed = ", ".join(choices[:20]) + (", …" if len(choices) > 20 else "")
    raise OptionError(f"unknown {name} {value!r}; {hint}choose from: {listed or 'none'}")


def number_or_word(name: str, value: Any, *words: str, **bounds: int) -> int | str:
    """Check that the value is a whole number, by default of at least 1, or one of the words."""
    if not isinstance(value, str):
        return whole_number(name, value, **bounds)
    if value not in words:
        listed = " or ".join(map(repr, words))
        raise OptionError(f"{name} must be a whole number, or {listed}, not {value!r}")
    return value
