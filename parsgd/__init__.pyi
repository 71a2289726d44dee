# The one list of public names. Type checkers read it, and `__init__.py` loads each on first use.

from . import (
    estimators as estimators,
    faults as faults,
    machines as machines,
    merges as merges,
    plots as plots,
    rules as rules,
    schedules as schedules,
    strategies as strategies,
    vectors as vectors,
)
from .backends import MPI as MPI, Processes as Processes, Simulator as Simulator
from .compressors import (
    Compressor as Compressor,
    PowerSGD as PowerSGD,
    Quantize as Quantize,
    RandomK as RandomK,
    TopK as TopK,
)
from .data import make_dense as make_dense, make_ratings as make_ratings, make_sparse as make_sparse
from .engine.facts import Curvature as Curvature, Facts as Facts, Spectrum as Spectrum
from .engine.job import Job as Job, Variables as Variables
from .engine.plan import Access as Access, Plan as Plan
from .engine.rounds.server import Server as Server
from .engine.rounds.worker import Worker as Worker
from .engine.samples.coordination import Barrier as Barrier, Counter as Counter, Queue as Queue
from .engine.samples.strategy import Shared as Shared
from .engine.samples.task import Task as Task
from .engine.samples.units import Visit as Visit
from .engine.updates.state import State as State
from .errors import (
    CompileError as CompileError,
    DataError as DataError,
    DeadlockError as DeadlockError,
    OptionError as OptionError,
    ParsgdWarning as ParsgdWarning,
    WorkerError as WorkerError,
)
from .kernels.compiler import bound as bound, kernel as kernel
from .kernels.draws import Distribution as Distribution, Random as Random
from .kernels.locks import Lock as Lock
from .kernels.pair_set import PairSet as PairSet
from .kernels.static import Static as Static
from .lab.calibration.costs import calibrate as calibrate
from .lab.comparison import compare as compare
from .lab.inspection import inspect as inspect
from .lab.optimum import optimum as optimum
from .lab.results import Results as Results
from .machines import Machine as Machine
from .models import (
    BPR as BPR,
    MLP as MLP,
    BatchModel as BatchModel,
    Data as Data,
    Factorization as Factorization,
    Linear as Linear,
    Loss as Loss,
    Model as Model,
    SkipGram as SkipGram,
    Torch as Torch,
)
from .models.axes import Axes as Axes
from .models.base import Sink as Sink, Sizes as Sizes
from .models.batch_model import Batch as Batch
from .problem.gradient_check import check_gradient as check_gradient
from .problem.gradients import Gradient as Gradient
from .problem.loading import load as load
from .problem.problem import Problem as Problem
from .problem.shards import Dirichlet as Dirichlet
from .rules import (
    SAGA as SAGA,
    SGD as SGD,
    SVRG as SVRG,
    Adagrad as Adagrad,
    Adam as Adam,
    AdamW as AdamW,
    DelayAdaptive as DelayAdaptive,
    DelayCompensated as DelayCompensated,
    Momentum as Momentum,
    Rule as Rule,
)
from .rules.base import Update as Update
from .rules.torch_optimizer import TorchOptimizer as TorchOptimizer
from .storage.result_format import Diagnosis as Diagnosis
from .strategies import (
    BackupWorkers as BackupWorkers,
    BufferedHogwild as BufferedHogwild,
    CurvatureMerge as CurvatureMerge,
    Cyclades as Cyclades,
    DiLoCo as DiLoCo,
    DualAscent as DualAscent,
    ElasticAveraging as ElasticAveraging,
    FedBuff as FedBuff,
    Federated as Federated,
    Gossip as Gossip,
    GradientDescent as GradientDescent,
    Hogwild as Hogwild,
    Locked as Locked,
    Master as Master,
    Newton as Newton,
    OuterMomentum as OuterMomentum,
    ParameterServer as ParameterServer,
    Ringmaster as Ringmaster,
    RoundStrategy as RoundStrategy,
    SampleStrategy as SampleStrategy,
    Scaffold as Scaffold,
    Sequential as Sequential,
    Strategy as Strategy,
    Synchronous as Synchronous,
)
from .support.machine import describe_machine as describe_machine, usable_cores as usable_cores
from .support.version import __version__ as __version__
from .training.result import Checkpoint as Checkpoint, Result as Result
from .training.run import run as run
