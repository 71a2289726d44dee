"""Modes, buffers and the caller's settings act as they do in a plain loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Problem, Sequential, Simulator, Synchronous, TorchOptimizer, run

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
nn = torch.nn
from torch_helpers import (  # noqa: E402
    IN_ORDER,
    PAIRS,
    WAYS,
    X,
    Y,
    entropy,
    heavy_ball,
    network,
    plain_loop,
    trained,
    vector,
)


class Interpolating(torch.optim.Optimizer):
    """Schedule-free SGD: gradients are taken between the iterate z and its running mean."""

    def __init__(self, net):
        super().__init__(net.parameters(), {"lr": 0.2})
        self.pairs = [(p, p.detach().clone()) for p in net.parameters()]
        self.steps, self.is_training = 0, False

    @torch.no_grad()
    def step(self, closure=None):
        assert self.is_training
        self.eval()
        self.steps += 1
        for p, z in self.pairs:
            z -= self.param_groups[0]["lr"] * p.grad
            p.lerp_(z, 1 / self.steps)
        self.train()

    def train(self):
        self._move(0.3, True)

    def eval(self):
        self._move(1 - 1 / 0.7, False)

    def _move(self, share, mode):
        for p, z in self.pairs if mode != self.is_training else ():
            p.data.lerp_(z, share)
        self.is_training = mode


def interpolating(net):
    return Interpolating(net)


@pytest.mark.parametrize("way", WAYS)
def test_an_optimiser_starts_at_the_runs_weights_and_reports_those_of_its_eval_mode(way):
    given = Problem.from_torch(network(), PAIRS, entropy)
    first = trained(given, heavy_ball, "sequential")
    result = trained(given, interpolating, way, initial=first, checkpoints=8)
    wanted = plain_loop(first.module(), PAIRS, entropy, interpolating)
    assert_allclose(result.weights, vector(wanted))
    unwatched = trained(given, interpolating, way, initial=first, checkpoints=1)
    assert_array_equal(unwatched.weights, result.weights)


def test_such_an_optimiser_is_refused_where_other_weights_are_evaluated():
    rule, given = TorchOptimizer(interpolating), Problem.from_torch(network(), PAIRS, entropy)
    for strategy in parsgd.Federated(rule=rule), parsgd.Federated(server_rule=rule):
        with pytest.raises(parsgd.OptionError, match="weights of its own for evaluation"):
            run(given, strategy, 2, 1, 0.1, backend=Simulator())


def test_the_modules_own_train_decides_the_modes_but_a_part_in_eval_mode_stays_so():
    class QuietStem(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[0].eval()
            return self

    net = QuietStem(nn.Dropout(0.5), network(), nn.Dropout(0.5))
    net[2].eval()
    result = trained(Problem.from_torch(net, PAIRS, entropy), heavy_ball, "sequential")
    assert_allclose(result.weights, vector(plain_loop(network(), PAIRS, entropy, heavy_ball)))
    assert [part.training for part in net] == [True, True, False]


class Thawing(nn.Module):
    def __init__(self, is_frozen):
        super().__init__()
        self.net, self.steps = network(), 0
        self.net[0].requires_grad_(not is_frozen)

    def forward(self, x):
        self.steps += self.training
        self.net[0].requires_grad_(self.steps > 5)
        return self.net(x)


def test_a_layer_that_thaws_is_refused_with_a_remedy_that_works():
    with pytest.raises(
        parsgd.OptionError, match=r"unfreezes net\.0\.weight.*Hand it over unfrozen"
    ):
        trained(Problem.from_torch(Thawing(True), PAIRS, entropy), heavy_ball, "sequential")
    given = Problem.from_torch(net := Thawing(False), PAIRS, entropy)
    result = trained(given, heavy_ball, "synchronous", checkpoints=8)
    wanted = plain_loop(Thawing(False), PAIRS, entropy, heavy_ball)
    assert_allclose(vector(result.module()), vector(wanted))
    assert net.net[0].weight.requires_grad


@pytest.mark.parametrize("backend", [parsgd.Processes(), Simulator()], ids=repr)
def test_real_buffers_are_the_mean_of_the_workers_and_counts_are_the_firsts(backend):
    class Watching(nn.Sequential):
        def __init__(self):
            super().__init__(network())
            self.register_buffer("last_mean", torch.zeros(4, dtype=torch.float64))
            self.register_buffer("steps", torch.tensor(0))

        def forward(self, x):
            if self.training:
                self.last_mean, self.steps = x.mean(0), self.steps + 1
            return super().forward(x)

    given = Problem.from_torch(Watching(), PAIRS, entropy, labels=Y)
    net = run(given, Synchronous(1, 24), 2, 3, 0.1, shards="label", backend=backend).module()
    assert_allclose(net.last_mean, X.mean(0))
    assert net.steps == 3


def test_workers_have_the_callers_default_dtype_in_that_run_alone():
    def loss(net, batch):
        return entropy(net, batch) * torch.tensor(1 / 3).double()

    def weights(backend):
        given = Problem.from_torch(network(), PAIRS, loss)
        return run(given, Synchronous(1, 8), 2, 1, 0.5, backend=backend).weights

    single = weights(Simulator())
    try:
        torch.set_default_dtype(torch.float64)
        net = network()  # its first weights depend on the default too
        assert_array_equal(weights(parsgd.Processes()), weights(Simulator()))
    finally:
        torch.set_default_dtype(torch.float32)
    assert not np.array_equal(vector(net), vector(network()))
    assert_array_equal(weights(parsgd.Processes()), single)


@pytest.mark.parametrize("way", ["sequential", "real master"])
def test_the_callers_autocast_covers_each_forward_pass_with_fresh_weights(way):
    def cast(net, batch):
        with torch.autocast("cpu"):
            return entropy(net, batch)

    net, items = network().float(), torch.utils.data.TensorDataset(X.float(), Y)
    with torch.autocast("cpu"):
        result = trained(Problem.from_torch(net, items, entropy), heavy_ball, way)
    assert_allclose(result.weights, vector(plain_loop(net, items, cast, heavy_ball)), atol=1e-6)
    exact = vector(plain_loop(net, items, entropy, heavy_ball))
    assert abs(result.weights - exact).max() > 1e-4


def test_a_torch_optimiser_at_the_server_is_the_compiled_one():
    def adam(net):
        return torch.optim.Adam(net.parameters())

    given = Problem.from_torch(network(), PAIRS, entropy)
    ours, theirs = (
        run(given, parsgd.Federated(server_rule=rule, server_step=0.05), 2, 3, 0.1, **IN_ORDER)
        for rule in (parsgd.Adam(), TorchOptimizer(adam))
    )
    assert_allclose(theirs.weights, ours.weights)


def test_a_rule_that_sees_whole_updates_is_the_same_in_both_loops():
    class Halved(parsgd.SGD):
        def begin_update(self, state, update):
            for k in range(update.values.size):
                update.values[k] /= 2

    given = Problem.from_torch(network(), PAIRS, entropy)
    wanted = run(given, Sequential(12), 1, 2, 0.05, **IN_ORDER).weights
    for strategy in Sequential(12, rule=Halved()), parsgd.Locked(batch_size=12, rule=Halved()):
        assert_allclose(run(given, strategy, 1, 2, 0.1, **IN_ORDER).weights, wanted)
