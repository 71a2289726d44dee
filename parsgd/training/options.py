"""The options of a run that are plain values, each declared once.

An option's check, its line in the docstring of `run`, its command-line flag, its key in a study
file and its treatment in a study all follow from its declaration. To add an option, declare it in
`Options` and add the keyword to the signature of `run`.

`parsgd run --help` reads this module, so it must not import NumPy or Numba when it is loaded.
"""

import dataclasses
import typing
from collections.abc import Callable
from typing import Any, Literal

from parsgd.errors import flag, one_of, real_number, whole_number

FEWEST_EPOCHS, MAX_EPOCHS = 20, 10**9  # the first is for a run that names none
_AT_THE_OPTIMUM = 1e-7  # a relative gap; about the rounding of float32

# A check gets the option's name, its value and all the options, and raises an OptionError.
Check = Callable[[str, Any, "Options"], object]


@dataclasses.dataclass(frozen=True)
class Declaration:
    """Everything that the package knows about one option.

    Attributes:
        name: The keyword of `run`.
        kind: The type that a flag's text is converted to.
        default: The value in `run`. An option whose default is None is not checked while None.
        check: Refuses a bad value.
        help: A description that suits both the docstring of `run` and `--help`.
        flag_name: The name of the flag, with underscores. By default it is the keyword.
        study_key: The key in a study file. By default it is the name of the flag.
        swept: Whether `compare` takes a list of values and tries each. Such an option belongs to
            a configuration, and so to the cache key of its runs. `compare` sets the others itself.
        study_default: The value that `compare` uses in place of `default`, if there is one.
        applies_to: The strategies that get the option in a study: "all", the "parallel" ones,
            or those parallel ones whose workers train on "shards". The serial baseline gets only
            the first kind.
        matches_baseline: Whether a speed-up needs a baseline that had the same value.
    """

    name: str
    kind: type
    default: Any
    check: Check
    help: str
    flag_name: str = ""
    study_key: str = ""
    swept: bool = True
    study_default: Any = None
    applies_to: Literal["all", "parallel", "shards"] = "all"
    matches_baseline: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.flag_name.replace("_", "-")


def _option(default: Any, check: Check, help: str, **more: Any) -> Any:
    """A field of `Options`. `more` holds further attributes of its `Declaration`."""
    return dataclasses.field(default=default, metadata={"check": check, "help": help, **more})


def _whole(**bounds: int) -> Check:
    return lambda name, value, _: whole_number(name, value, **bounds)


def _real(**bounds: float) -> Check:
    return lambda name, value, _: real_number(name, value, **bounds)


def _choice(*choices: str) -> Check:
    return lambda name, value, _: one_of(name, value, choices)


def _boolean(name: str, value: Any, _: "Options") -> None:
    flag(name, value)


def _epoch_of_the_run(name: str, value: Any, options: "Options") -> None:
    real_number(name, value, least=0, below=options.budget)


def _schedule(name: str, value: Any, _: "Options") -> None:
    from parsgd.schedules import as_schedule

    as_schedule(value)


def _shards(name: str, value: Any, _: "Options") -> None:
    """`as_shards` has already turned names and columns into `NamedShards`."""
    from parsgd.problem.shards import EVEN, Dirichlet, NamedShards

    if not isinstance(value, Dirichlet | NamedShards):
        one_of(name, value, EVEN)


def _sampling(name: str, value: Any, _: "Options") -> None:
    from parsgd.kernels.sampling import SAMPLINGS

    one_of(name, value, ("auto", *SAMPLINGS))


