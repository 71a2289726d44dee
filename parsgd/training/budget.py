"""How many epochs a run gets when the user names none.

SGD's error falls with the number of updates, not of epochs. So small data needs many epochs, and
they cost little.
"""

import math

from parsgd.engine.facts import Facts
from parsgd.engine.plan import Plan
from parsgd.engine.strategy import Strategy
from parsgd.training.options import FEWEST_EPOCHS, Options

_WANTED_VISITS = 1_000_000
# The extra epochs must stay cheap. Each of these takes a second or two.
_MOST_MESSAGES, _MOST_EPOCHS = 16_000, 20_000


def grows_for_small_data(options: Options) -> bool:
    return options.leaves_length_open and not options.can_converge


def samples_in(epochs: float, rows: int) -> int:
    return max(1, round(rows * epochs))


def most_epochs(rows: int, options: Options) -> float:
    """What the data needs. A strategy's settings are decided for this many."""
    if not grows_for_small_data(options):
        return options.budget
    return _rounded_up(min(_WANTED_VISITS / rows, _MOST_EPOCHS))


def affordable_epochs(
    facts: Facts, strategy: Strategy, plan: Plan, cheap_writes: float, options: Options
) -> float:
    """The epochs that the data needs, or fewer if the extra ones would take long."""
    if plan.own_epochs and options.epochs is None and not options.is_timed:
        return plan.own_epochs
    if not grows_for_small_data(options):
        return options.budget
    epochs = min(facts.epochs, cheap_writes / max(1.0, facts.work_per_row * facts.rows))
    if strategy.in_rounds and strategy.parallel:
        rows_per_message = plan.batch_size * (plan.local_steps or 1)
        epochs = min(epochs, _MOST_MESSAGES * rows_per_message / facts.rows)
    return _rounded_up(epochs)


def _rounded_up(epochs: float) -> int:
    """To a multiple of the usual budget, so that as many checkpoints fall at ends of epochs."""
    return FEWEST_EPOCHS * max(1, math.ceil(epochs / FEWEST_EPOCHS))
