"""A module's state: its buffers, its frozen parameters and its counters, as arrays by name."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.pytorch.copying import REGISTRIES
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


def as_vector(module: Any) -> Array:
    """A copy of the trained parameters, as one flat vector."""
    return joined(trained_parameters(module).values())


def joined(tensors: Iterable[Any]) -> Array:
    return np.concatenate([as_array(tensor).ravel() for tensor in tensors])


def changed_state(module: Any, original: Any) -> dict[str, Array]:
    """The part of a copy's state that is no longer as in the original."""
    before = untrained(original)

    def is_same(name: str, now: Any) -> bool:
        return name in before and now.to_dense().equal(before[name].to_dense().to(now.dtype))

    # A trained parameter that the module has frozen for a while is still among the weights.
    trained = trained_parameters(original)
    own = {name: x for name, x in untrained(module).items() if name not in trained}
    found = {name: as_array(x) for name, x in own.items() if not is_same(name, x)}
    given = dict(original.named_modules())
    for path, part in module.named_modules():
        changed = changed_attributes(part, given[path]) if path in given else {}
        # The attributes of one part may depend on each other, as a cache and its length do.
        kinds = int, float, load_torch().Tensor
        if all(isinstance(x, kinds) and hasattr(given[path], name) for name, x in changed.items()):
            for name, x in changed.items():
                found[f"{path}.{name}".lstrip(".")] = (
                    np.array(x) if isinstance(x, int | float) else as_array(x)
                )
    return found


def changed_attributes(part: Any, original: Any) -> dict[str, Any]:
    """A part's plain attributes that training has changed. Those with a graph are recomputed."""
    tensor = load_torch().Tensor

    def is_same(now: Any, before: Any) -> bool:
        if isinstance(now, tensor):
            if now.requires_grad or not isinstance(before, tensor):
                return now.requires_grad
            return np.array_equal(as_array(now), as_array(before))
        if isinstance(now, int | float | str | np.generic | np.ndarray | None):
            return type(now) is type(before) and bool(np.array_equal(now, before))  # type: ignore[arg-type]
        if not isinstance(now, list | tuple | dict):
            return before is not None
        if type(before) is not type(now) or len(now) != len(before):
            return False
        items = (x.values() if isinstance(x, dict) else x for x in (now, before))
        return all(map(is_same, *items))

    own = ((name, x) for name, x in vars(part).items() if name not in REGISTRIES)
    return {name: x for name, x in own if not is_same(x, getattr(original, name, None))}


def holder_of(module: Any, name: str) -> tuple[Any, str] | None:
    """The part that has an attribute of this name, and what that part calls it."""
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
            part, own_name = holder
            is_tensor = own_name in part._buffers or isinstance(getattr(*holder), torch.Tensor)
            setattr(part, own_name, given if is_tensor or given.ndim else values.item())


def running_norms(module: Any) -> dict[str, Any]:
    """The norms whose statistics follow the batches. Those in eval mode do not."""
    return {
        name: part
        for name, part in module.named_modules()
        if part.training
        and hasattr(part, "reset_running_stats")
        and getattr(part, "running_mean", None) is not None
    }
