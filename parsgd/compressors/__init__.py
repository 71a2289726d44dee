"""Compressors make the updates of a round-based strategy smaller. Each is one short file."""

from parsgd.compressors.power_sgd import PowerSGD
from parsgd.compressors.quantize import Quantize
from parsgd.compressors.random_k import RandomK
from parsgd.compressors.top_k import TopK
from parsgd.engine.rounds.compression import Compressor
from parsgd.support.values import subclasses_in

# Each class that is imported above is registered: it has a command-line name, and joins the
# contract suite.
BUILT_IN = subclasses_in(__name__, Compressor)
