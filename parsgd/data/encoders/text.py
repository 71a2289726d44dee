"""The encoder of a text: a feature for each word of its vocabulary."""

import dataclasses
from collections.abc import Sequence
from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from parsgd.data.categories import Levels
from parsgd.data.encoders.base import Encoder, Match
from parsgd.data.encoders.columns import CategoryColumn
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.files import Source
from parsgd.data.names import ColumnTypes
from parsgd.errors import OptionError

_NEEDS_SENTENCES = "this model needs a text: use Problem.from_text, or load(path, model=...)"
_PREDICTS_NOTHING = (
    'word vectors predict nothing; they are in parameters["weights"], and `save_vectors` or '
    "`parsgd vectors` writes them to a file"
)


class TextEncoder(Encoder):
    kind, subject = "text", "words"
    has_targets = False

    columns: Sequence[CategoryColumn]

    @classmethod
    def of(cls, words: list[str]) -> Self:
        return cls(len(words), True, columns=[CategoryColumn("word", Levels(words))])

    @classmethod
    def checked(cls, X: ArrayLike, types: ColumnTypes, standardize: bool) -> NoReturn:
        raise OptionError(_NEEDS_SENTENCES)

    @classmethod
    def fit(cls, X: ArrayLike, how: Fitting) -> NoReturn:
        raise OptionError(_NEEDS_SENTENCES)

    def transform(self, X: ArrayLike, name: str = "X") -> NoReturn:
        raise OptionError(_PREDICTS_NOTHING)

    def source_of_later_files(self) -> NoReturn:
        raise OptionError(_PREDICTS_NOTHING)

    def roles(self, source: Source) -> NoReturn:
        raise OptionError(_PREDICTS_NOTHING)

    def as_given(self, matrix: object) -> NoReturn:
        raise OptionError("a text has no rows to hold out, so tune it on the objective")

    def feature_names(self) -> list[str]:
        return list(self.columns[0].levels)

    def match_by_name(self, old: Self, can_shift: bool, notes: list[str]) -> Match:
        both, places = self.columns[0].joined(old.columns[0].levels)
        union = dataclasses.replace(self, features=both.width, columns=[both])
        return Match(union, places, np.arange(self.features))
