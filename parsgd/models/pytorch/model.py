"""A PyTorch module as a `BatchModel`."""

import contextlib
import copy
import functools
import hashlib
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from parsgd.errors import OptionError
from parsgd.kernels.compiler import Array
from parsgd.models.base import Data, Layout, Sizes
from parsgd.models.batch_model import STATE, Batch, BatchModel, Mean, buffers_among
from parsgd.models.pytorch import copying, cost, doubts, state, vetting
from parsgd.models.pytorch.forward import ItemBatch, evaluate, scores_of
from parsgd.models.pytorch.library import Settings, borrowed, load_torch, start_training
from parsgd.models.pytorch.marks import Marks
from parsgd.models.pytorch.working_copy import WorkingCopy, converted
from parsgd.support.arguments import argument, choice


def _digest(module: Any) -> str:
    digest = hashlib.sha256()
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(state.as_array(tensor).tobytes())
    return digest.hexdigest()[:12]


def _layout(shapes: Mapping[str, Sequence[int]]) -> Layout:
    layout, first = Layout(), 0
    for name, shape in shapes.items():
        layout[name] = slice(first, first := first + math.prod(shape)), tuple(shape)
    return layout


class Torch(BatchModel):
    """A PyTorch module that maps a batch of rows to their scores. It is copied, and never changed.

    It gives one score for each class with `loss="softmax"`, in the sorted order of the labels, and
    otherwise one for each row. The problem's loss is applied to those, so the module must not end
    in a softmax or a sigmoid. `l2` is 1e-4 by default, `intercept` has no effect, and every
    checkpoint is a pass over all the rows.

    X may be an array or a tensor, and reaches the module in the problem's `dtype`. Integers stay
    integers if the module has an embedding; otherwise call `.long()`. Sparse rows are made dense, a
    batch at a time. `load` gives images as flat rows, so start such a module with `nn.Unflatten`.
    `result.module()` takes the features as training saw them, so after `standardize=True` or a
    table's encoding, use `predict` for raw rows. A batch of over 4,096 rows is computed in parts,
    unless the module has a batch norm.

    A module is treated in the same way here and in `Problem.from_torch`:

    - Your module: It is copied with its hooks when you hand it over, and never changed. Every run
      starts from its parameters.
    - The check: Before the first run, parsgd takes three small steps with plain PyTorch on your
      module, puts the module back as it was, and takes the same steps with its copy. If they
      differ, an `OptionError` names the part. That happens if a layer is reached through a global
      variable, if an attribute shares a parameter's memory, if the steps depend on a counter or
      generator outside the module, or if the output depends on a list or other object that training
      changes. An effect that begins only later is not seen.
    - Parameters: They are views of the run's vector, `result.weights`, in the order of
      `module.parameters()`. `problem.layout` has each one's name, slice and shape. Frozen ones are
      left out, and tied ones count once. To train one only later, hand it over unfrozen and freeze
      it in `forward` until then. A module that changes them in `forward` changes its worker's
      vector, outside any lock, and no server learns of that.
    - Penalty: `l2` is PyTorch's `weight_decay`. Parameters of one dimension, such as biases, are
      free of it and of `AdamW`'s decay, unless you give the module as `Torch(net, penalize="all")`.
    - Buffers: Plain attributes that are numbers or tensors count as buffers. Each worker has its
      own, except that simulated workers on a shared vector have one set. Checkpoints and results
      take the workers' mean, or the first worker's for whole numbers. The statistics of batch norms
      are instead found afresh from the current weights, as the plain mean over up to 2,048 fixed
      training rows with dropout off, so they do not depend on the strategy.
    - Modes: Training begins with the module's own `train()`. Parts that you have put in eval mode
      stay so, such as a frozen batch norm. A part from `from_pretrained` arrives so, and a warning
      says if its dropout is off. If the whole module is in eval mode, as `result.module()` is, all
      of it is put in train mode. Evaluation is in eval mode.
    - Precision: Workers have your default dtype. If you call `run` inside `torch.autocast("cpu")`,
      that covers each forward pass.
    - Threads: Each worker uses one, and so does a run in your own process.
    - Stored results: They hold arrays only, with buffers and frozen parameters as `state.NAME`.
      Load one with `Result.load(folder, model=parsgd.Torch(net))`. Loading and `initial=` match
      parameters by name, whichever are frozen, and refuse a name or shape that only one side has.
    - Errors: An exception in your code becomes an `OptionError`, or from a worker process a
      `WorkerError`. Either names your file and line.

    Under `Hogwild` and `Locked` the weights may change during a batch's forward and backward pass,
    as with `torch.multiprocessing`. In the simulator a batch sees one version of them. A plain
    simulator charges 3 µs for each operator of a batch, and its arithmetic at 80 GFLOP/s. That
    leaves out fetching the items, and can be a few times off.

    Example:
        >>> from torch import nn
        >>> X = np.random.default_rng(0).normal(size=(2_000, 1, 8, 8))  # rows keep their shape
        >>> net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(144, 3))
        >>> y = X[:, 0, 0, :3].argmax(1)
        >>> problem = parsgd.Problem(X, y, "softmax", model=parsgd.Torch(net), holdout=0.2)
        >>> parsgd.run(problem, parsgd.Sequential(batch_size=32), epochs=10).test_accuracy > 0.8
        True
    """

    module: Any
    penalize: str = argument(choice("weights", "all"), default="weights")

    def __post_init__(self) -> None:
        super().__post_init__()
        torch, given = load_torch(), self.module
        if not isinstance(given, torch.nn.Module):
            raise OptionError(f"Torch needs an instance of torch.nn.Module, not {given!r}")
        if any(map(torch.nn.parameter.is_lazy, given.parameters())):
            raise OptionError("the module has lazy parameters; call it once on a batch first")
        with borrowed():
            module = copying.copy_of(given).cpu()
            start_training(module)
        if not (trained := state.trained_parameters(module)):
            raise OptionError("the module has no parameter with requires_grad to train")
        for name, parameter in trained.items():
            if parameter.is_complex() or parameter.layout != torch.strided:
                raise OptionError(f"the parameter {name} must be a dense tensor of real numbers")
        object.__setattr__(self, "module", module)
        self._given, self._digest = given, _digest(module)
        self._layout = _layout({name: p.shape for name, p in trained.items()})
        self._settings: Settings | None = None
        self._forget()

    def _forget(self) -> None:
        self._state: Mapping[str, Array] = {}  # what the copies start with
        self._evaluation: tuple[Array, WorkingCopy] | None = None

    def __getstate__(self) -> dict[str, Any]:
        plain = {name: vars(self)[name] for name in ("penalize", "_digest", "_layout", "_settings")}
        return plain | {"module": copying.pickled(self.module)}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        vars(self).update(stored, module=pickle.loads(stored["module"]), _given=None)
        self._forget()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._forget()
        return twin

    def __deepcopy__(self, _: Any) -> Self:
        return copy.copy(self)  # `module` never changes

    def __repr__(self) -> str:
        penalize = f", penalize={self.penalize!r}" if self.penalize != "weights" else ""
        return f"Torch(<{type(self.module).__name__} {self._digest}>{penalize})"

    # The vector.

    @property
    def layout(self) -> Layout:
        return dict(self._layout)

    @property
    def weights(self) -> int:
        return max(at.stop for at, _ in self._layout.values())

    @property
    def unpenalised_stretches(self) -> tuple[tuple[int, int], ...]:
        free = (at for at, shape in self._layout.values() if len(shape) < 2)
        return tuple((at.start, at.stop) for at in free) if self.penalize == "weights" else ()

    def size(self, data: Data) -> int:
        return self.weights

    def exempt(self, data: Data) -> tuple[tuple[int, int], ...]:
        return self.unpenalised_stretches

    def parameter_layout(self, data: Data) -> Layout:
        return self.layout

    def initial(self, data: Data, sizes: Sizes, rng: np.random.Generator) -> Array:
        return state.as_vector(self.module)

    def stored_options(self) -> dict[str, Any]:
        shapes = {name: list(shape) for name, (_, shape) in self._layout.items()}
        return {"parameters": shapes, "penalize": self.penalize}

    def can_load(self, options: Mapping[str, object]) -> bool:
        return True  # `adopt` names any parameter that differs

    def adopt(self, parts: Mapping[str, Array], options: Mapping[str, Any]) -> dict[str, Array]:
        """Parameters are matched by name, whichever of them were frozen."""
        given = buffers_among(parts)
        for name, (at, shape) in _layout(options["parameters"]).items():
            given[name] = parts["weights"][at].reshape(shape)
        for name, parameter in self.module.named_parameters():
            if name not in given or given[name].shape != parameter.shape:
                found = f"has {name} of shape {given[name].shape}" if name in given else "lacks it"
                raise OptionError(
                    f"the module has the parameter {name} of shape {tuple(parameter.shape)}, but "
                    f"the result was trained with one that {found}"
                )
        if unknown := [name for name in given if not state.holder_of(self.module, name)]:
            raise OptionError(f"the result was trained with {unknown[0]}, which the module lacks")
        weights = np.concatenate([given.pop(name).ravel() for name in self._layout])
        return {"weights": weights} | {STATE + name: values for name, values in given.items()}

    def study_identity(self) -> Any:
        return self.penalize, repr(Settings.current()), copying.identity_of(self.module)

    # Training.

    def for_run(self) -> Self:
        own = copy.copy(self)
        own._settings = Settings.current()
        return own

    def for_worker(self, buffers: Mapping[str, Array], dtype: Any) -> WorkingCopy:
        return WorkingCopy(self.module, dtype, buffers, self._settings)

    def marks(self) -> int:
        return Marks([shape for _, shape in self._layout.values()]).size

    def differentiate(self, w: Array, batch: Batch | ItemBatch, marks: Array) -> Mean:
        """Outside a run, whose workers have copies of their own."""
        if batch.training:
            return self.for_worker(self._state, w.dtype).differentiate(w, batch, marks)
        own, net = self._evaluating(w)
        return net.differentiate(own.copy(), batch, marks)

    def splits_batches(self) -> bool:
        kind = load_torch().nn.modules.batchnorm._BatchNorm
        return not any(isinstance(part, kind) and part.training for part in self.module.modules())

    def bytes_of_worker(self) -> float:
        return float(
            sum(x.numel() * x.element_size() for x in state.untrained(self.module).values())
        )

    def seconds_for(self, w: Array, batch: Batch | ItemBatch) -> float:
        net = WorkingCopy(self.module, w.dtype, {})
        return cost.seconds_of(lambda: net.differentiate(w.copy(), batch, net.no_marks()))

    def vet(self, batches: Sequence[Batch | ItemBatch], dtype: Any) -> None:
        """On the user's own module if that can take these batches as it is, or else on a copy."""
        module, wanted = self._given, getattr(load_torch(), np.dtype(dtype).name)
        trained = [] if module is None else state.trained_parameters(module).values()
        if not trained or any(p.dtype != wanted or not p.is_cpu for p in trained):
            module = converted(copying.copy_of(self.module), dtype)
        vetting.vet(module, dtype, batches)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with super().in_use(), borrowed():
            yield

    # Evaluation.

    def _evaluating(self, w: Array) -> tuple[Array, WorkingCopy]:
        """A new copy for each vector, since a module may merge weights as it enters eval mode."""
        known = self._evaluation
        if known is None or known[0].dtype != w.dtype or not np.array_equal(known[0], w):
            with load_torch().inference_mode(False):
                net = WorkingCopy(self.module, w.dtype, self._state)
                net.point_at(w.copy())  # the caller's vector may be read-only
                net.module.eval()
            known = self._evaluation = w.copy(), net
        return known

    def evaluating(self, w: Array) -> Any:
        """The module at these weights, in eval mode."""
        return self._evaluating(w)[1].module

    def evaluate(self, w: Array, batch: Batch | ItemBatch) -> Mean:
        return evaluate(self.evaluating(w), batch)

    def scores(self, w: Array, X: Any) -> Any:
        with load_torch().no_grad():
            return state.as_array(scores_of(self.evaluating(w), X.copy()))

    def find_buffers(
        self, w: Array, changed: Mapping[str, Array], batches: Iterable[Any]
    ) -> dict[str, Array]:
        net = WorkingCopy(self.module, w.dtype, changed)
        found = {name: state.as_array(x) for name, x in state.untrained(net.module).items()}
        found = dict(changed) | found
        if not (norms := state.running_norms(net.module)):
            return found
        net.point_at(w.copy())
        net.module.eval()
        for norm in norms.values():
            norm.training = True
            norm.reset_running_stats()
        for seen, batch in enumerate(batches, 1):
            for norm in norms.values():
                norm.momentum = 1 / seen  # the plain mean of the batches
            evaluate(net.module, batch)
        for path, norm in norms.items():
            found |= {name: state.as_array(x) for name, x in norm.named_buffers(path, False)}
        return found

    def use_buffers(self, buffers: Mapping[str, Array]) -> None:
        is_same = buffers.keys() == self._state.keys()
        if not (is_same and all(x is self._state[name] for name, x in buffers.items())):
            self._state, self._evaluation = buffers, None

    @classmethod
    def of(cls, module: Any) -> "Torch":
        """From a module, or from a model that already holds one."""
        return module if isinstance(module, cls) else cls(module)

    def module_at(self, w: Array, buffers: Mapping[str, Array]) -> Any:
        """A copy for the user, in eval mode, whose parameters have memory of their own."""
        with borrowed():
            module = copying.copy_of(self.module)
            state.load_state(module, buffers)
            for name, parameter in state.trained_parameters(module).items():
                at, shape = self._layout[name]
                parameter.data.copy_(load_torch().tensor(w[at]).view(shape))
            module.eval()
        return module

    def trained_module(self, parts: Mapping[str, Array]) -> Any:
        return self.module_at(parts["weights"], buffers_among(parts))

    # What the module needs of the data.

    def doubts_about(self, targets: str) -> list[str]:
        return doubts.about_scores(self.module, targets) or doubts.about_modes(self.module)

    def calls_original(self, work: Callable[[], Any]) -> bool:
        """Whether some work calls the user's own module, which is never trained."""
        given, called = [] if self._given is None else list(self._given.modules()), set[int]()
        register = load_torch().nn.modules.module.register_module_forward_pre_hook
        with register(lambda part, _: called.add(id(part))):
            work()
        return any(id(part) in called for part in given if state.trained_parameters(part))

    def wants_integers(self) -> bool:
        kinds = load_torch().nn.Embedding, load_torch().nn.EmbeddingBag
        return any(isinstance(part, kinds) for part in self.module.modules())

    @functools.cached_property
    def precision(self) -> str:
        """The one type of the trained parameters, for a problem that has no type of its own."""
        trained = state.trained_parameters(self.module)
        kinds = {name: str(p.dtype).removeprefix("torch.") for name, p in trained.items()}
        first = next(iter(kinds.values()))
        for name, kind in kinds.items():
            if kind != first or kind not in ("float32", "float64"):
                raise OptionError(
                    f"the parameter {name} is {kind}, but the trained parameters must all be "
                    "float32 or all float64; call module.float(), and autocast in the loss"
                )
        return first
