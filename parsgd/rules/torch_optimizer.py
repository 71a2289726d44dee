"""Any optimiser of `torch.optim` as a rule."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.parts import NOT_COMPILED
from parsgd.rules.base import Moment, Optimizer, Rule, Use
from parsgd.support.arguments import argument
from parsgd.support.values import description


def _maker(name: str, given: object) -> None:
    if not callable(given) or inspect.isclass(given):
        raise OptionError(
            "TorchOptimizer needs a function that makes the optimiser, such as "
            f"lambda module: torch.optim.AdamW(module.parameters(), 1e-3), not {given!r}"
        )


class TorchOptimizer(Rule):
    """`make(module)` returns a PyTorch optimiser, or a list of them, for the given module.

    Each process that updates weights makes its own, at the run's first weights. The run's step sets
    the rate of the first group, and the others keep their ratio to it. "auto" is the optimiser's
    own rate. If it has `train` and `eval`, it is in eval mode for the weights that are reported.

    The optimiser must need no closure. With it, `Sequential` follows a plain PyTorch loop on the
    same batches to rounding, and `Synchronous(1)` follows that loop on the joined batches of its
    workers. To check that, give `sampling="cyclic"` and `shards=np.arange(n) * workers // n`. A
    batch norm is the exception, since it sees only its own worker's batch.

    - A warm start does not carry its state over.
    - It skips a parameter that no worker's batch has used, and gets a sparse gradient as a sparse
      one.
    - A server that merges its clients' local steps refuses an optimiser with `train` and `eval`.
    - `clip` is `clip_grad_norm_`. There is no L1 penalty.
    - Its state stays in the process that makes the updates, so several workers of `Hogwild` or
      `Locked` refuse it.

    Example:
        >>> import torch
        >>> model = parsgd.Torch(torch.nn.Linear(8, 1))
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared", model=model)
        >>> rule = parsgd.TorchOptimizer(lambda net: torch.optim.AdamW(net.parameters(), lr=0.03))
        >>> parsgd.run(problem, parsgd.Sequential(50, rule=rule), epochs=10).objective < 0.55
        True
    """

    make: Callable[[Any], Any] = argument(_maker, metadata=NOT_COMPILED)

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
        if not hasattr(model, "module_at"):
            raise OptionError("TorchOptimizer needs a PyTorch model; for any other, use AdamW()")
        import torch

        made, rule = _Optimizers(self.make, model.for_worker({}, dtype)), copy.copy(self)
        is_adaptive = not all(isinstance(each, torch.optim.SGD) for each in made.optimizers)
        vars(rule).update(_rate=made.rates[0], _is_adaptive=is_adaptive, _modal=bool(made.modal))
        vars(rule).update(_settings=made.settings())
        return rule

    def described(self) -> str:
        return f"TorchOptimizer({vars(self)['_settings']}, clip={self.clip})"

    def own_optimizer(self, trainee: Any, w: Array) -> Optimizer:
        trainee.point_at(w)  # an optimiser may note where it starts
        return _Optimizers(self.make, trainee)

    def check_use(self, use: Use) -> None:
        if use.has_many_writers:
            raise OptionError(
                f"TorchOptimizer keeps its state in one process, but under {use.strategy} every "
                "worker writes the shared weights; use Master or a round strategy, or a compiled "
                "rule such as AdamW"
            )
        if use.has_l1:
            raise OptionError("TorchOptimizer cannot apply an L1 penalty; add that to your loss")
        if vars(self).get("_modal") and not use.moves_result:
            raise OptionError(
                f"this optimiser has weights of its own for evaluation, but {use.strategy} "
                "evaluates others; use Sequential, Synchronous or ParameterServer"
            )


class _Optimizers:
    """Those of one process, on its `WorkingCopy` of the module."""

    def __init__(self, make: Callable[[Any], Any], net: Any) -> None:
        made, self._net, self._has_stepped = make(net.module), net, False
        self.optimizers = list(made) if isinstance(made, list | tuple) and made else [made]
        for optimizer in self.optimizers:
            _check(optimizer, net.module)
        self.rates = [float(group.get("lr") or 0) for group in self._groups()]
        if not self.rates[0] > 0:
            name = type(self.optimizers[0]).__name__
            raise OptionError(f"the first group of this {name} needs a learning rate above 0")
        self.modal = [x for x in self.optimizers if hasattr(x, "eval") and hasattr(x, "train")]
        for optimizer in self.modal:
            optimizer.train()

    def _groups(self) -> list[Any]:
        return [group for each in self.optimizers for group in each.param_groups]

    def step(self, w: Array, gradient: Array, marks: Array, step: float, moment: Moment) -> None:
        for group, rate in zip(self._groups(), self.rates, strict=True):
            group["lr"] = step * (rate / self.rates[0])
        self._net.step(self.optimizers, w, gradient, marks)
        self._has_stepped = True

    def settings(self) -> str:
        kinds = [type(each).__name__ for each in self.optimizers]
        groups = [
            sorted({**group, "params": len(group["params"])}.items()) for group in self._groups()
        ]
        return description([kinds, groups])

    def saved(self) -> Any:
        return [self._has_stepped, [self._net.saved_optimizer(each) for each in self.optimizers]]

    def restore(self, saved: Any) -> None:
        self._has_stepped, states = saved
        for optimizer, state in zip(self.optimizers, states, strict=True):
            self._net.restore_optimizer(optimizer, state)

    def to_evaluation(self, w: Array) -> Array | None:
        if not (self.modal and self._has_stepped):
            return None
        # On a copy, since a change of modes and back would round the weights.
        self._net.point_at(shown := w.copy())
        for optimizer in self.modal:
            optimizer.eval()
        self._net.keep_assignments()
        change = shown - w
        for optimizer in self.modal:
            optimizer.train()
        self._net.point_at(w)
        return change


def _check(optimizer: Any, module: Any) -> None:
    import torch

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
