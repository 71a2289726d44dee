"""An encoder turns the user's data into features. It is fitted in training, and stored.

Each kind is a subclass of `Encoder`, in the module that is named after its `kind`. A module is
imported only when it is needed, so that training on arrays never loads pandas.
"""

import importlib

from parsgd.data.encoders.base import Encoder
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.frames import is_frame
from parsgd.data.names import ColumnTypes
from parsgd.errors import one_of

__all__ = ["Encoder", "Fitting", "encoder_class", "encoder_for"]


def encoder_class(kind: str) -> type[Encoder]:
    module = importlib.import_module(f"{__name__}.{kind}")
    return getattr(module, f"{kind.title()}Encoder")


def encoder_for(X: object, inputs: str, types: ColumnTypes) -> type[Encoder]:
    """`inputs` is what the model takes. Features are a table if columns have names or types."""
    if one_of("a model's inputs", inputs, ("features", "ratings", "pairs", "text")) != "features":
        return encoder_class(inputs)
    return encoder_class("table" if is_frame(X) or any(types) else "matrix")
