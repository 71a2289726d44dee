"""Unusual modules are trained as PyTorch trains them, or refused by the name of the part."""

import copy
import random

import numpy as np
import pytest
from helpers import order
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Problem, Sequential, Simulator, Synchronous, Torch, run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
torch = pytest.importorskip("torch")
nn = torch.nn
from torch.nn.utils import parametrizations, prune  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

X = np.random.default_rng(1).normal(size=(64, 4))
Y = X[:, :3].argmax(1)


def built(make):
    torch.manual_seed(3)
    return nn.Sequential(make(), nn.Tanh(), nn.Linear(4, 3, dtype=torch.float64))


def linear(kind=nn.Linear):
    return kind(4, 4, dtype=torch.float64)


def problem(net, **options):
    return Problem(X, Y, "softmax", 0.0, model=Torch(net), dtype="float64", **options)


class Projected(nn.Linear):
    def forward(self, x):
        self.weight.data = self.weight.data.clamp(-0.3, 0.3)
        return super().forward(x)


class Recomputed(nn.Linear):
    def forward(self, x):
        return checkpoint(super().forward, x.requires_grad_(), use_reentrant=True)


class Annealed(nn.Linear):
    """Its output depends on a buffer that counts its steps."""

    def __init__(self, *sizes, **options):
        super().__init__(*sizes, **options)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        self.steps += self.training
        return super().forward(x) * (1 + self.steps / 10)


class Switching(nn.Linear):
    """A plain attribute begins to matter long after the first steps."""

    calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * (2 if self.calls > 4 else 1)


class Tabulated(nn.Linear):
    def __init__(self, *sizes, **options):
        super().__init__(*sizes, **options)
        self.register_buffer("offsets", None)
        self.register_buffer("phases", torch.exp(1j * torch.arange(4.0, dtype=torch.float64)))
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, x):
        if self.offsets is None:
            self.offsets = torch.arange(x.shape[1]) / 4
        return super().forward((x * self.phases).imag + self.offsets).maximum(self.floor)


class Merging(nn.Linear):
    def __init__(self, *sizes, **options):
        super().__init__(*sizes, **options)
        self.requires_grad_(False)
        self.extra = nn.Parameter(torch.zeros_like(self.weight))

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += -self.extra.data if mode else self.extra.data
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (x @ self.extra.T if self.training else 0)


def behind_lambdas():
    outer = nn.Identity()
    outer.inner = inner = linear()
    outer.steps = [lambda x, layer=inner: layer(x)]
    outer.register_forward_hook(lambda _, __, x: outer.steps[0](x) + inner.bias)
    return outer


def with_hooks():
    layer = linear()
    layer.weight.register_hook(lambda gradient: gradient.tril())

    def double(bias):
        bias.grad *= 2

    layer.bias.register_post_accumulate_grad_hook(double)
    return layer


KINDS = {
    "assigns to data": lambda: linear(Projected),
    "recomputes": lambda: linear(Recomputed),
    "counts in a buffer": lambda: linear(Annealed),
    "counts in an attribute": lambda: linear(Switching),
    "late, complex and infinite buffers": lambda: linear(Tabulated),
    "merges in eval mode": lambda: linear(Merging),
    "lambdas": behind_lambdas,
    "hooks": with_hooks,
    "pruned": lambda: prune.l1_unstructured(linear(), "weight", 0.5),
    "scripted": lambda: torch.jit.script(linear()),
    "weight norm": lambda: parametrizations.weight_norm(linear()),
    "spectral norm": lambda: parametrizations.spectral_norm(linear()),
    "spectral hook": lambda: nn.utils.spectral_norm(linear()),
}


def scores_of_pytorch(net, batches):
    optimizer = torch.optim.SGD([p for p in net.parameters() if p.requires_grad], 0.2)
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(torch.tensor(X[rows])), torch.tensor(Y[rows])).backward()
        optimizer.step()
    return net.eval()(torch.tensor(X)).detach()


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_it_ends_where_pytorch_does_and_is_stored_whole(make, tmp_path):
    net = built(make)
    before = copy.deepcopy(net.state_dict())
    result = run(given := problem(net), Sequential(16), 1, 3, 0.2)
    assert all(torch.equal(x, before[name]) for name, x in net.state_dict().items())
    wanted = scores_of_pytorch(built(make), order(64, 3).reshape(-1, 16))
    assert_allclose(result.decision_function(X), wanted, atol=1e-10)
    result.save(tmp_path)
    loaded = parsgd.Result.load(tmp_path, model=Torch(built(make)))
    assert_allclose(loaded.module()(torch.tensor(X)).detach(), wanted, atol=1e-10)
    assert given.objective(loaded) == pytest.approx(result.objective)


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_it_reaches_other_processes_whole(make):
    result = run(problem(built(make)), Synchronous(1, 32), 2, 5, 0.2)
    wanted = scores_of_pytorch(built(make), [np.arange(64)] * 5)
    assert_allclose(result.decision_function(X), wanted, atol=1e-10)


def test_simulated_workers_have_buffers_of_their_own_and_a_warm_start_keeps_them():
    given = problem(built(KINDS["counts in a buffer"]))
    first = run(given, Synchronous(1, 8), 4, 3, 0.1, backend=Simulator())
    second = run(given, Sequential(64), 1, 2, 0.1, initial=first)
    assert [each.module()[0].steps for each in (first, second)] == [6, 8]


class Aliased(nn.Linear):
    def __init__(self):
        super().__init__(4, 4, dtype=torch.float64)
        self.shadow = self.weight.data

    def forward(self, x):
        return super().forward(x) + x @ self.shadow


