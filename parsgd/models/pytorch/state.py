"""A module's state: its buffers and its frozen parameters, as arrays by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.pytorch.library import load_torch


def trained_parameters(module: Any) -> dict[str, Any]:
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def untrained(module: Any) -> dict[str, Any]:
    frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad}
    return frozen | dict(module.named_buffers())


def as_array(tensor: Any) -> Array:
    torch, tensor = load_torch(), tensor.detach().to_dense().resolve_conj()
    is_narrow = tensor.is_floating_point() and tensor.dtype not in (torch.float32, torch.float64)
    return np.array((tensor.float() if is_narrow else tensor).numpy())


def changed_state(module: Any, original: Any) -> dict[str, Array]:
    """The part of a copy's state that is no longer as in the original."""
    before = untrained(original)

    def is_same(name: str, now: Any) -> bool:
        return name in before and now.to_dense().equal(before[name].to_dense().to(now.dtype))

    return {name: as_array(x) for name, x in untrained(module).items() if not is_same(name, x)}


def holder_of(module: Any, name: str) -> tuple[Any, str] | None:
    """The part that has a buffer or parameter of this name, and what that part calls it."""
    path, _, own = name.rpartition(".")
    part = dict(module.named_modules(remove_duplicate=False)).get(path)
    return None if part is None or not hasattr(part, own) else (part, own)


def load_state(module: Any, state: Mapping[str, Array]) -> None:
    """A buffer may have taken its shape, or its first value, from a batch."""
    torch, own = load_torch(), untrained(module)
    for name, values in state.items():
        given, tensor = torch.tensor(values), own.get(name)
        if tensor is not None:
            given = given.to(tensor.dtype)
            given = (
                given.to_sparse(layout=tensor.layout) if tensor.layout != given.layout else given
            )
        if tensor is not None and tensor.shape == given.shape and tensor.layout == torch.strided:
            tensor.data = given
        elif isinstance(tensor, torch.nn.Parameter) or not (holder := holder_of(module, name)):
            raise OptionError(f"the module has no {name} of shape {tuple(given.shape)}")
        else:
            setattr(*holder, given)


def running_norms(module: Any) -> dict[str, Any]:
    """The norms whose statistics follow the batches. Those in eval mode do not."""
    return {
        name: part
        for name, part in module.named_modules()
        if part.training
        and hasattr(part, "reset_running_stats")
        and getattr(part, "running_mean", None) is not None
    }
