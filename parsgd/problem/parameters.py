"""Translates a model's named parts, in the user's feature order, into the kernels' flat vector."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from parsgd.errors import OptionError, one_of
from parsgd.kernels.compiler import Array
from parsgd.models import Model
from parsgd.models.batch_model import STATE


@runtime_checkable
class Trained(Protocol):
    """A result or a checkpoint, whose weights have names."""

    def parameters_for(self, problem: Any, default: dict[str, Array] | None) -> dict[str, Array]:
        """Its parts, matched to that problem's features and classes."""


def as_parts(given: Any, intercept: bool, dtype: Any) -> dict[str, Array]:
    """Validate weights and return them as named parts.

    `given` is an array of weights, a pair (weights, intercept), or a mapping of parts.
    """
    if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]):
        given = {"weights": given[0], "intercept": given[1]}
    parts = given if isinstance(given, Mapping) else {"weights": given}
    if "weights" not in parts and any(hasattr(part, "detach") for part in parts.values()):
        raise OptionError("load a state dict into the module before you make the problem")
    buffers = {name: np.asarray(x) for name, x in parts.items() if str(name).startswith(STATE)}
    try:
        parts = {
            name: np.asarray(x, np.float64) for name, x in parts.items() if name not in buffers
        }
    except (TypeError, ValueError):
        raise OptionError("weights must be an array of numbers, or a Result") from None
    if not all((abs(part) <= np.finfo(dtype).max).all() for part in parts.values()):
        raise OptionError("the given weights hold NaN or infinite values")
    if not intercept and np.any(parts.get("intercept", 0)):
        raise OptionError("an intercept was given, but the problem has intercept=False")
    return parts | buffers


def assemble(
    model: Model, indices: Mapping[str, Array], parts: Mapping[str, Any], w: Array
) -> Array:
    """Write named parts into the kernels' vector `w`. `indices` says where each of them lies."""
    for name, part in parts.items():
        if name.startswith(STATE) and name not in indices:
            continue
        where = indices[one_of("part of the model", name, indices)]
        if np.shape(part) != where.shape:
            raise OptionError(f"{name} must have shape {where.shape}, not {np.shape(part)}")
        w[where] = part / model.part_units().get(name, 1)
    return w
