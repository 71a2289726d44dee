"""A data set, a model and an objective: what every strategy is asked to minimise."""

import copy
import dataclasses
import functools
import hashlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from parsgd.data import text
from parsgd.data.encoders import Encoder
from parsgd.data.encoders.dataset import DatasetEncoder
from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models import Loss, Model, Torch
from parsgd.models.base import Layout
from parsgd.models.batch_model import buffers_among
from parsgd.problem.arguments import Hypothesis
from parsgd.problem.compiled.conditioning import describe_needs
from parsgd.problem.compiled.score_units import default_l2
from parsgd.problem.compiled.text import TextRisk
from parsgd.problem.held_out import HeldOut
from parsgd.problem.intake import intake_for
from parsgd.problem.options import OF_PROBLEM, checked
from parsgd.problem.parameters import Trained, as_parts, assemble
from parsgd.problem.penalty import Penalty
from parsgd.problem.preparation import Preparation
from parsgd.problem.python.dataset import DatasetRisk
from parsgd.problem.python.items import Items
from parsgd.problem.python.risk import SAMPLED_ROWS
from parsgd.problem.ranks import Ranks
from parsgd.problem.risk import Risk
from parsgd.problem.risk_on_rows import RiskOnRows
from parsgd.problem.rows.statistics import Stream
from parsgd.support.docstrings import describe_options
from parsgd.support.notices import tell


