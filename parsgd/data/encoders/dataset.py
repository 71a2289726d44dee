"""The encoder of a data set whose items only the user's own code can read. It has no features."""

from typing import NoReturn

from numpy.typing import ArrayLike

from parsgd.data.encoders.base import Encoder
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.files import Source
from parsgd.errors import OptionError

_UNREADABLE = "only your own code can read this data; call result.module() on it"


class DatasetEncoder(Encoder):
    kind = "dataset"

    @classmethod
    def fit(cls, X: ArrayLike, how: Fitting) -> NoReturn:
        raise OptionError(_UNREADABLE)

    def transform(self, X: ArrayLike, name: str = "X") -> NoReturn:
        raise OptionError(_UNREADABLE)

    def roles(self, source: Source) -> NoReturn:
        raise OptionError(_UNREADABLE)

    def feature_names(self) -> list[str]:
        return []

    @property
    def changes_values(self) -> bool:
        return False
