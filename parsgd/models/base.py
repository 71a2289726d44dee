"""The interface of a model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array, Index, Real
from parsgd.kernels.draws import Random
from parsgd.kernels.parts import Part
from parsgd.kernels.rows import Rows
from parsgd.models.axes import Axes
from parsgd.support.inheritance import forget_if_overridden

if TYPE_CHECKING:
    from parsgd.data.matrix import Matrix
    from parsgd.models.losses import Loss

Layout = dict[str, tuple[slice, tuple[int, ...]]]  # each parameter's place in the vector, and shape
ScoreRows = Callable[["Matrix"], Array]  # from rows × features to rows × outputs


class Data(NamedTuple):
    """What every method of a model is told about the problem. `Model` has an example.

    Attributes:
        X: The rows. After `first, last = X.span(i)`, each p in that range is an entry with
            `X.column(p, first)` and `X.value(p)`. For pairs and ratings, the two entries are the
            user and the item, and in Python `X.columns[0::2]` are the users of all rows. A text has
            `word(i)`, `starts_sentence(i)` and `ends_sentence(i)`.
        features: The number of columns, of words, or of users and items together.
        outputs: The scores of a row: 1, the number of classes, or the model's `score_count`.
        intercept: Whether the problem has one.
        tables: What the model's own `tables` returned.
    """

    X: Rows
    features: int
    outputs: int
    intercept: bool
    tables: Any = 0


class Sizes(NamedTuple):
    """Summary statistics of the data, from which a model derives defaults of the right scale.

    `Model.initial` gets it, and `Random` has an example.
    """

    rows: int
    row_square: float  # mean squared length of a row, without the intercept
    target: float  # standard deviation of real targets; 1 for classes
    slope: float = 1.0  # the unit of the loss's slopes: for the squared loss, that of the targets


class Sink(Protocol):
    """What a model writes a row's gradient into. Its methods are compiled.

    A `Writer` applies the rule and the penalty. Other sinks add up a batch, or list the weights.

    `Model` has an example.
    """

    def update(self, w: Array, j: Index, gradient: Real) -> None: ...

    def update_run(
        self, w: Array, first: Index, count: Index, scale: Real, source: Array, start: Index
    ) -> None:
        """For `count` consecutive weights, which must all be used by the same rows.

        The gradient of weight `first + k` is `scale * source[start + k]`.
        """


class Model(Part):
    """A model computes a row's scores in `forward`, and its gradient in `write`.

    In between, the loss replaces each score by its slope, the derivative of the loss with respect
    to that score. Another worker may change `w` between the two calls, and `write` may run in
    another process. So `write` must take what it needs from `scratch` and the data, and never read
    `w`.

    Under the softmax loss there is a score for each class, in `scratch[:data.outputs]`, and
    `Problem` refuses a model that leaves one unset. The automatic step measures the length of the
    gradients, unless `sensitivity` states it. A subclass of a built-in model or loss is treated as
    its parent is, unless it replaces the arithmetic. `kernel` says what compiled methods may use.

    The class attribute `inputs` says what a row is: "features", "text", "pairs" or "ratings".
    `Data` says how to read each kind. `save_vectors` needs a part "weights" from `split`, with a
    row for each word. `predict` needs `scorer_of_parts` if a model of features draws or has tables.
    The built-in `MLP`, `SkipGram` and `BPR` use most of the optional methods.

    Example:
        >>> class Mean(parsgd.Model):
        ...     def size(self, data):
        ...         return 1
        ...
        ...     def forward(self, data, w, i, scratch):
        ...         scratch[0] = w[0]
        ...
        ...     def write(self, data, rule, w, i, scratch):
        ...         rule.update(w, 0, scratch[0])
        >>> problem = parsgd.Problem(np.ones((3, 1)), [1.0, 2, 6], "squared", l2=0, model=Mean())
        >>> parsgd.run(problem).weights.tolist()
        [3.0]
    """

    # What a row is: "features"; the ids of a user and an item, as "ratings" or as "pairs" with no
    # target; or a place in a "text". Each of the last three names an encoder in `data/encoders/`.
    inputs: ClassVar[str] = "features"
    convex: ClassVar[bool] = False
    # True if the gradient depends only on the slopes and the data, which SAGA requires.
    linear: ClassVar[bool] = False
    # True if `split` undoes the renumbering of sparse features by how often they occur.
    renumbers: ClassVar[bool] = False
    # True if `capped` shortens the automatic step for rows at which the model bends sharply.
    caps_steps: ClassVar[bool] = False
    # To multiply every score by c, multiply each of these parts by c to this power.
    target_exponents: ClassVar[dict[str, float]] = {}

    # The next two are promises about the compiled methods, so a subclass with new ones loses them.
    # True if a score is an intercept plus w·x, with the weights where `Linear` has them.
    is_plain: ClassVar[bool] = False
    # False if it looks nothing up by a row's number, so that the rows may be copied in a new order.
    uses_row_numbers: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        of_gradients = "draw forward capped backward write size unpenalised offset split"
        forget_if_overridden(cls, Model, "is_plain uses_row_numbers", of_gradients)
        forget_if_overridden(
            cls, Model, "scorer_of_parts axes_of_parts", "forward split part_units"
        )

    def for_outputs(self, outputs: int) -> "Model":
        """The model that gives so many scores for each row."""
        return self

    def own_loss(self) -> "Loss | None":
        """The loss that it is trained with, unless the user names another."""
        return None

    def score_count(self) -> int:
        """How many scores a row has, unless there is one for each class."""
        return 1

    def tables(self, data: Data, feature_counts: Array) -> Any:
        """Arrays, in a named tuple, that compiled methods then find in `data.tables`.

        They are made once from the training rows, and all workers share them.
        """
        return 0

    @classmethod
    def has_tables(cls) -> bool:
        return cls.tables is not Model.tables

    @classmethod
    def draws(cls) -> bool:
        return cls.draw is not Model.draw

    @classmethod
    def states_sensitivity(cls) -> bool:
        """If not, it is measured."""
        return cls.is_plain or cls.sensitivity is not Model.sensitivity

    def size(self, data: Data) -> int:
        """The number of weights."""
        raise NotImplementedError(f"{type(self).__name__} is missing the method `size(self, data)`")

    def draw(self, data: Data, random: Random, i: Index, scratch: Array) -> None:
        """Compiled. Make this visit's random choices, and keep them in `scratch`, after the scores.

        It comes before `forward`, and the other methods find the choices there. The objective of a
        model that draws is its mean loss on a fixed sample of rows, each with fixed choices.
        """

    def forward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        """Compiled. Put row i's scores at the start of `scratch`."""
        raise NotImplementedError

    def capped(self, scratch: Array, weight: Real, reach: Real) -> Real:
        """Compiled. With `caps_steps`, lower the row's weight as far as is needed to keep the
        product of it, `reach` and the squared norm of the score's gradient at most 1."""
        return weight

    def backward(self, data: Data, w: Array, i: Index, scratch: Array) -> None:
        """Compiled. Called once the scores are slopes. This is the last chance to read `w`."""

    def write(self, data: Data, rule: Sink, w: Array, i: Index, scratch: Array) -> None:
        """Compiled. Call `rule.update(w, j, gradient)` once for each coordinate of row i.

        The set of coordinates must depend only on the row and on what `draw` has left in the
        scratch, because each update also applies a share of that coordinate's penalty.
        """
        raise NotImplementedError

    def fetch(self, data: Data, cache: Any, w: Array, i: Index) -> None:
        """Compiled. Prefetch for an upcoming row i: call `cache.fetch(w, j)` for its weights.

        `cache.random` is what `draw` will get at that visit.
        """

    def scratch_size(self, data: Data) -> int:
        return data.outputs

    def unpenalised(self, data: Data) -> int:
        """How many weights at the start of the vector are free of the L2 penalty."""
        return 0

    def exempt(self, data: Data) -> tuple[tuple[int, int], ...]:
        """For a model in Python, the start and stop of each further stretch with no penalty."""
        return ()

    def initial(self, data: Data, sizes: Sizes, rng: np.random.Generator) -> Array:
        return np.zeros(self.size(data))

    def sensitivity(self, data: Data, sizes: Sizes) -> float:
        """The squared norm of a score's gradient, relative to that of a linear model."""
        return 1.0

    def default_l2(self, sizes: Sizes) -> float:
        return 1e-4

    def under_default_l2(self, sizes: Sizes) -> "Model":
        """The model that is trained if no `l2` is given. Only its `part_units` may differ."""
        return self

    def part_units(self) -> dict[str, float]:
        """What a part of `split` is multiplied by to give the user's parameter, if not by 1."""
        return {}

    def suits_targets(self, sizes: Sizes) -> bool:
        """Whether one step suits every part. If not, the automatic step rescales the targets."""
        # The unit of the targets sets the balance between weights that multiply each other.
        return self.linear or not self.target_exponents

    def for_targets_divided_by(self, scale: float) -> "Model":
        """The model that goes with weights that were rescaled by `target_exponents`."""
        return self

    def offset(self, mean_target: float) -> float:
        """A constant added to every score."""
        return 0.0

    def counts(self, data: Data, rows: int, feature_counts: Array) -> Array | None:
        """How often an epoch writes each weight. With None, a trial pass over the data counts."""
        return None

    def most_writes(self, data: Data) -> int | None:
        """The most weights that one visit can write. Only a model that draws has to say."""
        return None

    def split(self, data: Data, w: Array, place: Array) -> dict[str, Array]:
        """Return the parts of `w` by name. One of them must be called "weights".

        The user's feature j is column `place[j]` internally. Do nothing but index and reshape `w`:
        this method is also applied to 0, 1, 2, … to find where each part lies in the vector.
        """
        return {"weights": w}

    def parameter_layout(self, data: Data) -> Layout:
        """Where each part lies in the vector. Parts that are interleaved count as one."""
        size, layout = self.size(data), Layout()
        for name, at in self.split(data, np.arange(size), np.arange(data.features)).items():
            stored = at if (np.diff(at.ravel()) == 1).all() else at.T
            if not stored.size or (np.diff(stored.ravel()) != 1).any():
                return {"weights": (slice(0, size), (size,))}
            layout[name] = slice(int(stored.flat[0]), int(stored.flat[-1]) + 1), stored.shape
        return dict(sorted(layout.items(), key=lambda item: item[1][0].start))

    def scorer_of_parts(self, parts: Mapping[str, Array], data: Data) -> ScoreRows | None:
        """A function that scores a NumPy or SciPy matrix as `forward` would, from trained parts.

        It saves compiling, and need only read the weights that the rows use. With None, predictions
        come from `forward`.
        """
        return None

    def scores_of_items(self, parts: Mapping[str, Array], users: Array, items: Array) -> Array:
        """For a model of pairs, a matrix of these users by these items, both given as features.

        Predictions come from it, and `recommend` and the test figures rank the items by it.
        """
        raise OptionError(
            f"{type(self).__name__} cannot rank items: it needs the method "
            "`scores_of_items(self, parts, users, items)`"
        )

    def axes_of_parts(self) -> Axes | None:
        """A `parsgd.models.axes.Axes`, by which a warm start matches features and classes by name.

        With None, a warm start needs the same features and classes, and converts no units.
        """
        return None

    def for_several_outputs(self) -> "Model":
        """The model with the same `axes_of_parts` that has a score for each class."""
        return self

    def trained_module(self, parts: Mapping[str, Array]) -> Any:
        """A PyTorch module with these values."""
        raise OptionError(f"only a Torch model has a module, and this one is {self!r}")

    def stored_name(self) -> str:
        return type(self).__name__

    def stored_options(self) -> dict[str, Any]:
        """What a model must agree with to load a stored result. Their names never change."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def can_load(self, options: Mapping[str, object]) -> bool:
        """Whether to `adopt` a stored result that has these `stored_options`."""
        from parsgd.storage.records import as_plain  # here, so that a worker never loads it

        return as_plain(self.stored_options()) == options

    def adopt(self, parts: Mapping[str, Array], options: Mapping[str, Any]) -> dict[str, Array]:
        """The parts of a model of this class with those `stored_options`, as this one has them."""
        return dict(parts)

    def study_identity(self) -> Any:
        """What tells this model from others of its class, for the keys of a study's runs."""
        return vars(self)
