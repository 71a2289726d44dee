"""The interface of an update rule."""

from typing import Any, ClassVar, NamedTuple, Protocol

from parsgd.errors import real_number
from parsgd.kernels.compiler import Array, Index, Real, inline, methods, u64
from parsgd.kernels.parts import NOT_COMPILED, Part
from parsgd.support.arguments import argument, real


@methods
class Update(NamedTuple):
    """The mean gradient of a batch, for the weights that it touches. It has no penalty in it,
    except for a model in Python, whose L2 penalty is weight decay.

    `begin_update` gets it, and may change `values` entry by entry.

    Example:
        >>> class Clipped(parsgd.SGD):
        ...     longest: float = 1.0
        ...
        ...     def begin_update(self, state, update):
        ...         squares = 0.0
        ...         for value in update.values:
        ...             squares += value * value
        ...         for k in range(update.values.size):
        ...             update.values[k] *= self.longest / max(self.longest, np.sqrt(squares))
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, parsgd.Sequential(16, rule=Clipped()), epochs=5).objective
        0.48
    """

    values: Array  # they may be changed in place
    indices: Array  # empty if there is a value for every weight, in order

    def weight_of(self, k: Index) -> Index:
        """The number of the weight that `values[k]` belongs to."""
        return u64(self.indices[k]) if self.indices.size else u64(k)


@inline
def clip_factor(norm: Real, largest: Real) -> Real:
    """What shortens a gradient to the largest norm, if it is longer."""
    return largest / max(largest, norm)


class Moment(NamedTuple):
    """Where an update stands in its run."""

    number: int  # of the updates before it
    epoch: int = 0
    staleness: int = 0


class Optimizer(Protocol):
    """Updates the weights of a model in Python from the mean gradient of a whole batch."""

    def step(
        self, w: Array, gradient: Array, marks: Array, step: float, moment: Moment
    ) -> None: ...

    def to_evaluation(self, w: Array) -> Array | None:
        """What to add to `w` for the weights that are to be evaluated, if those are others."""

    def saved(self) -> Any:
        """All that it has learnt, as arrays and numbers."""

    def restore(self, saved: Any) -> None: ...


class Use(NamedTuple):
    """How a run is about to use a rule."""

    strategy: str
    has_many_writers: bool  # whether several processes apply it to one vector
    moves_result: bool  # whether the weights that it updates are those that are evaluated
    has_l1: bool


class Rule(Part):
    """Turns one coordinate's gradient into a direction and a factor on the step.

    With s = step * factor, the weight then becomes (w - s * direction) / (1 + s * penalty). The
    framework applies the penalty and stores the weight, atomically if the strategy asks for that.

    With `clip`, a batch's mean gradient is first shortened to that norm, if it is longer.

    A rule is an optimiser. It keeps `slots` numbers for each weight, wherever the weights that it
    updates are kept: shared under `Hogwild`, at a server if there is one, and private to each
    worker under `Synchronous`. Before a run, parsgd tries a few updates in plain Python, and
    refuses a rule that uses more `slots` than it declares. A branch that these updates do not reach
    goes unchecked.

    A compiled model's penalty is applied after the rule. The factor multiplies its step too, so it
    does not move the optimum, and it is bounded by the penalty's own pull where gradients have been
    0. A model in Python has its L2 penalty added to the gradient first, as PyTorch's `weight_decay`
    is.

    Example:
        >>> class SignSGD(parsgd.Rule):
        ...     def direction(self, state, j, gradient):
        ...         return np.sign(gradient), 1.0
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, parsgd.Sequential(rule=SignSGD()), epochs=20).objective
        0.48
    """

    clip: float | None = argument(real(above=0), default=None, kw_only=True, metadata=NOT_COMPILED)

    # How many numbers the rule keeps per coordinate. They start at 0, and are accessed with
    # `state.get(slot, j)`, `state.set` and `state.add`.
    slots: ClassVar[int] = 0
    remembers_rows: ClassVar[bool] = False  # keeps each row's slopes: `state.swap(i, k, slope)`
    # Any rule may call `state.weight(j)`. This lets it call `state.weight_as_read(j)` too.
    remembers_weights: ClassVar[bool] = False
    idle_epochs: ClassVar[int] = 0  # at the start of a run, in which no weight moves
    # True if the rule also moves the weights that a row does not use.
    moves_every_weight: ClassVar[bool] = False
    decays: ClassVar[bool] = True  # whether the "auto" schedule should decay the step
    # True if `begin_row` may look things up by the row's number, other than through the state.
    uses_row_numbers: ClassVar[bool] = False

    # True if it is exactly w ← w − step·g, which allows quicker loops. It is not inherited.
    is_plain: ClassVar[bool] = False
    # Which of the optional methods a class has. They follow from its definition.
    sees_rows: ClassVar[bool] = False
    sees_updates: ClassVar[bool] = False
    has_damping: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.is_plain = vars(cls).get("is_plain", False)
        cls.sees_rows = cls.begin_row is not Rule.begin_row
        if "begin_row" in vars(cls):
            cls.uses_row_numbers = vars(cls).get("uses_row_numbers", True)
        cls.sees_updates = cls.begin_update is not Rule.begin_update
        cls.has_damping = cls.damping is not Rule.damping

    @property
    def largest_norm(self) -> float | None:
        """`clip`, checked here because a subclass may have its own `__post_init__`."""
        return None if self.clip is None else real_number("clip", self.clip, above=0)

    @property
    def needs_whole_updates(self) -> bool:
        return self.sees_updates or self.largest_norm is not None

    @property
    def own_step(self) -> float | None:
        """The constant step that "auto" stands for, if the rule brings one."""
        return None

    def for_model(self, model: Any, dtype: Any) -> "Rule":
        """The rule as a run of this model uses it."""
        return self

    def own_optimizer(self, trainee: Any, w: Array) -> Optimizer | None:
        """What updates `w` for this copy of a model in Python, if `direction` is not to do so."""
        return None

    def described(self) -> str:
        """All its settings, for the rule that `for_model` has returned."""
        return repr(self)

    def check_use(self, use: Use) -> None:
        """Raise an `OptionError` if the rule cannot work in this way."""

    @property
    def is_adaptive(self) -> bool:
        """Whether each weight's step depends on that weight's own gradients, as in Adagrad."""
        return self.slots > 0 and not self.remembers_rows and not self.moves_every_weight

    def direction(self, state: Any, j: Index, gradient: Real) -> tuple[Real, Real]:
        """Compiled. Return (direction, factor) for coordinate j."""
        raise NotImplementedError

    def begin_row(self, state: Any, i: Index, slopes: Array) -> None:
        """Compiled. Called for each row i, also within a batch. It may change the slopes."""

    def begin_update(self, state: Any, update: Update) -> None:
        """Compiled. Called with the whole of an update, before `direction` sees any of it."""

    def damping(self, staleness: Index, workers: Index) -> Real:
        """Compiled. Return a factor on the step of an update with the given staleness."""
        return 1

    def auto_step(self, sgd_step: float, weight_size: float) -> float:
        """The initial step size, given plain SGD's and the typical magnitude of a weight."""
        return sgd_step
