"""How the updates of several workers become one: `Synchronous(merge=parsgd.merges.Median())`."""

from parsgd.merges.base import Merge
from parsgd.merges.linear import Mean, Sum
from parsgd.merges.robust import Bucketed, CenteredClip, GeometricMedian, Krum, Median, TrimmedMean
from parsgd.support.values import subclasses_in

__all__ = [
    "Bucketed",
    "CenteredClip",
    "GeometricMedian",
    "Krum",
    "Mean",
    "Median",
    "Merge",
    "Sum",
    "TrimmedMean",
]

# Each class that is imported above has a command-line name, and joins the contract suite.
BUILT_IN = subclasses_in(__name__, Merge)
