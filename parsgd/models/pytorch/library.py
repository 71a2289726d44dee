"""PyTorch itself, and the global state that a module can depend on."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

_NO_CHANGE = contextlib.nullcontext()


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


class Settings(NamedTuple):
    """The caller's, which a worker process would not have by itself."""

    default_dtype: Any
    autocast: Any  # its dtype, or None

    @classmethod
    def current(cls) -> "Settings":
        torch = load_torch()
        is_cast = torch.is_autocast_enabled("cpu")
        return cls(torch.get_default_dtype(), torch.get_autocast_dtype("cpu") if is_cast else None)

    def without_autocast(self) -> "Settings":
        """As in a plain loop, only the forward pass is cast."""
        return self if self.autocast is None else Settings(self.default_dtype, None)

    def applied(self) -> contextlib.AbstractContextManager[None]:
        before = Settings.current()
        is_plain = self == before and self.autocast is None
        return _NO_CHANGE if is_plain else self._in_place_of(before)

    @contextlib.contextmanager
    def _in_place_of(self, before: "Settings") -> Iterator[None]:
        try:
            self._set()
            yield
        finally:
            # PyTorch would keep the cast weights until the outermost autocast ends.
            load_torch().clear_autocast_cache()
            before._set()

    def _set(self) -> None:
        torch = load_torch()
        torch.set_default_dtype(self.default_dtype)
        torch.set_autocast_enabled("cpu", self.autocast is not None)
        if self.autocast is not None:
            torch.set_autocast_dtype("cpu", self.autocast)


@contextlib.contextmanager
def restoring(values: Iterable[Any]) -> Iterator[None]:
    """Put back the state of those among the values that are generators of random numbers."""
    with contextlib.ExitStack() as later:
        for value in values:
            if isinstance(value, np.random.Generator):
                later.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
            elif isinstance(value, np.random.RandomState | load_torch().Generator):
                later.callback(value.set_state, value.get_state())
            elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
                later.callback(value.setstate, value.getstate())
        yield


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


def start_training(module: Any) -> None:
    """Call the module's own `train`. Parts that the user has put in eval mode stay so."""
    may_train = {part: part.training or not module.training for part in module.modules()}
    module.train()
    wanted = {part: part.training and may for part, may in may_train.items()}
    for part, mode in wanted.items():  # parents come first, and set the modes of their parts
        if part.training != mode:
            part.train(mode)