class Listing(nn.Linear):
    def __init__(self):
        super().__init__(4, 4, dtype=torch.float64)
        self.sizes = []

    def forward(self, x):
        self.sizes += [len(x)] * self.training
        return super().forward(x) / (1 + len(self.sizes))


class CountsOutside(nn.Linear):
    def forward(self, x):
        OUTSIDE["calls"] = OUTSIDE.get("calls", 0) + 1
        return super().forward(x) * (1 + OUTSIDE["calls"] / 1000)


OUTSIDE = {}


class ThroughGlobal(nn.Linear):
    def forward(self, x):
        return x @ OUTSIDE.setdefault("layer", self).weight


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (Aliased, "0.shadow"),
        (Listing, "0.sizes"),
        (lambda: linear(CountsOutside), "something outside"),
        (lambda: linear(ThroughGlobal), "0.weight"),
    ],
)
def test_what_cannot_be_copied_faithfully_is_refused_by_name(make, part):
    net = built(make)
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(parsgd.OptionError, match=f"because of {part}"):
        run(problem(net), Sequential(16), 1, 1, 0.1)
    assert all(torch.equal(x, before[name]) for name, x in net.state_dict().items())
    assert all(p.grad is None for p in net.parameters()) and not vars(net[0]).get("sizes")


def test_a_module_is_never_called_at_made_up_weights():
    seen, net = [], built(linear)
    net[0].register_forward_pre_hook(lambda layer, _: seen.append(layer.weight.detach().clone()))
    run(problem(net), parsgd.Hogwild(batch_size=16), 3, 1, 1e-3, backend=Simulator())
    assert max(float((weight - net[0].weight.data).norm()) for weight in seen) < 0.2


def test_large_ids_and_narrow_scores():
    class Shifted(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids[:, 0] - 2**25).bfloat16()

    ids = np.arange(64)[:, None] % 6
    given = Problem(ids + 2**25, ids[:, 0] % 3, "softmax", model=Torch(Shifted(6, 3)))
    assert_array_equal(run(given, Sequential(8), step=1.0).predict(ids + 2**25), ids[:, 0] % 3)


def test_a_callback_draws_from_the_callers_own_generators():
    def draw():
        return float(torch.rand(())), np.random.rand(), random.random()

    def seed():
        torch.manual_seed(5), np.random.seed(5), random.seed(5)

    given, draws = problem(built(linear)), []
    seed()
    run(given, Sequential(16), 1, 3, 0.1, callback=lambda _: draws.append(draw()))
    seed()
    assert draws == [draw() for _ in range(4)]


class Pair(nn.Module):
    def __init__(self, names):
        super().__init__()
        for name in names:
            self.add_module(name, nn.Linear(4, 4 if name == "first" else 3, dtype=torch.float64))

    def forward(self, x):
        return self.second(self.first(x).tanh())


def test_the_vector_follows_the_module_and_results_are_matched_by_name(tmp_path):
    given = problem(Pair(["first", "second"]))
    result = run(given, Sequential(16), 1, 3, 0.2)
    assert list(given.layout) == ["first.weight", "first.bias", "second.weight", "second.bias"]
    for name, (at, shape) in given.layout.items():
        trained = result.module().get_parameter(name).detach()
        assert_array_equal(result.weights[at].reshape(shape), trained)
    result.save(tmp_path)
    other = Pair(["second", "first"])
    other.first.requires_grad_(False)
    loaded = parsgd.Result.load(tmp_path, model=Torch(other))
    with torch.inference_mode():
        assert_array_equal(loaded.decision_function(X), result.decision_function(X))
    assert_array_equal(loaded.decision_function(X), result.decision_function(X))
    warm = run(problem(other), Sequential(16), 1, 1, 1e-12, initial=result)
    assert warm.objective == pytest.approx(result.objective)
    with pytest.raises(parsgd.OptionError, match=r"0\.weight"):
        run(problem(built(linear)), initial=result)


@pytest.mark.parametrize("strategy", [Sequential(16), parsgd.Locked(batch_size=16)], ids=repr)
def test_biases_between_the_matrices_are_free_of_both_penalties(strategy):
    net = built(linear)
    given = problem(net).replace(l2=0.1, l1=10.0)
    trained = run(given, strategy, 1, 2, 0.1).module()
    assert [bool(p.any()) for p in trained.parameters()] == [False, True, False, True]
    matrices = [p.detach() for p in net.parameters() if p.ndim == 2]
    penalty = sum(0.05 * p.square().sum() + 10 * p.abs().sum() for p in matrices)
    assert given.objective() == pytest.approx(problem(net).objective() + float(penalty))


def test_a_studys_key_covers_all_that_can_change_the_output(tmp_path):
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.config["scale"] * self.mask

    def stored_runs(scale=1, mask=1.0, hook=None):
        net = built(lambda: linear(Scaled))
        net[0].config, net[0].mask = {"scale": scale}, torch.tensor(mask)
        net[0].weight.register_hook(hook or (lambda gradient: gradient))
        options = {"step": 0.1, "epochs": 1, "min_seconds": 0, "out": tmp_path}
        parsgd.compare(problem(net), [Sequential(64)], 1, 1, **options)
        return len(list((tmp_path / "runs").iterdir()))

    changes = {}, {}, {"scale": 2}, {"mask": 0.5}, {"hook": lambda gradient: 2 * gradient}
    assert [stored_runs(**change) for change in changes] == [1, 1, 2, 3, 4]
