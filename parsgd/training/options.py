"""The options of a run that are plain values, each declared once.

An option's check, its line in the docstring of `run`, its command-line flag, its key in a study
file and its treatment in a study all follow from its declaration. To add an option, declare it in
`Options` and add the keyword to the signature of `run`.

`parsgd run --help` reads this module, so it must not import NumPy or Numba when it is loaded.
"""

from typing import Any

from parsgd.errors import OptionError, flag, one_of, real_number
from parsgd.support.arguments import argument, arguments_of, choice, real, whole
from parsgd.support.values import Value

FEWEST_EPOCHS, MAX_EPOCHS = 20, 10**9  # the first is for a run that names none
_AT_THE_OPTIMUM = 1e-7  # a relative gap; about the rounding of float32


def _schedule(name: str, value: object) -> None:
    from parsgd.schedules import as_schedule

    as_schedule(value)


def _shards(name: str, value: object) -> None:
    """`as_shards` has already turned names and columns into `NamedShards`."""
    from parsgd.problem.shards import EVEN, Dirichlet, NamedShards

    if not isinstance(value, Dirichlet | NamedShards):
        one_of(name, value, EVEN)


def _faults(name: str, value: object) -> None:
    from parsgd.engine.rounds.faults import Fault

    if not isinstance(value, Fault):
        raise OptionError(f"{name} must be one such as parsgd.faults.SignFlip(3), not {value!r}")


def _sampling(name: str, value: object) -> None:
    from parsgd.kernels.sampling import SAMPLINGS

    one_of(name, value, ("auto", *SAMPLINGS))


class Options(Value):
    """The checked options of one run. `Result.settings` lists them in this order."""

    epochs: float | None = argument(
        real(above=0, most=MAX_EPOCHS),
        default=None,
        help="The passes over the data, which need not be whole. By default a study makes 20, and "
        "one run goes on for as long as it measures that more will pay. SGD gets "
        "1,000 if it stops at a tolerance or a target, and no limit if it stops at a time.",
        matches_baseline=True,
    )
    step: Any = argument(
        _schedule,
        default="auto",
        kind=str,
        help='The step size: "auto", a number, a function of the epochs done, or a schedule from '
        "`parsgd.schedules`, which the command line writes as in inverse-time:step=0.1.",
    )
    seed: int = argument(
        whole(least=0, most=2**64),
        default=0,
        help="The seed for the order of the rows, the shards and the initial weights. On the "
        "command line it also draws the holdout.",
        study_key="seeds",  # in a study file, `seed` draws the holdout
        swept=False,
    )
    checkpoints: int | None = argument(
        whole(most=10**6),
        default=None,
        help="The number of points on the curve after the first, in each stage. By default a "
        "single run has one for each of the given epochs, or else 20.",
        study_default=40,
    )
    spacing: str = argument(
        choice("linear", "log"),
        default="linear",
        help='How the checkpoints are spaced: "linear" or "log".',
        study_default="log",
    )
    tolerance: float | None = argument(
        real(above=0),
        default=None,
        help="Stop when two epochs in a row each change the objective by less than this share. "
        "DualAscent and Newton stop when what is left to gain is within this share.",
    )
    target: float | None = argument(
        real(),
        default=None,
        help="Stop at the end of the first epoch whose objective is at most this.",
        flag_name="target_objective",  # `--target` names a table's column
    )
    max_seconds: float | None = argument(
        real(above=0),
        default=None,
        help="Stop when the run's own clock reaches this many seconds.",
        matches_baseline=True,
    )
    sampling: str = argument(
        _sampling,
        default="auto",
        help='The order of the rows: "reshuffle" for a new order in each epoch, "replacement" for '
        'independent draws, "cyclic" for the same order in every epoch, "runs" to shuffle runs '
        'of 16 rows, or "blocks" to shuffle ratings within blocks that fit the cache. "auto" is '
        '"blocks" for many ratings, "runs" for other large data, and otherwise "reshuffle".',
    )
    penalty_form: str = argument(
        choice("auto", "per weight"),
        default="auto",
        help='How the L2 penalty is applied. "auto" keeps it as a scale where that is quicker '
        "and safe.",
    )
    shards: Any = argument(
        _shards,
        default="random",
        kind=str,
        help='How a round-based strategy divides the rows among its workers: at "random"; sorted '
        'by "label"; by `Dirichlet(alpha)`, which the command line writes as dirichlet:alpha=0.1; '
        "or by the name of each row's worker, as an array or as the name of a table's column.",
        applies_to="shards",
    )
    average_from: float | None = argument(
        default=None,
        help="Report the mean of the iterates after this epoch. They are taken 16 times an epoch.",
    )
    gradient_cost: float = argument(
        real(least=0, most=1e6),
        default=0.0,
        help="Add this many seconds of busy work to every gradient.",
        matches_baseline=True,
    )
    straggler: float = argument(
        real(least=0, most=1e6),
        default=0.0,
        help="Add this many seconds to every gradient of the last worker.",
        applies_to="parallel",  # a slowed baseline would flatter every speed-up
    )
    faults: Any = argument(
        _faults,
        default=None,
        kind=str,
        help="What goes wrong with the last few workers: one of `parsgd.faults`, which the command "
        "line writes as in sign-flip:3 or crash:workers=2,at=5. The strategy must have a `merge`.",
        applies_to="parallel",
    )
    gradient_norm: bool = argument(
        flag, default=False, help="Add the norm of the full gradient to the history."
    )
    diagnose: bool = argument(
        flag,
        default=False,
        help="Measure staleness, lost writes and waiting. This slows the run.",
        swept=False,  # a study diagnoses in extra runs, which it does not time
    )
    trace: bool = argument(
        flag,
        default=False,
        help="Diagnose the run, and record when each worker computes, waits, merges and sends.",
        swept=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.average_from is not None:
            real_number("average_from", self.average_from, least=0, below=self.budget)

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
        """False if the user has set the epochs, has made them dear, or studies faults."""
        is_dear = self.gradient_cost or self.straggler or self.average_from is not None
        return self.epochs is None and not is_dear and self.faults is None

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
        values["faults"] = self.faults and repr(self.faults)
        return values | {"step": step_in_words(self.step)}


def plain_epochs(epochs: float) -> float:
    """A whole number of epochs is an int however it was written, so that it is stored as one."""
    return int(epochs) if epochs % 1 == 0 else float(epochs)


def step_in_words(step: Any) -> str:
    from parsgd.schedules import as_schedule

    return step if step == "auto" else repr(as_schedule(step) if callable(step) else step)


DECLARATIONS = arguments_of(Options)
SWEPT = {name: option for name, option in DECLARATIONS.items() if option.swept}