@dataclasses.dataclass(frozen=True)
class Options:
    """The checked options of one run. `Result.settings` lists them in this order."""

    epochs: float | None = _option(
        None,
        _real(above=0, most=MAX_EPOCHS),
        "The passes over the data, which need not be whole. By default a study makes 20, and one "
        "run goes on for as long as it measures that more will pay. SGD gets "
        "1,000 if it stops at a tolerance or a target, and no limit if it stops at a time.",
        matches_baseline=True,
    )
    step: Any = _option(  # noqa: RUF009
        "auto",
        _schedule,
        'The step size: "auto", a number, a function of the epochs done, or a schedule from '
        "`parsgd.schedules`, which the command line writes as in inverse-time:step=0.1.",
    )
    seed: int = _option(
        0,
        _whole(least=0, most=2**64),
        "The seed for the order of the rows, the shards and the initial weights. On the command "
        "line it also draws the holdout.",
        study_key="seeds",  # in a study file, `seed` draws the holdout
        swept=False,
    )
    checkpoints: int | None = _option(
        None,
        _whole(most=10**6),
        "The number of points on the curve after the first, in each stage. By default a single "
        "run has one for each of the given epochs, or else 20.",
        study_default=40,
    )
    spacing: str = _option(
        "linear",
        _choice("linear", "log"),
        'How the checkpoints are spaced: "linear" or "log".',
        study_default="log",
    )
    tolerance: float | None = _option(
        None,
        _real(above=0),
        "Stop when two epochs in a row each change the objective by less than this share. "
        "DualAscent and Newton stop when what is left to gain is within this share.",
    )
    target: float | None = _option(
        None,
        _real(),
        "Stop at the end of the first epoch whose objective is at most this.",
        flag_name="target_objective",  # `--target` names a table's column
    )
    max_seconds: float | None = _option(
        None,
        _real(above=0),
        "Stop when the run's own clock reaches this many seconds.",
        matches_baseline=True,
    )
    sampling: str = _option(
        "auto",
        _sampling,
        'The order of the rows: "reshuffle" for a new order in each epoch, "replacement" for '
        'independent draws, "cyclic" for the same order in every epoch, "runs" to shuffle runs '
        'of 16 rows, or "blocks" to shuffle ratings within blocks that fit the cache. "auto" is '
        '"blocks" for many ratings, "runs" for other large data, and otherwise "reshuffle".',
    )
    penalty_form: str = _option(
        "auto",
        _choice("auto", "per weight"),
        'How the L2 penalty is applied. "auto" keeps it as a scale where that is quicker and safe.',
    )
    shards: Any = _option(  # noqa: RUF009
        "random",
        _shards,
        'How a round-based strategy divides the rows among its workers: at "random"; sorted by '
        '"label"; by `Dirichlet(alpha)`, which the command line writes as dirichlet:alpha=0.1; or '
        "by the name of each row's worker, as an array or as the name of a table's column.",
        applies_to="shards",
    )
    average_from: float | None = _option(
        None,
        _epoch_of_the_run,
        "Report the mean of the iterates after this epoch. They are taken 16 times an epoch.",
    )
    gradient_cost: float = _option(
        0.0,
        _real(least=0, most=1e6),
        "Add this many seconds of busy work to every gradient.",
        matches_baseline=True,
    )
    straggler: float = _option(
        0.0,
        _real(least=0, most=1e6),
        "Add this many seconds to every gradient of the last worker.",
        applies_to="parallel",  # a slowed baseline would flatter every speed-up
    )
    gradient_norm: bool = _option(
        False, _boolean, "Add the norm of the full gradient to the history."
    )
    diagnose: bool = _option(
        False,
        _boolean,
        "Measure staleness, lost writes and waiting. This slows the run.",
        swept=False,  # a study diagnoses in extra runs, which it does not time
    )

    def __post_init__(self) -> None:
        for option in DECLARATIONS.values():
            value = getattr(self, option.name)
            if value is not None or option.default is not None:
                option.check(option.name, value, self)

    @property
    def can_converge(self) -> bool:
        """Whether the objective can end the run before its budget does."""
        return self.tolerance is not None or self.target is not None

    @property
    def is_timed(self) -> bool:
        """Whether seconds are the only budget."""
        return self.epochs is None and self.max_seconds is not None

    @property
    def leaves_epochs_open(self) -> bool:
        """False if the user has set the run's epochs, or has made them dear."""
        is_dear = self.gradient_cost or self.straggler or self.average_from is not None
        return self.epochs is None and not is_dear

    @property
    def leaves_length_open(self) -> bool:
        return self.leaves_epochs_open and not self.is_timed

    @property
    def own_tolerance(self) -> float | None:
        """The relative gap at which a strategy that can measure it may end the run, if any."""
        has_length = self.epochs is not None or self.is_timed
        return self.tolerance or (None if has_length else _AT_THE_OPTIMUM)

    @property
    def budget(self) -> float:
        """The most epochs that the run may take, before any extra ones for small data."""
        if self.epochs is not None:
            return plain_epochs(self.epochs)
        if self.is_timed:
            return MAX_EPOCHS
        return 1000 if self.can_converge else FEWEST_EPOCHS

    def as_settings(self) -> dict[str, Any]:
        """The options as a result stores them, with the step as text."""
        values = {name: getattr(self, name) for name in DECLARATIONS}
        values["shards"] = self.shards if isinstance(self.shards, str) else repr(self.shards)
        return values | {"step": step_in_words(self.step)}


def plain_epochs(epochs: float) -> float:
    """A whole number of epochs is an int however it was written, so that it is stored as one."""
    return int(epochs) if epochs % 1 == 0 else float(epochs)


def step_in_words(step: Any) -> str:
    from parsgd.schedules import as_schedule

    return step if step == "auto" else repr(as_schedule(step) if callable(step) else step)


def _declaration(field: dataclasses.Field[Any]) -> Declaration:
    kind: Any = next(iter(typing.get_args(field.type)), field.type)  # `int | None` gives `int`
    flag_name = field.metadata.get("flag_name", field.name)
    given = {"flag_name": flag_name, "study_key": flag_name, **field.metadata}
    return Declaration(field.name, str if kind is Any else kind, field.default, **given)


DECLARATIONS = {field.name: _declaration(field) for field in dataclasses.fields(Options)}
SWEPT = {name: option for name, option in DECLARATIONS.items() if option.swept}
