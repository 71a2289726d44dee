"""Update rules, which decide how one coordinate changes given its gradient."""

from parsgd.rules.adagrad import Adagrad
from parsgd.rules.adam import Adam
from parsgd.rules.adamw import AdamW
from parsgd.rules.base import Rule
from parsgd.rules.delay_compensated import DelayCompensated
from parsgd.rules.momentum import Momentum
from parsgd.rules.saga import SAGA
from parsgd.rules.sgd import SGD, DelayAdaptive
from parsgd.rules.svrg import SVRG
from parsgd.support.values import subclasses_in

# Each class that is imported above is registered: it has a command-line name, and joins the
# contract suite.
BUILT_IN = subclasses_in(__name__, Rule)
