"""The options of `Problem` and `load`, each declared once.

An option's check, its line in the docstrings, its command-line flag and its key in a study file
all follow from its declaration. To add one, declare it here and add the keyword to the signature.

`parsgd run --help` reads this module, so it must not import NumPy or Numba when it is loaded.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parsgd.errors import OptionError, flag, one_of
from parsgd.support.arguments import argument, arguments_of, choice, real, whole
from parsgd.support.values import Value

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from parsgd.models import Loss, Model


def _dtype(name: str, value: Any) -> Any:
    import numpy as np

    return np.dtype(one_of(name, getattr(value, "__name__", str(value)), ("float32", "float64")))


def _model(name: str, value: Any) -> Any:
    from parsgd.models import BPR, MLP, Factorization, Linear, Model, SkipGram

    if isinstance(value, type) and issubclass(value, Model):
        raise OptionError(f"model needs an instance: write {value.__name__}()")
    if hasattr(value, "named_parameters"):
        raise OptionError("a PyTorch module needs wrapping: write model=parsgd.Torch(module)")
    named = {"linear": Linear, "mlp": MLP, "factorization": Factorization}
    named |= {"bpr": BPR, "skip-gram": SkipGram}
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


class ProblemOptions(Value):
    """What `Problem` takes besides the data. `load` takes them too."""

    loss: "str | Loss | None" = argument(
        default=None,
        kind=str,
        help="squared, logistic, hinge or softmax. By default the labels decide.",
    )
    l2: float | None = argument(
        real(least=0),
        default=None,
        help="The strength of the L2 penalty. For linear models and built-in losses it is 1e-4 by "
        "default.",
    )
    intercept: bool = argument(
        flag, default=True, help="Whether to fit an intercept. It is on by default."
    )
    l1: float = argument(
        real(least=0),
        default=0.0,
        help="The strength of an L1 penalty, which sets weights to 0. None by default.",
    )
    model: "str | Model" = argument(
        _model,
        default="linear",
        kind=str,
        help="linear, mlp, factorization, bpr or skip-gram; the command line takes mlp:hidden=128.",
    )
    sample_weight: "ArrayLike | None" = argument(
        default=None,
        kind=None,
        help="A weight for each row's loss, and for its part in the figures of a holdout.",
        is_streamed=False,
    )
    dtype: "DTypeLike" = argument(
        _dtype, default="float32", kind=str, help="float32 (the default) or float64."
    )
    test: Path | tuple[object, ...] | None = argument(
        default=None,
        help="Data to measure accuracy or RMSE on: a file, (X, y) or (X, y, sample_weight).",
    )
    holdout: float | None = argument(
        real(above=0, below=1),
        default=None,
        help="A share of the rows to test on, in place of test data.",
        is_streamed=False,
    )
    standardize: bool = argument(
        flag, default=False, help="Scale features to variance 1.", spelling="--standardize"
    )
    categorical: Sequence[str | int] = argument(
        _columns, default=(), kind=list[str], help="Columns to one-hot encode."
    )
    numeric: Sequence[str | int] = argument(
        _columns, default=(), kind=list[str], help="Columns in which words count as empty."
    )
    seed: int = argument(
        whole(least=0), default=0, kind=None, help="The seed that draws the holdout."
    )
    name: str = argument(
        lambda _, name: str(name),
        default="data",
        kind=None,
        help="What tables and figures call the data.",
    )


class FileOptions(Value):
    """What only `load` takes."""

    target: str | int | None = argument(
        default=None, help="The column to predict, by name or position (1 is first, -1 is last)."
    )
    ignore: Sequence[str | int] = argument(
        _columns, default=(), kind=list[str], help="Columns to leave out."
    )
    format: str | None = argument(
        _format, default=None, help="libsvm, csv, npz, parquet or idx. By default it is detected."
    )
    separator: str | None = argument(
        _separator,
        default=None,
        help="What separates cells, such as ';' or tab. By default it is detected.",
        is_streamed=False,
    )
    header: bool | None = argument(
        flag, default=None, help="Whether a table starts with its names. By default it is detected."
    )
    decimal: str | None = argument(
        choice(".", ","), default=None, help="A table's decimal mark. By default it is detected."
    )
    zero_based: bool | None = argument(
        flag,
        default=None,
        help="Whether LIBSVM indices start at 0, if that is known.",
        spelling="--zero-based/--one-based",
    )
    min_count: int | None = argument(
        whole(), default=None, help="A text's rarer words are left out. It is 5 by default."
    )


OF_PROBLEM, OF_FILE = arguments_of(ProblemOptions), arguments_of(FileOptions)
DECLARATIONS = OF_PROBLEM | OF_FILE


def checked(**given: object) -> dict[str, Any]:
    """Some of the options, in their proper form."""
    return {
        name: DECLARATIONS[one_of("option", name, DECLARATIONS)].checked(value)
        for name, value in given.items()
    }
