"""Holds a few steps of parsgd's path against plain PyTorch on the user's own module."""

import collections
import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.batch_model import Batch
from parsgd.models.pytorch.copying import attributes, copy_of, tensors_in
from parsgd.models.pytorch.forward import ItemBatch, evaluate, forward
from parsgd.models.pytorch.library import load_torch, restoring, start_training
from parsgd.models.pytorch.state import (
    as_vector,
    changed_attributes,
    changed_state,
    joined,
    trained_parameters,
)
from parsgd.models.pytorch.working_copy import WorkingCopy

Batches = Sequence[Batch | ItemBatch]
_LENGTH = 0.05  # of each step
_TOLERANCE = 0.02  # of a parameter's change; products in bfloat16 can differ by a hundredth


def vet(module: Any, dtype: Any, batches: Batches) -> None:
    """Raise an error that names the part that would be trained wrongly. `module` stays as it is."""
    batches = [_fetched(batch) for batch in batches]
    with _restoring(module):
        start_training(module)
        original = copy_of(module)
        start = as_vector(module)
        with _restoring(module):
            aliases = _aliases(module)
            steps, theirs = _plain_steps(module, batches)
            if kept := [name for name, x in _aliases(module).items() if aliases.get(name) is x]:
                _refuse(kept[0], "it shares a parameter's memory. Work it out in `forward` instead")
        with _restoring(module):
            again = _plain_steps(module, batches)[1]
        if np.linalg.norm(again - theirs) > 1e-6 * np.linalg.norm(theirs - start):
            _refuse(
                "something outside it",
                "the same weights, batches and seeds give other steps the second time. Keep any "
                "counter or generator that it or the loss uses as an attribute of the module",
            )
        working, ours = WorkingCopy(original, dtype, {}), start.copy()
        for batch, step in zip(batches, steps, strict=True):
            batch = dataclasses.replace(_fresh(batch), out=(gradient := np.empty_like(ours)))
            working.differentiate(ours, batch, working.no_marks())
            ours -= step * gradient
        _compare(original, start, theirs - start, ours - start)
        _compare_evaluation(original, working, ours, batches[0])


def _refuse(name: str, reason: str) -> NoReturn:
    raise OptionError(
        f"parsgd cannot train this module as PyTorch would, because of {name}: {reason}"
    )


def _fetched(batch: Batch | ItemBatch) -> Batch | ItemBatch:
    """Both sides must get the same items, even if the data set has a generator of its own."""
    if isinstance(batch, Batch):
        return batch
    return dataclasses.replace(batch, fetch=functools.partial(copy.deepcopy, batch.fetch()))


def _fresh(batch: Batch | ItemBatch) -> Batch | ItemBatch:
    """A module may change its input in place."""
    return dataclasses.replace(batch, X=batch.X.copy()) if isinstance(batch, Batch) else batch


def _plain_steps(module: Any, batches: Batches) -> tuple[list[float], Array]:
    """The step sizes that it took, and the weights after them."""
    torch, steps, trained = load_torch(), [], list(trained_parameters(module).values())
    for batch in batches:
        module.zero_grad()
        (found := forward(module, _fresh(batch))).backward()
        used = [p for p in trained if p.grad is not None]
        norm = sum(float(p.grad.to_dense().square().sum()) for p in used) ** 0.5
        steps.append(_LENGTH / max(1.0, norm))
        with torch.no_grad():
            for parameter in used:
                parameter.add_(parameter.grad, alpha=-steps[-1])
        if found.mean.count and not used and len(steps) == len(batches) and not any(steps[:-1]):
            raise OptionError(
                "the loss does not depend on any trained parameter of the module; look for "
                "`detach`, `item` or `no_grad`, or for a loss that calls another module"
            )
        steps[-1] *= bool(used)
    return steps, joined(trained)


def _aliases(module: Any) -> dict[str, Any]:
    """Tensors that follow a parameter only because they lie in its memory."""
    parameters, torch = list(trained_parameters(module).values()), load_torch()
    memory = {p.untyped_storage().data_ptr() for p in parameters if p.numel()}
    return {
        name: tensor
        for name, value in attributes(module)
        for tensor in tensors_in(value)
        if tensor.layout == torch.strided
        and tensor.untyped_storage().data_ptr() in memory
        and not any(tensor is parameter for parameter in parameters)
    }


def _compare(module: Any, start: Array, theirs: Array, ours: Array) -> None:
    """Given each side's change of the weights."""
    first, wrong = 0, []
    for name, parameter in trained_parameters(module).items():
        at = slice(first, first := first + parameter.numel())
        rounding = 8 * np.finfo(start.dtype).eps * np.linalg.norm(start[at])
        allowed = rounding + 1e-4 * np.linalg.norm(theirs)
        if np.linalg.norm(theirs[at]) > allowed and not ours[at].any():
            _refuse(
                name,
                "a copy of the module never uses it. The module or the loss must reach it through "
                "the module that is called, and not through a global variable or another object",
            )
        allowed += _TOLERANCE * np.linalg.norm(theirs[at])
        if np.linalg.norm(ours[at] - theirs[at]) > allowed:
            wrong.append(name)
    if wrong:
        _refuse(
            ", ".join(wrong[:4]),
            "a copy of the module takes other steps. Look for parameters that share memory, that "
            "`forward` replaces, or that are also reached through a global variable",
        )


def _compare_evaluation(original: Any, trained: WorkingCopy, w: Array, batch: Any) -> None:
    """Checkpoints and results get a worker's tensors and numbers, but no other attribute."""
    carried, given = changed_state(trained.module, original), dict(original.named_modules())
    changed = [
        full_name
        for path, part in trained.module.named_modules()
        for name in (changed_attributes(part, given[path]) if path in given else ())
        if (full_name := f"{path}.{name}".lstrip(".")) not in carried
    ]
    if not changed:
        return
    rebuilt = WorkingCopy(original, w.dtype, carried)
    rebuilt.point_at(w.copy())
    for each in trained, rebuilt:
        each.module.eval()
    losses = [evaluate(each.module, _fresh(batch)).value for each in (trained, rebuilt)]
    if not np.isclose(losses[0], losses[1], rtol=1e-5, atol=0, equal_nan=True):
        _refuse(
            ", ".join(changed[:4]),
            "training changes it, and the output depends on it. Keep it in a buffer, with "
            "`register_buffer`, so that it reaches the result",
        )


@contextlib.contextmanager
def _restoring(module: Any) -> Iterator[None]:
    """Put back the module's attributes, the contents of its containers, and its tensors."""
    containers: list[Any] = [vars(part) for part in module.modules()]
    kinds = dict, list, set, collections.deque
    containers += [x for own in list(containers) for x in own.values() if isinstance(x, kinds)]
    contents = [copy.copy(container) for container in containers]
    modes = [(part, part.training) for part in module.modules()]
    values = [value for _, value in attributes(module)]
    tensors = [x for x in tensors_in([*module.parameters(), values]) if x.is_leaf]
    saved = [(x.data, x.data.clone(), x.grad, x.requires_grad) for x in tensors]
    for tensor in tensors:
        tensor.grad = None
    try:
        with restoring(values):
            yield
    finally:
        for container, content in zip(containers, contents, strict=True):
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(content)
        for part, mode in modes:
            part.training = mode
        for tensor, (memory, values_before, gradient, is_trained) in zip(
            tensors, saved, strict=True
        ):
            if not memory.to_dense().equal(values_before.to_dense()):  # it may be read-only
                memory.copy_(values_before)
            tensor.data, tensor.grad, tensor.requires_grad = memory, gradient, is_trained
