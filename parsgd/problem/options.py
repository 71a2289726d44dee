"""The options of `Problem` and `load`, each declared once.

An option's check, its line in the docstrings, its command-line flag and its key in a study file
all follow from its declaration. To add one, declare it here and add the keyword to the signature.

`parsgd run --help` reads this module, so it must not import NumPy or Numba when it is loaded.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from parsgd.errors import OptionError, flag, one_of, real_number, whole_number

# A check gets the option's name and a value, and returns the value in its proper form.
Check = Callable[[str, Any], Any]


@dataclasses.dataclass(frozen=True)
class Declaration:
    kind: Any  # the type that a flag's text is converted to; None if there is no flag
    help: str
    check: Check = lambda name, value: value
    may_be_none: bool = False
    spelling: str = ""  # of the flag, if it does not follow from the name
    is_streamed: bool = True  # whether a file can still be streamed to MPI ranks if it is given


def _at_least_zero(name: str, value: Any) -> float:
    return real_number(name, value, least=0)


def _dtype(name: str, value: Any) -> Any:
    import numpy as np

    return np.dtype(one_of(name, getattr(value, "__name__", str(value)), ("float32", "float64")))


def _model(name: str, value: Any) -> Any:
    from parsgd.models import MLP, Factorization, Linear, Model

    if isinstance(value, type) and issubclass(value, Model):
        raise OptionError(f"model needs an instance: write {value.__name__}()")
    if hasattr(value, "named_parameters"):
        raise OptionError("a PyTorch module needs wrapping: write model=parsgd.Torch(module)")
    named = {"linear": Linear, "mlp": MLP, "factorization": Factorization}
    return value if isinstance(value, Model) else named[one_of(name, value, named)]()


def _columns(name: str, value: Any) -> Any:
    from parsgd.data.names import column_list

    return column_list(name, value)


def _format(name: str, value: Any) -> str:
    from parsgd.data.files import FORMATS

    return one_of(name, value, FORMATS)


def _separator(name: str, value: Any) -> Any:
    from parsgd.data.reading import check_separator

    return check_separator(value)


OF_PROBLEM = {
    "loss": Declaration(str, "squared, logistic, hinge or softmax. By default the labels decide."),
    "l2": Declaration(
        float,
        "The strength of the L2 penalty. For linear models and built-in losses it is 1e-4 by "
        "default.",
        _at_least_zero,
        may_be_none=True,
    ),
    "intercept": Declaration(bool, "Whether to fit an intercept. It is on by default.", flag),
    "l1": Declaration(
        float,
        "The strength of an L1 penalty, which sets weights to 0. None by default.",
        _at_least_zero,
    ),
    "model": Declaration(
        str, "linear, mlp or factorization; the command line takes mlp:hidden=128.", _model
    ),
    "sample_weight": Declaration(
        None,
        "A weight for each row's loss, and for its part in the figures of a holdout.",
        is_streamed=False,
    ),
    "dtype": Declaration(str, "float32 (the default) or float64.", _dtype),
    "test": Declaration(
        Path, "Data to measure accuracy or RMSE on: a file, (X, y) or (X, y, sample_weight)."
    ),
    "holdout": Declaration(
        float,
        "A share of the rows to test on, in place of test data.",
        lambda name, value: real_number(name, value, above=0, below=1),
        may_be_none=True,
        is_streamed=False,
    ),
    "standardize": Declaration(
        bool, "Scale features to variance 1.", flag, spelling="--standardize"
    ),
    "categorical": Declaration(list[str], "Columns to one-hot encode.", _columns),
    "numeric": Declaration(list[str], "Columns in which words count as empty.", _columns),
    "seed": Declaration(
        None, "The seed that draws the holdout.", lambda name, value: whole_number(name, value, 0)
    ),
    "name": Declaration(None, "What tables and figures call the data.", lambda _, x: str(x)),
}

OF_FILE = {
    "target": Declaration(
        str, "The column to predict, by name or position (1 is first, -1 is last)."
    ),
    "ignore": Declaration(list[str], "Columns to leave out.", _columns),
    "format": Declaration(
        str, "libsvm, csv, npz, parquet or idx. By default it is detected.", _format, True
    ),
    "separator": Declaration(
        str,
        "What separates cells, such as ';' or tab. By default it is detected.",
        _separator,
        may_be_none=True,
        is_streamed=False,
    ),
    "header": Declaration(
        bool, "Whether a table starts with its names. By default it is detected.", flag, True
    ),
    "decimal": Declaration(
        str,
        "A table's decimal mark. By default it is detected.",
        lambda name, value: one_of(name, value, ".,"),
        may_be_none=True,
    ),
    "zero_based": Declaration(
        bool,
        "Whether LIBSVM indices start at 0, if that is known.",
        flag,
        may_be_none=True,
        spelling="--zero-based/--one-based",
    ),
}

DECLARATIONS = OF_PROBLEM | OF_FILE


def checked(**given: Any) -> dict[str, Any]:
    """The options in their proper form."""
    for name, value in given.items():
        option = DECLARATIONS[one_of("option", name, DECLARATIONS)]
        if value is not None or not option.may_be_none:
            given[name] = option.check(name, value)
    return given
