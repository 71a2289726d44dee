"""The state of a worker's module and of its optimisers, as plain data."""

import random
from typing import Any

import numpy as np

from parsgd.models.pytorch.library import load_torch
from parsgd.models.pytorch.state import as_array, changed_attributes, changed_state, load_state
from parsgd.storage.plain import Kind, from_plain, to_plain


def _kinds() -> list[Kind]:
    torch = load_torch()

    def pack(tensor: Any) -> list[Any]:
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.is_sparse:  # the order of its entries decides how they are rounded when added
            entries = as_array(tensor._values()), as_array(tensor._indices())
            return [dtype, *entries, list(tensor.shape), tensor.is_coalesced()]
        return [dtype, as_array(tensor)]

    def unpack(parts: list[Any]) -> Any:
        dtype, values, *sparse = parts
        values = torch.tensor(values).to(getattr(torch, dtype))
        if not sparse:
            return values
        indices, shape, is_coalesced = torch.tensor(sparse[0]), *sparse[1:]
        return torch.sparse_coo_tensor(
            indices, values, shape, is_coalesced=is_coalesced, check_invariants=True
        )

    return [Kind("tensor", torch.Tensor, pack, unpack), Kind("size", torch.Size, list, torch.Size)]


def saved_module(module: Any, original: Any) -> Any:
    """All that training has changed, apart from the weights."""
    buffers, given = changed_state(module, original), dict(original.named_modules())
    attributes, generators = {}, {}
    for path, part in module.named_modules():
        attributes[path] = changed_attributes(part, given[path]) if path in given else {}
        generators[path] = {
            name: state
            for name, x in vars(part).items()
            if (state := _generator_state(x)) is not None
        }
    trained = [parameter.requires_grad for parameter in module.parameters()]
    found = {
        "buffers": buffers,
        "attributes": attributes,
        "generators": generators,
        "trained": trained,
    }
    return to_plain(found, "the module's state", _kinds())


def restore_module(module: Any, plain: Any) -> None:
    saved = from_plain(plain, _kinds())
    load_state(module, saved["buffers"])
    for path, part in module.named_modules():
        vars(part).update(saved["attributes"].get(path, {}))
        for name, state in saved["generators"].get(path, {}).items():
            _set_generator_state(getattr(part, name), state)
    for parameter, is_trained in zip(module.parameters(), saved["trained"], strict=True):
        parameter.requires_grad_(is_trained)


def _generator_state(thing: Any) -> Any:
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    if isinstance(thing, np.random.RandomState | load_torch().Generator):
        return thing.get_state()
    return thing.getstate() if isinstance(thing, random.Random) else None


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def saved_optimizer(optimizer: Any) -> Any:
    """`load_state_dict` would round the state to the parameters' type, so this is our own."""
    numbers = {parameter: k for k, parameter in enumerate(_parameters(optimizer))}
    kinds = int, float, load_torch().Tensor
    found = {
        "state": {numbers[key]: x for key, x in optimizer.state.items() if key in numbers},
        "common": {key: x for key, x in optimizer.state.items() if key not in numbers},
        "groups": [
            {name: x for name, x in group.items() if name != "params" and not callable(x)}
            for group in optimizer.param_groups
        ],
        "attributes": {name: x for name, x in vars(optimizer).items() if isinstance(x, kinds)},
    }
    return to_plain(found, f"the state of {type(optimizer).__name__}", _kinds())


def restore_optimizer(optimizer: Any, plain: Any) -> None:
    saved, parameters = from_plain(plain, _kinds()), _parameters(optimizer)
    optimizer.state.clear()
    optimizer.state.update({parameters[k]: x for k, x in saved["state"].items()} | saved["common"])
    for group, settings in zip(optimizer.param_groups, saved["groups"], strict=True):
        group.update(settings)
    vars(optimizer).update(saved["attributes"])


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
