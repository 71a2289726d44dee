"""What an encoder and its columns are fitted with, besides the data."""

from typing import NamedTuple

from parsgd.data.files import Source
from parsgd.data.names import ColumnTypes
from parsgd.kernels.compiler import Array


class Fitting(NamedTuple):
    source: Source
    types: ColumnTypes
    standardize: bool
    weights: Array | None  # of the rows, with a mean of 1
    notes: list[str]  # gets each decision
