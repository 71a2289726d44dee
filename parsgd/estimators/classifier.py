"""The estimator for classes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from parsgd.errors import DataError, OptionError, one_of, real_number
from parsgd.estimators.incremental import IncrementalSGD
from parsgd.kernels.compiler import Array
from parsgd.problem.arguments import check_sample_weight
from parsgd.steps.stream import Seen
from parsgd.strategies import Strategy


class ParallelSGDClassifier(ClassifierMixin, IncrementalSGD):
    """A linear classifier that minimises mean loss + (l2/2)·‖w‖² + l1·‖w‖₁.

    `loss` is "logistic" or "hinge". With more than two classes, the first becomes softmax, and the
    second trains each class against the rest. With no `strategy`, `epochs` or `step`, a fit ends
    at the optimum. Unless `workers` is given, small data is trained in this process, and large data
    on as many cores as it can feed. With `l1` or very many features, the result of several workers
    varies a little between fits.

    `class_weight` is a dict from classes to weights, or "balanced". It multiplies `sample_weight`.

    A grid search can set `strategy__batch_size`, `step__scale` and the like. After a fit, `method_`
    says what ran, and `n_iter_` has its epochs. Ctrl-C in a fit raises `KeyboardInterrupt`, and
    SIGTERM `SystemExit(143)`. It passes `check_estimator`, except for the two checks that a weight
    of 2 equals a repeated row to seven digits.

    `partial_fit` makes one pass over a batch, from the weights that `fit` or earlier batches left.
    A classifier needs `classes=` at the first call, and cannot use `"balanced"`. Rows of weight 0
    are left out. A sparse batch costs time and memory by its own values, however many columns there
    are. For that, `coef_` is changed in place, so copy it to keep an earlier model.

    After n rows the step is divided by √(1 + n / 100), so a stream of small batches converges. It
    is not divided for a rule whose steps fall like that by themselves, such as Adagrad, and a
    number as `step` stays constant. Columns are rescaled by all the rows so far, and up to 64 dense
    ones are also rotated. A weight that a batch does not touch stays exactly as it was. When a
    later batch touches it, it first takes the penalty for the rows in between.

    The optimiser, as in `Sequential(rule=Adam())`, keeps its state from batch to batch, also in a
    pickled estimator. It starts afresh after `fit`, or if you set a rule of another class, with
    steps that allow for the rows so far. This is what happens to that state:

    - Adagrad, Adam, Momentum or your own rule: Its slots and `state.updates()` go on.
    - The scales change between batches: Each slot is converted by the power of the gradient that it
      holds, which parsgd measures. Rotated columns share the mean of a slot that has no sign, such
      as a sum of squares. A slot that holds weights is not converted, so give such a rule a number
      as `step`.
    - Each worker has a state of its own: All start the next batch from their mean.
    - SAGA or SVRG: It starts afresh in each batch, because it belongs to rows that do not come
      back. SVRG takes one more pass for its snapshot.
    - A strategy's own state, such as that of a `server_rule`: It starts afresh in each batch.

    Example:
        >>> from parsgd.estimators import ParallelSGDClassifier
        >>> X, y = parsgd.make_sparse(4_000, 200)
        >>> ParallelSGDClassifier(parsgd.Synchronous(), workers=2, epochs=5).fit(X, y).score(X, y)
        0.85
    """

    def __init__(
        self,
        strategy: Strategy | None = None,
        *,
        loss: str = "logistic",
        l2: float = 1e-4,
        l1: float = 0.0,
        fit_intercept: bool = True,
        workers: int | None = None,
        epochs: int | None = None,
        step: Any = "auto",
        random_state: Any = 0,
        class_weight: Mapping[Any, float] | str | None = None,
    ) -> None:
        self.class_weight = class_weight
        shared = {"workers": workers, "epochs": epochs, "step": step, "random_state": random_state}
        super().__init__(strategy, loss=loss, l2=l2, l1=l1, fit_intercept=fit_intercept, **shared)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ParallelSGDClassifier":
        X, y = self._checked(X, y)
        check_classification_targets(y)
        self.classes_, y = np.unique(y, return_inverse=True)
        loss, count = one_of("loss", self.loss, ("logistic", "hinge")), self.classes_.size
        if count == 1:
            raise DataError("a classifier needs at least two classes, and there is 1 class")
        sample_weight = self._row_weights(y, sample_weight)
        if count > 2 and loss == "hinge":
            fits = [self._train(X, y == k, loss, sample_weight) for k in range(count)]
        else:
            fits = [self._train(X, y, loss if count == 2 else "softmax", sample_weight)]
        self.coef_ = np.vstack([weights for weights, _ in fits])
        self.intercept_ = np.hstack([intercept for _, intercept in fits])
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over a batch. The first call needs `classes`: all that will ever occur."""
        first = not hasattr(self, "coef_")
        if first and classes is None:
            raise OptionError("classes must be passed on the first call to partial_fit")
        if isinstance(self.class_weight, str):
            one_of("class_weight", self.class_weight, ["balanced"])
            raise OptionError(
                "class_weight 'balanced' is not supported for partial_fit, which sees one batch; "
                "give a dict, such as from sklearn.utils.class_weight.compute_class_weight"
            )
        known = self.classes_ if classes is None else np.unique(classes)
        if not first and not np.array_equal(known, self.classes_):
            raise OptionError(f"classes={known} is not the same as before: {self.classes_}")
        loss, count = one_of("loss", self.loss, ("logistic", "hinge")), known.size
        if count < 2:
            raise DataError(f"a classifier needs at least two classes, and there is {count} class")
        X, y = self._checked(X, y, reset=first)
        check_classification_targets(known)
        places = {label: k for k, label in enumerate(known.tolist())}
        if unknown := [label for label in y.tolist() if label not in places]:
            raise DataError(f"y has the label {unknown[0]!r}, which is not in classes={known}")
        self.classes_, y = known, np.array([places[label] for label in y.tolist()])
        weights, outputs = self._row_weights(y, sample_weight), 1 if count == 2 else count
        if first:
            self.coef_, self.intercept_ = np.zeros((outputs, X.shape[1])), np.zeros(outputs)
            self._seen = Seen()
        if count > 2 and loss == "logistic":
            self._train_further(X, [y], "softmax", weights)
        else:
            against_rest = [(y == k).astype(np.int8) for k in range(count - outputs, count)]
            self._train_further(X, against_rest, loss, weights)
        return self

    def _row_weights(self, y: Array, sample_weight: Any) -> Array:
        """Each row's own weight times that of its class, whose number is in y. Empty means 1."""
        weights, given = check_sample_weight(sample_weight, y.size), self.class_weight
        if given is None:
            return weights
        weights, classes = weights if weights.size else np.ones(y.size), self.classes_.tolist()
        if isinstance(given, str) and given == "balanced":
            totals = np.bincount(y, weights)
            return weights / np.where(totals, totals, 1)[y] * totals.sum() / len(classes)
        if not isinstance(given, Mapping):
            raise OptionError(f"class_weight must be a dict, 'balanced' or None, not {given!r}")
        # A fold may lack a class, so an extra key is a mistake only if a class has no weight.
        if (extra := [c for c in given if c not in classes]) and set(classes) - set(given):
            raise OptionError(f"class_weight names {extra[0]!r}, but the classes are {classes}")
        by_class = [real_number("class_weight", given.get(c, 1.0), least=0) for c in classes]
        return weights * np.array(by_class)[y]

    def decision_function(self, X: Any) -> Array:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any) -> Array:
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return special.expit(scores * [-1, 1])
        return special.softmax(scores, axis=1)