class Problem:
    """Minimise mean loss + (l2/2)·‖w‖² + l1·‖w‖₁. The intercept is not penalised.

    A problem is read-only. `replace` makes one with another penalty, without preparing the data
    again. `notes` lists what was decided about the data.

    Args:
        X: A NumPy array, a SciPy sparse matrix, or a pandas, Polars or Arrow table. It is copied.
            For a `BatchModel` its rows may have any shape.
        y: A label or a number for each row. For `model="bpr"` there is none, and X has the two
            columns user and item, or is a sparse matrix of users by items.
        {options}

    The labels decide the default loss. Two distinct values give "logistic", and the larger is the
    positive class. Words, 3 to 26 classes that are numbered from 0 or 1, or a column that is marked
    as categorical give "softmax". Anything else gives "squared", which is half the squared error.
    On sparse data, more than 26 such numbers may be classes or quantities, so `loss` must be given.

    Data whose values float32 would not tell apart, such as timestamps, is kept in float64 whatever
    `dtype` is. Ids, categories and class labels keep all their digits. Class labels that fit no
    64-bit integer, and that floats would merge, become text. In a table, a column of text that
    holds only numbers is read as numbers, unless one has a leading zero. A missing label is an
    error.

    `standardize=True` is fitted on the training rows and stored with the model. It centres and
    scales numeric columns, only scales sparse matrices, and leaves one-hot columns alone. That
    changes the objective, because the penalty then applies to the scaled weights. Every test figure
    and baseline is weighted as in scikit-learn's metrics.

    There may be 2³¹ rows, features or words of a text, 10,000 classes, and 2³² weights with 64
    bytes of free memory for each. Memory is checked before it is allocated, against what is free
    and any control group's limit.

    Example:
        >>> X, y = parsgd.make_sparse(4_000, 200)
        >>> problem = parsgd.Problem(X, y, loss="logistic", l2=1e-4, holdout=0.25)
        >>> problem.rows, problem.features, problem.objective()
        (3000, 200, 0.69)
    """

    name: str
    notes: list[str]
    rows: int
    features: int
    sparse: bool
    dtype: str
    model: Model
    loss: str
    classes: Array | None
    intercept: bool
    outputs: int  # the scores of a row
    offset: float  # a constant that is added to every score
    preparation_seconds: float
    risk: Risk
    penalty: Penalty
    encoder: Encoder
    held_out: HeldOut | None
    bounds: tuple[float, float] | None  # the range to which predictions are clipped
    _kept: Array | None = None  # which of the given rows are for training, if not all
    _file: Any = None  # the path and the settings with which a table was read
    _clients: Mapping[str, Array] = {}  # columns in memory whose features may merge two values

    def __init__(
        self,
        X: Any,
        y: Any = None,
        loss: str | Loss | None = None,
        l2: float | None = None,
        intercept: bool = True,
        *,
        l1: float = 0.0,
        model: str | Model = "linear",
        sample_weight: Any = None,
        dtype: Any = "float32",
        test: tuple[Any, Any] | tuple[Any, Any, Any] | None = None,
        holdout: float | None = None,
        standardize: bool = False,
        categorical: Sequence[str | int] = (),
        numeric: Sequence[str | int] = (),
        seed: int = 0,
        name: str = "data",
        _source: dict[str, Any] | None = None,
        _classes: Array | None = None,  # those of a stream, of which a batch may lack some
    ) -> None:
        began = time.perf_counter()
        given = checked(l2=l2, l1=l1, dtype=dtype, model=model, holdout=holdout, seed=seed)
        given |= checked(intercept=intercept, standardize=standardize, name=name)
        given |= checked(categorical=categorical, numeric=numeric)
        self._set(name=given["name"], notes=[])
        preparation = Preparation(X, y, sample_weight, given, self.notes)
        chosen = preparation.choose(loss, _classes)
        test, self._kept = preparation.hold_out(test)
        risk, encoder, bounds, self._clients = preparation.encode(chosen, _source or {})
        self._set(bounds=bounds)
        self._finish(risk, chosen, given["l2"], given["l1"], encoder, test)
        self._set(preparation_seconds=time.perf_counter() - began)

    @staticmethod
    def from_text(
        sentences: Iterable[Iterable[str]],
        model: str | Model = "skip-gram",
        min_count: int = text.MIN_COUNT,
        *,
        l2: float | None = None,
        l1: float = 0.0,
        dtype: Any = "float32",
        name: str = "text",
    ) -> "Problem":
        """Learn a vector for each word. A row is one word of the text, which takes 4 bytes.

        Args:
            sentences: Lists of words. They are read once, so a generator will do. No window crosses
                the end of one. Words that differ in letter case are different words.
            model: `SkipGram()`, or a model of your own whose `inputs` are "text".
            min_count: Rarer words are taken out of the text.
            l2: The strength of an L2 penalty. `SkipGram` has none by default.
            l1: The strength of an L1 penalty.
            dtype: float32 or float64.
            name: What tables and figures call the data.

        Example:
            >>> lines = ["The cat sat", "the dog sat"] * 5
            >>> parsgd.Problem.from_text(line.lower().split() for line in lines).feature_names
            ['the', 'sat', 'cat', 'dog']
        """
        options = {"model": model, "l2": l2, "l1": l1, "dtype": dtype, "name": name}
        return Problem._of_words(text.batches_of_sentences(sentences), min_count, **options)

    @staticmethod
    def _of_words(batches: Iterable[list[str]], min_count: int | None, **options: Any) -> "Problem":
        """What `from_text` and `load` share. See `data/text.py` for the batches."""
        from parsgd.data.encoders.text import TextEncoder  # it loads pandas

        began, problem = time.perf_counter(), Problem.__new__(Problem)
        given = checked(**options, min_count=min_count)
        model, loss = given["model"], given["model"].own_loss()
        if model.inputs != "text" or loss is None:
            raise OptionError(
                f'a text needs SkipGram(), or a model with inputs = "text" and an `own_loss`, '
                f"not {model!r}"
            )
        problem._set(name=given["name"], notes=[], bounds=None)
        words = text.encode(batches, given["min_count"] or text.MIN_COUNT, problem.notes)
        chosen = Hypothesis(model, loss, repr(loss), None, int(model.score_count()))
        risk, encoder = TextRisk.of(words, chosen, given["dtype"]), TextEncoder.of(words.words)
        problem._finish(risk, chosen, given["l2"], given["l1"], encoder, None)
        problem._set(preparation_seconds=time.perf_counter() - began)
        return problem

    @staticmethod
    def from_torch(
        module: Any,
        dataset: Any,
        loss: Callable[[Any, Any], Any],
        test: Any = None,
        metrics: Callable[[Any, Any], Mapping[str, Any]] | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        l2: float = 0,
        *,
        labels: Any = None,
        evaluate: int | str = SAMPLED_ROWS,
        name: str = "data",
    ) -> "Problem":
        """Minimise a loss of your own, for a PyTorch module on a map-style data set.

        Args:
            module: It is copied, and never changed. It may be wrapped in `Torch`.
            dataset: Anything with a length and items by number. An item is fetched at each visit.
            loss: `loss(module, batch)` returns the batch's mean loss as a tensor.
            test: Another data set, which gives `test_loss`.
            metrics: `metrics(module, batch)` returns a dict of means. Each gives `test_NAME`.
            collate: Makes a batch from a list of items, as for a `DataLoader`.
            l2: The strength of an L2 penalty on parameters of two or more dimensions.
            labels: One for each item, for `shards="label"` and `Dirichlet`.
            evaluate: How many items of each data set a checkpoint evaluates, or "all".
            name: What tables and figures call the data.

        The module's trained parameters are all float32 or all float64. Each worker process gets a
        copy of the data set object, while files that it reads and a `numpy.memmap` stay on disk. A
        database or an HDF5 file must be opened at the first item, and not in `__init__`. A study
        compares only a sample of 256 of the items that lie in files.

        The loss must call the module that it is given, and keep no state. For a term that is
        annealed, count the steps in an attribute of the module, as in `module.steps +=
        module.training`. A loss or a metric may return `(mean, count)`, and a run warns if a loss
        gives no count and is no mean over items. For a loss that compares the items of a batch,
        give their number as the count.

        The run's seed sets the order of the items. It also seeds the global generators of PyTorch,
        NumPy and Python before each batch, and any generator that the data set or `collate` holds.
        So each worker draws other numbers, and yours are put back afterwards. A result of such a
        problem has no `predict`, so call `result.module()`. The last batch of an epoch may be
        short, and a single row that is left over is given twice, since batch norm refuses one. A
        checkpoint evaluates in batches of up to 64.

        Example:
            >>> import torch
            >>> inputs = torch.randn(500, 4)
            >>> items = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
            >>> def loss(net, batch):
            ...     return torch.nn.functional.mse_loss(net(batch[0]), batch[1])
            >>> problem = parsgd.Problem.from_torch(torch.nn.Linear(4, 1), items, loss)
            >>> parsgd.run(problem, parsgd.Sequential(batch_size=25), epochs=10).objective < 1e-3
            True
        """
        began, problem = time.perf_counter(), Problem.__new__(Problem)
        given = checked(l2=l2 or 0, name=name)
        model = Torch.of(module)
        items = Items(dataset, loss, collate)
        risk = DatasetRisk(model, items, items.like(test), metrics, labels, evaluate)
        problem._set(name=given["name"], notes=[], bounds=None, held_out=None)
        problem._set(intercept=True, outputs=1, offset=0.0)
        chosen = Hypothesis(model, risk.loss, "own", risk.classes, 1)
        problem._describe(risk, chosen, DatasetEncoder(), given["l2"], 0.0)
        problem._set(preparation_seconds=time.perf_counter() - began)
        return problem

    def _finish(
        self,
        risk: RiskOnRows,
        chosen: Hypothesis,
        l2: float | None,
        l1: float,
        encoder: Encoder,
        test: Any,
    ) -> None:
        """Complete a problem whose rows are prepared."""
        if l2 is None:
            l2, model = default_l2(risk)
            risk = risk if model is risk.model else risk.but(model=model)
        held_out, intake = None, intake_for(chosen.model)
        if test is not None:
            risk, held_out = intake.with_test(risk, test, encoder, chosen.classes, self.notes)
        self._describe(risk, chosen, encoder, l2, l1)
        self._set(intercept=risk.rows.data.intercept, outputs=chosen.outputs)
        self._set(offset=float(risk.offset), held_out=held_out)
        self.notes.extend(describe_needs(risk))
        tell(self.notes)

    def _describe(
        self, risk: Risk, chosen: Hypothesis, encoder: Encoder, l2: float, l1: float
    ) -> None:
        self._set(risk=risk, penalty=risk.penalty(l2, l1), encoder=encoder, dtype=risk.dtype.name)
        self._set(model=chosen.model, loss=chosen.loss_name, classes=chosen.classes)
        self._set(rows=risk.count, features=encoder.features, sparse=encoder.sparse)

    def _set(self, **public: Any) -> None:
        vars(self).update(public)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            remedy = (
                f"problem.replace({name}={value!r}) gives a new one that shares the prepared data"
                if name in ("l2", "l1", "name")
                else "make a new Problem"
            )
            raise AttributeError(f"a Problem is read-only, so {name} cannot be set; {remedy}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a Problem is read-only, so {name} cannot be deleted")

    def replace(
        self, *, l2: float | None = None, l1: float | None = None, name: str | None = None
    ) -> Self:
        """A problem with another penalty or name, which shares this one's prepared data.

        Example:
            >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
            >>> problem.replace(l2=0.01).l2
            0.01
        """
        other = copy.copy(self)
        vars(other).pop("fingerprint", None)
        changes = checked(**{key: x for key, x in [("l2", l2), ("l1", l1)] if x is not None})
        other._set(name=self.name if name is None else str(name), notes=list(self.notes))
        other._set(penalty=dataclasses.replace(self.penalty, **changes))
        if l2 is not None and self.risk.model is not self.model:  # that was for the default
            other._set(risk=self.on_rows().but(model=self.model))
        return other

    def within(self, stream: Stream) -> Self:
        """The problem as the latest batch of a stream, which sets its scales and steps."""
        other, risk = copy.copy(self), self.on_rows()
        other._set(risk=risk.but(rows=risk.rows.within(stream)))
        return other

    def on_rows(self) -> RiskOnRows:
        """The risk, for work that needs rows of features."""
        if not isinstance(self.risk, RiskOnRows):
            raise OptionError("this needs rows of features, but the problem has a PyTorch data set")
        return self.risk

    @property
    def l1(self) -> float:
        return self.penalty.l1

    @property
    def l2(self) -> float:
        return self.penalty.l2

    def __repr__(self) -> str:
        form = "sparse" if self.sparse else "dense"
        l1 = f", l1={self.l1:g}" if self.l1 else ""
        features = f"{self.features:,} {form} features, " if self.features else ""
        return (
            f"<Problem {self.name}: {self.rows:,} rows, {features}"
            f"{self.model!r}, {self.loss} loss, l2={self.l2:g}{l1}>"
        )

    @property
    def feature_names(self) -> list[str]:
        """In the order of `Result.weights`."""
        return self.encoder.feature_names()

    @property
    def layout(self) -> Layout:
        """For each parameter's name, its slice of the workers' flat vector and its shape."""
        return self.risk.layout

    def arrays(self) -> tuple[Any, Array]:
        """The training data as the model sees it: X in float64, and y as the loss takes it."""
        rows = self.on_rows().rows
        X = rows.matrix()[:, rows.renumbering]
        return X.sorted_indices() if self.sparse else X, rows.y.astype(float)

    def objective(self, weights: Any = None, intercept: Any = None) -> float:
        """The objective at these weights (or a `Result`'s), or at the default start."""
        self.risk.refresh()
        start = weights if intercept is None else (weights, intercept)
        with self.risk.in_use():
            w, buffers = self.start_at(start, 0, np.float64, exact=True)
            self.risk.carry(buffers)
            return self.value_at(w)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest that changes with the data, the test data and every option of the objective."""
        options, parts = self._identity()
        digest = hashlib.sha256(repr((options, self.l1) if self.l1 else options).encode())
        for part in parts + (self.held_out.identity() if self.held_out else []):
            digest.update(np.ascontiguousarray(part).view(np.uint8).data)
        return digest.hexdigest()[:24]

    def _identity(self) -> tuple[Any, list[Array]]:
        options = self.loss, self.risk.model, self.l2, self.intercept, self.dtype, self.features
        return options, self.risk.identity()

    def distribute(self, workers: int, shards: Any, seed: int, ranks: Ranks | None) -> None:
        """Bring the rows to the processes that will train on them. Here they are all at hand."""

    def value_at(self, w: Array) -> float:
        """The objective at a flat vector."""
        return self.risk.value(w) + self.penalty.value(w)

    def gradient_at(self, w: Array) -> Array:
        return self.penalty.subgradient(w.astype(np.float64), self.risk.gradient(w))

    def start_at(
        self, start: Any, seed: int, dtype: Any, exact: bool = False
    ) -> tuple[Array, dict[str, Array]]:
        """The flat vector and the buffers for weights that the user gave, or the default start."""
        risk = self.risk
        w = risk.initial(seed).astype(dtype, copy=False)
        if start is None:
            return w, {}
        if isinstance(start, Trained):
            # Unless `exact`, new ids keep the random factors that they have in w.
            default = None if exact else risk.parts(w)
            start = start.parameters_for(self, default)
        parts = as_parts(start, self.intercept, dtype)
        places = risk.parts(np.arange(w.size))
        return assemble(risk.model, places, parts, w), buffers_among(parts)


describe_options(Problem, OF_PROBLEM)
