"""Models compute scores from the weights, and losses compare the scores with the targets."""

from parsgd.models.base import Data, Model
from parsgd.models.batch_model import BatchModel
from parsgd.models.bpr import BPR
from parsgd.models.factorization import Factorization
from parsgd.models.linear import Linear
from parsgd.models.losses import Loss
from parsgd.models.mlp import MLP
from parsgd.models.pytorch import Torch
from parsgd.models.skip_gram import SkipGram

__all__ = [
    "BPR",
    "MLP",
    "BatchModel",
    "Data",
    "Factorization",
    "Linear",
    "Loss",
    "Model",
    "SkipGram",
    "Torch",
]
