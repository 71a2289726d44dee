"""What a result and a checkpoint offer as a trained model."""

import os
import warnings
from typing import Any

import numpy as np

from parsgd.errors import OptionError, ParsgdWarning
from parsgd.fitted.predictor import Predictor
from parsgd.fitted.recommending import recommend
from parsgd.fitted.warm_start import warm_start
from parsgd.fitted.word2vec_format import save_vectors
from parsgd.kernels.compiler import Array
from parsgd.problem.loading import as_path, read_features
from parsgd.problem.problem import Problem
from parsgd.support.notices import tell


class Fitted:
    predictor: Predictor

    @property
    def parameters(self) -> dict[str, Array]:
        """Every part of the model, by name."""
        return dict(self.predictor.parts)

    @property
    def weights(self) -> Array:
        """The weights in the user's order of features. For softmax, a row for each class."""
        return self.predictor.parts["weights"]

    @property
    def intercept(self) -> Any:
        """A number, or one for each class."""
        value = self.predictor.parts.get("intercept", self.predictor.offset)
        return value if np.ndim(value) else float(value)

    @property
    def classes(self) -> Array | None:
        return self.predictor.classes

    @property
    def feature_names(self) -> list[str]:
        """In the order of `weights`. After a warm start there may be more than the problem has."""
        return self.predictor.encoder.feature_names()

    def module(self) -> Any:
        """For a `Torch` model, a new copy of the module with the trained values, in eval mode."""
        module = self.predictor.model.trained_module(self.predictor.parts)
        if self.predictor.encoder.changes_values:
            warnings.warn(
                "the module takes the standardised or encoded features; `predict` takes raw rows",
                ParsgdWarning,
                stacklevel=2,
            )
        return module

    def predict(self, X: Any) -> Array:
        """Predict a label, spelt as in the training data, or a number. X may name a file.

        `predict` gives one answer for each row, in the file's order, or refuses the file with the
        line and the cause. It skips only a header, a title above a header, and blank lines.

        - It answers a row without a target, and a LIBSVM row with no features.
        - It answers a row of empty cells as if every value were missing, except for ratings and
          matrices, which need every value. In a table of one column, a blank line is such a row,
          unless only blank lines follow.
        - A row of totals, or a title without a header, is data, so a word in it is an error where
          a number belongs. A row of units, or a repeated header, is refused.
        - A first row `0,1,2,…` that training did not have as its header is a header above a column
          of fractions or words, and is otherwise refused as ambiguous.

        A prediction reads only the weights that its rows use, and works in blocks of rows.
        """
        return self.predictor.predict(self._read(X))

    def _read(self, X: Any) -> Any:
        if isinstance(X, str | os.PathLike):
            return read_features(X, self.predictor.encoder, self.predictor.dtype)
        return X

    def decision_function(self, X: Any) -> Array:
        """The scores that the loss sees: one per row, or one per row and class."""
        scores = self.predictor.scores(self._read(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class for each row. It needs the logistic or softmax loss."""
        if self.predictor.loss not in ("logistic", "softmax"):
            raise OptionError(f"{self.predictor.loss} loss gives no probabilities")
        from scipy import special

        scores = self.predictor.scores(self._read(X), copies=4)
        if scores.shape[1] == 1:
            return special.expit(scores * [-1, 1])
        return special.softmax(scores, axis=1)

    def recommend(self, user: object, count: int = 10) -> list[int | str]:
        """For `BPR`, the best items that the user did not have in training, with the best first.

        There are fewer than `count` if the user lacks fewer. A user whom training never saw gets
        the most popular items, with a warning. Ids that were whole numbers come back so, and all
        others as text.
        """
        return recommend(self.predictor, user, count)

    def save_vectors(self, path: str | os.PathLike[str]) -> None:
        """Write each word and its vector in word2vec's text format. The name may end in .gz.

        gensim reads it with `KeyedVectors.load_word2vec_format(path)`.
        """
        save_vectors(self.predictor, as_path(path))

    def parameters_for(
        self, problem: Problem, default: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        """The parts, matched by name to that problem's features and classes, and in its units."""
        warm = warm_start(self.predictor, problem)
        tell(warm.notes)
        return warm.start(default)
