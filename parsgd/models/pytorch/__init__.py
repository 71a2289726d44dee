"""PyTorch modules as models. PyTorch itself is imported only once one is used."""

from parsgd.models.pytorch.model import Torch

__all__ = ["Torch"]
