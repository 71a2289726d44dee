"""PyTorch itself, and the global state that a module can depend on."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


def load_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError("this needs PyTorch: install the extra parsgd[torch]") from error
    return torch


def seed_everything(seed: int) -> None:
    """Dropout and augmentation draw from any of these three generators."""
    load_torch().default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """One thread, with gradients. The caller's random numbers are as before afterwards."""
    torch = load_torch()
    threads = torch.get_num_threads()
    of_torch, of_numpy, of_python = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        with torch.inference_mode(False), torch.enable_grad():
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_rng_state(of_torch)
        np.random.set_state(of_numpy)
        random.setstate(of_python)
