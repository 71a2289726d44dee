"""Strategies decide when workers read and write the weights. Each is one short file."""

from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.strategy import Strategy
from parsgd.strategies.backup_workers import BackupWorkers
from parsgd.strategies.buffered_hogwild.strategy import BufferedHogwild
from parsgd.strategies.curvature_merge.strategy import CurvatureMerge
from parsgd.strategies.cyclades.strategy import Cyclades
from parsgd.strategies.diloco import DiLoCo
from parsgd.strategies.dual_ascent.strategy import DualAscent
from parsgd.strategies.elastic_averaging import ElasticAveraging
from parsgd.strategies.fedbuff import FedBuff
from parsgd.strategies.federated import Federated
from parsgd.strategies.gossip.strategy import Gossip
from parsgd.strategies.gradient_descent import GradientDescent
from parsgd.strategies.hogwild import Hogwild
from parsgd.strategies.locked import Locked
from parsgd.strategies.master import Master
from parsgd.strategies.newton.strategy import Newton
from parsgd.strategies.outer_momentum import OuterMomentum
from parsgd.strategies.parameter_server import ParameterServer
from parsgd.strategies.ringmaster import Ringmaster
from parsgd.strategies.scaffold import Scaffold
from parsgd.strategies.sequential import Sequential
from parsgd.strategies.synchronous import Synchronous
from parsgd.support.values import subclasses_in

# Each class that is imported above is registered: it has a command-line name, and joins the
# contract suite.
BUILT_IN = subclasses_in(__name__, Strategy)
