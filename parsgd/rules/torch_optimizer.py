"""Any optimiser of `torch.optim` as a rule."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.parts import NOT_COMPILED
from parsgd.rules.base import Rule
from parsgd.support.arguments import argument


def _maker(name: str, given: object) -> None:
    if not callable(given) or inspect.isclass(given):
        raise OptionError(
            "TorchOptimizer needs a function that makes the optimiser, such as "
            f"lambda module: torch.optim.AdamW(module.parameters(), 1e-3), not {given!r}"
        )


class TorchOptimizer(Rule):
    """`make(module)` returns a PyTorch optimiser for the parameters of the module that it is given.

    Each process that updates weights has an optimiser of its own. The run's step sets the rate of
    the first group, and the others keep their ratio to it. "auto" is the optimiser's own rate.
    """

    make: Callable[[Any], Any] = argument(_maker, metadata=NOT_COMPILED)

    in_python: ClassVar[bool] = True

    def __repr__(self) -> str:
        clip = "" if self.clip is None else f", clip={self.clip!r}"
        return f"TorchOptimizer({getattr(self.make, '__name__', 'make')}{clip})"

    @property
    def own_step(self) -> float | None:
        return vars(self).get("_rate")

    @property
    def is_adaptive(self) -> bool:
        return vars(self).get("_is_adaptive", True)

    def for_model(self, model: Any, dtype: Any) -> Rule:
        if not hasattr(model, "working_copy"):
            raise OptionError("TorchOptimizer needs a PyTorch model; for any other, use AdamW()")
        import torch

        optimizer, rule = self._made_for(model.working_copy(dtype).module), copy.copy(self)
        rate = float(optimizer.param_groups[0]["lr"])
        vars(rule).update(_rate=rate, _is_adaptive=not isinstance(optimizer, torch.optim.SGD))
        return rule

    def optimizer_for(self, model: Any, dtype: Any) -> Callable[[Array, Array, float], None]:
        net = model.working_copy(dtype)
        optimizer = self._made_for(net.module)
        rates = [float(group["lr"]) for group in optimizer.param_groups]

        def update(w: Array, gradient: Array, step: float) -> None:
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = step * (rate / rates[0])
            net.step(optimizer, w, gradient)

        return update

    def _made_for(self, module: Any) -> Any:
        import torch

        optimizer = self.make(module)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise OptionError(
                f"TorchOptimizer's function must return an optimiser, not {optimizer!r}; "
                "a schedule is given as `step`"
            )
        name, own = type(optimizer).__name__, set(map(id, module.parameters()))
        if any(id(p) not in own for group in optimizer.param_groups for p in group["params"]):
            raise OptionError(
                f"this {name} has parameters that are not the module's; TorchOptimizer's function "
                "must use the module that it is given, which is a copy of yours"
            )
        if any("initial_lr" in group for group in optimizer.param_groups):
            raise OptionError(
                f"this {name} has a scheduler, which nothing would advance; give the schedule as "
                "`step`, which may be any function of the epochs done"
            )
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise OptionError(f"{name} evaluates the loss by itself, which no strategy allows")
        if not (optimizer.param_groups[0].get("lr") or 0) > 0:
            raise OptionError(f"the first group of this {name} needs a learning rate above 0")
        return optimizer
