"""A copy of a module whose trained parameters are views of one flat vector."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.batch_model import Batch
from parsgd.models.pytorch.copying import copy_of
from parsgd.models.pytorch.library import load_torch, seed_everything
from parsgd.models.pytorch.state import as_array, load_state, trained_parameters


@dataclasses.dataclass(slots=True)
class ItemBatch:
    """Takes the place of a `Batch` for the items of a data set, with the user's own loss."""

    fetch: Callable[[], Any]  # it is called once the generators are seeded
    loss: Callable[[Any, Any], Any]
    seed: int
    training: bool
    out: Array | None


class Forward(NamedTuple):
    """A batch's loss, and where the backward pass starts."""

    loss: float
    output: Any
    slopes: Any = None

    def backward(self) -> None:
        if self.output.requires_grad:  # no trained parameter may have had a part in this batch
            self.output.backward(self.slopes)


def scores_of(module: Any, X: Any) -> Any:
    torch = load_torch()
    scores = module(torch.from_numpy(X if isinstance(X, np.ndarray) else X.toarray()))
    if not isinstance(scores, torch.Tensor):
        raise OptionError(
            f"the module must return a tensor, not a {type(scores).__name__}; for any other "
            "output, give your own loss to Problem.from_torch"
        )
    return scores


def forward(module: Any, batch: Batch | ItemBatch) -> Forward:
    torch = load_torch()
    seed_everything(batch.seed)
    if isinstance(batch, Batch):
        scores = scores_of(module, batch.X)
        loss, slopes = batch.loss(as_array(scores))
        return Forward(loss, scores, torch.from_numpy(slopes).to(scores.dtype))
    mean = batch.loss(module, batch.fetch())
    if not isinstance(mean, torch.Tensor) or mean.numel() != 1:
        found = f"shape {tuple(mean.shape)}" if hasattr(mean, "shape") else type(mean).__name__
        raise OptionError(
            f"loss must return the batch's mean as a tensor of one number, not {found}"
        )
    return Forward(mean.item(), mean)


def converted(module: Any, dtype: Any) -> Any:
    """Unlike `to`, this leaves complex buffers alone, and a module that needs no change."""
    wanted = getattr(load_torch(), np.dtype(dtype).name)
    if all(p.dtype == wanted for p in trained_parameters(module).values()):
        return module
    return module.double() if np.dtype(dtype) == np.float64 else module.float()


class WorkingCopy:
    """It starts in train mode. `state` replaces buffers and frozen parameters."""

    def __init__(self, module: Any, dtype: Any, state: Mapping[str, Array]) -> None:
        self._torch = load_torch()
        self.module = converted(copy_of(module), dtype)
        load_state(self.module, state)
        self.parameters = list(trained_parameters(self.module).values())
        # The form of each parameter's last gradient: a layout, or None if it got none.
        self._layouts: list[Any] = [None] * len(self.parameters)
        self._weights: tuple[int, list[Any]] = 0, []
        self._gradient: tuple[int, list[Any]] = 0, []

    def _views(self, known: tuple[int, list[Any]], vector: Array) -> tuple[int, list[Any]]:
        if (address := vector.__array_interface__["data"][0]) == known[0]:
            return known
        parts = self._torch.from_numpy(vector).split([p.numel() for p in self.parameters])
        return address, [part.view(p.shape) for part, p in zip(parts, self.parameters, strict=True)]

    def point_at(self, w: Array) -> None:
        if (views := self._views(self._weights, w)) is not self._weights:
            self._weights = views
            for parameter, view in zip(self.parameters, views[1], strict=True):
                parameter.data = view

    def _keep_assignments(self) -> None:
        """Code that assigns to a parameter's `data` means to change the weights."""
        for parameter, view in zip(self.parameters, self._weights[1], strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.data)

    def differentiate(self, w: Array, batch: Batch | ItemBatch, out: Array) -> float:
        """Return the batch's loss, and put its gradient in `out`."""
        self.point_at(w)
        found = forward(self.module, batch)
        found.backward()
        self._keep_assignments()
        self._gradient = self._views(self._gradient, out)
        for k, (parameter, view) in enumerate(zip(self.parameters, self._gradient[1], strict=True)):
            gradient, parameter.grad = parameter.grad, None
            self._layouts[k] = None if gradient is None else gradient.layout
            if gradient is None:
                view.zero_()
            else:
                view.copy_(gradient.to_dense())
        return found.loss

    def step(self, optimizer: Any, w: Array, gradient: Array) -> None:
        """Let an optimiser of this copy's parameters update `w`."""
        self.point_at(w)
        self._gradient = self._views(self._gradient, gradient)
        for parameter, view, layout in zip(
            self.parameters, self._gradient[1], self._layouts, strict=True
        ):
            if layout == self._torch.sparse_coo:
                parameter.grad = view.to_sparse(1)
            elif layout is not None or view.any():  # PyTorch skips a parameter that was not used
                parameter.grad = view
        optimizer.step()
        self._keep_assignments()
        for parameter in self.parameters:
            parameter.grad = None
