"""One step of PyTorch, on a copy of a module whose parameters are views of the run's vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.batch_model import Batch, Mean
from parsgd.models.pytorch import saving
from parsgd.models.pytorch.copying import copy_of
from parsgd.models.pytorch.forward import ItemBatch, forward
from parsgd.models.pytorch.library import Settings, load_torch
from parsgd.models.pytorch.marks import Marks
from parsgd.models.pytorch.state import changed_state, load_state, trained_parameters


class WorkingCopy:
    """It starts in train mode. `state` replaces buffers and frozen parameters."""

    def __init__(
        self, module: Any, dtype: Any, state: Mapping[str, Array], settings: Settings | None = None
    ) -> None:
        self._original, self._settings = module, settings or Settings.current()
        self.module = converted(copy_of(module), dtype)
        load_state(self.module, state)
        self.parameters = list(trained_parameters(self.module).values())
        self._frozen = {
            name: p for name, p in self.module.named_parameters() if not p.requires_grad
        }
        shapes = [parameter.shape for parameter in self.parameters]
        self._weights, self._gradient = _Views(shapes), _Views(shapes)
        self._marks = Marks(shapes)

    def differentiate(self, w: Array, batch: Batch | ItemBatch, marks: Array) -> Mean:
        """Fetch, loss and backward. The gradient goes to `batch.out`."""
        self.point_at(w)
        found = forward(self.module, batch, self._settings)
        found.backward()
        self.keep_assignments()
        self._require_still_frozen()
        for k, view in enumerate(self._gradient.of(batch.out)):
            parameter = self.parameters[k]
            self._marks.store(k, parameter.grad, view, marks)
            parameter.grad = None
        if not found.mean.count:  # a mean over nothing may be 0 / 0
            self._gradient.clear()
        return found.mean

    def step(self, optimizers: Sequence[Any], w: Array, gradient: Array, marks: Array) -> None:
        """Let optimisers of this copy's parameters update `w`, with a gradient from any worker."""
        self.point_at(w)
        for k, view in enumerate(self._gradient.of(gradient)):
            self.parameters[k].grad = self._marks.load(k, view, marks)
        with self._settings.without_autocast().applied():
            for optimizer in optimizers:
                optimizer.step()
        self.keep_assignments()
        for parameter in self.parameters:
            parameter.grad = None

    def point_at(self, w: Array) -> None:
        before = self._weights.views
        if self._weights.of(w) is not before:
            for parameter, view in zip(self.parameters, self._weights.views, strict=True):
                parameter.data = view

    def keep_assignments(self) -> None:
        """Code that assigns to a parameter's `data` means to change the weights."""
        for parameter, view in zip(self.parameters, self._weights.views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.data)

    def _require_still_frozen(self) -> None:
        for name, parameter in self._frozen.items():
            if parameter.grad is not None:
                raise OptionError(
                    f"the module unfreezes {name} while it trains, but the run's weights are only "
                    "the parameters that had requires_grad at the start. Hand it over unfrozen, "
                    "and freeze it in `forward` for as long as it is to wait"
                )

    def no_marks(self) -> Array:
        return np.zeros(self._marks.size)

    def changed_buffers(self) -> dict[str, Array]:
        return changed_state(self.module, self._original)

    def saved(self) -> Any:
        return saving.saved_module(self.module, self._original)

    def restore(self, saved: Any) -> None:
        saving.restore_module(self.module, saved)

    # For rules, which do not import models.
    saved_optimizer = staticmethod(saving.saved_optimizer)
    restore_optimizer = staticmethod(saving.restore_optimizer)


class _Views:
    """Tensors of given shapes that lie one after another in the latest vector."""

    def __init__(self, shapes: Sequence[Any]) -> None:
        self._shapes, self._address = shapes, 0
        self._vector: Array | None = None
        self.views: list[Any] = []

    def of(self, vector: Any) -> list[Any]:
        if vector is self._vector:
            return self.views
        self._vector = vector
        # The views keep their vector alive, so no other can have its address.
        if (address := vector.__array_interface__["data"][0]) != self._address:
            parts = load_torch().from_numpy(vector).split([shape.numel() for shape in self._shapes])
            self.views = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
            self._address = address
        return self.views

    def clear(self) -> None:
        for view in self.views:
            view.zero_()


def converted(module: Any, dtype: Any) -> Any:
    """Unlike `to`, this leaves complex buffers alone, and a module that needs no change."""
    wanted = getattr(load_torch(), np.dtype(dtype).name)
    if all(p.dtype == wanted for p in trained_parameters(module).values()):
        return module
    return module.double() if np.dtype(dtype) == np.float64 else module.float()
