"""The mean loss over the places of a text."""

import numpy as np

from parsgd.data.text import Text
from parsgd.errors import OptionError
from parsgd.kernels.memory import repeated
from parsgd.kernels.rows import TextRows
from parsgd.models import Data
from parsgd.problem.arguments import Hypothesis
from parsgd.problem.compiled.sampled import UnlabelledRisk
from parsgd.problem.ranks import Spread
from parsgd.problem.rows.arrays import RowArrays
from parsgd.problem.rows.statistics import Lengths, Targets
from parsgd.problem.rows.training import Store, TrainingRows


class TextRisk(UnlabelledRisk):
    """The rows never move, since a model reads a row's neighbours."""

    @classmethod
    def of(cls, text: Text, chosen: Hypothesis, dtype: np.dtype) -> "TextRisk":
        if chosen.loss.targets != "none":
            raise OptionError(f"a text has no targets, so it cannot use {chosen.loss_name} loss")
        none, count, words = np.zeros(0, dtype), text.codes.size - 1, len(text.words)
        data = Data(TextRows(none, text.codes), words, chosen.outputs, False)
        data = data._replace(tables=chosen.model.tables(data, text.counts))
        rows = TrainingRows(
            store=Store(RowArrays(data, repeated(np.ones(1, dtype), count), none, none)),
            count=count,
            renumbering=np.arange(words, dtype=np.uint32),
            feature_counts=text.counts,
            targets=Targets(),
            lengths=Lengths(1.0, 1.0, 1.0, 1.0),
            spread=Spread(),
        )
        return cls(chosen.model, chosen.loss, rows)

    def quickest_order(self, is_simulated: bool, may_renumber: bool) -> str:
        """Neighbouring places use the same vectors, which are then in the cache."""
        return "runs"

    def has_related_neighbours(self) -> bool:
        """They are, but no shuffled copy can be made, and the runs are short."""
        return False

    def identity(self) -> list[np.ndarray]:
        return [self.rows.data.X.columns]
