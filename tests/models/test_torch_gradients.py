"""A gradient keeps what PyTorch knows about it, wherever the update is made."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Problem, Sequential, Simulator, Synchronous, TorchOptimizer, run

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
nn, F, data = torch.nn, torch.nn.functional, torch.utils.data
from torch_helpers import (  # noqa: E402
    IN_TURN,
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


class Experts(nn.Module):
    """Few items reach the second expert, and the third gets a gradient of exactly zero."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(2)
        self.usual, self.rare, self.idle = (nn.Linear(4, 3).double() for _ in range(3))

    def forward(self, x):
        scores = self.usual(x) + 0 * self.idle(x)
        is_rare = x[:, :1] > 1.6
        return scores + is_rare * self.rare(x) if is_rare.any() else scores


@pytest.mark.parametrize("way", WAYS)
def test_an_absent_gradient_is_skipped_and_one_of_zero_is_not(way):
    reached = (X[:, 0] > 1.6).view(4, 12).any(1)
    assert reached.any() and not reached.all()
    result = trained(Problem.from_torch(Experts(), PAIRS, entropy), heavy_ball, way)
    assert_allclose(result.weights, vector(plain_loop(Experts(), PAIRS, entropy, heavy_ball)))


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(3)
        self.table, self.head = nn.Embedding(20, 4, sparse=True).double(), nn.Linear(4, 3).double()

    def forward(self, ids):
        return self.head(self.table(ids))


def two_optimisers(net):
    return [
        torch.optim.SparseAdam(net.table.parameters(), 0.3),
        torch.optim.Adam(net.head.parameters(), 0.1),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_a_sparse_gradient_keeps_its_rows_even_if_they_are_zero(way):
    def hinge(net, batch):
        return F.multi_margin_loss(net(batch[0]), batch[1], margin=0.05)

    ids = torch.tensor(np.random.default_rng(0).integers(20, size=48))
    items = data.TensorDataset(ids, ids % 3)
    result = trained(Problem.from_torch(Lookup(), items, hinge), two_optimisers, way, 4)
    wanted = plain_loop(Lookup(), items, hinge, two_optimisers, epochs=4)
    assert_allclose(result.weights, vector(wanted), atol=1e-6)


@pytest.mark.parametrize("compress", [parsgd.TopK(0.5), parsgd.PowerSGD(1)], ids=repr)
def test_workers_agree_on_the_used_parameters_of_a_compressed_gradient(compress):
    strategy = Synchronous(1, 3, rule=TorchOptimizer(heavy_ball), compress=compress)
    result = run(Problem.from_torch(Experts(), PAIRS, entropy), strategy, 4, 2, **IN_TURN)
    wanted = plain_loop(Experts(), PAIRS, entropy, heavy_ball)
    assert result.history.disagreement.max() == 0
    assert_allclose(result.module().idle.weight.detach(), wanted.idle.weight.detach())


# Workers 0 and 1 have few targets, and some of their batches have none.
PADDED = data.TensorDataset(X, Y.masked_fill((torch.arange(48) % 4 < 2) & (X[:, 3] < 0.5), -100))


def over_targets(net, batch):
    return entropy(net, batch), (batch[1] >= 0).sum()


@pytest.mark.parametrize("way", WAYS)
def test_a_loss_that_gives_its_count_follows_the_joined_batch(way):
    def accuracy(net, batch):
        has_target = batch[1] >= 0
        hits = (net(batch[0]).argmax(1) == batch[1])[has_target].double()
        return {"accuracy": (hits.mean(), hits.numel())}

    twice = data.ConcatDataset([PADDED, data.Subset(PADDED, range(1, 40, 2))])  # two batches
    given = Problem.from_torch(network(), PADDED, over_targets, twice, accuracy)
    with warnings.catch_warnings(action="error"):
        result = trained(given, heavy_ball, way)
    wanted = plain_loop(network(), PADDED, over_targets, heavy_ball).requires_grad_(False)
    assert_allclose(result.weights, vector(wanted))
    whole = next(iter(data.DataLoader(twice, 100)))
    assert result.metrics["test_loss"] == pytest.approx(float(entropy(wanted, whole)))
    assert result.metrics["test_accuracy"] == pytest.approx(accuracy(wanted, whole)["accuracy"][0])


@pytest.mark.parametrize(
    "strategy", [Synchronous(2, 12), parsgd.Federated(local_steps=1, batch_size=12)], ids=repr
)
def test_changes_of_the_weights_are_weighed_by_the_count_too(strategy):
    result = run(
        Problem.from_torch(network(), PADDED, over_targets), strategy, 4, 1, 0.1, **IN_TURN
    )
    wanted = plain_loop(
        network(), PADDED, entropy, lambda net: torch.optim.SGD(net.parameters(), 0.1), 48, 1
    )
    assert_allclose(result.weights, vector(wanted))


def noisy(net, batch):
    return entropy(net, (batch[0] + torch.randn_like(batch[0]), batch[1]))


@pytest.mark.parametrize(
    ("items", "loss", "is_mean"),
    [
        (PAIRS, entropy, True),
        (PAIRS, noisy, True),
        (PAIRS, lambda net, batch: entropy(net, batch) + net[0].weight.square().sum(), True),
        (PADDED, entropy, False),
        (PAIRS, lambda net, b: F.cross_entropy(net(b[0]), b[1], reduction="sum"), False),
        (PAIRS, lambda net, b: F.cross_entropy(net(b[0]), b[1], X.new_tensor([1, 1, 4])), False),
    ],
)
def test_a_loss_that_is_no_mean_over_items_is_found(items, loss, is_mean):
    with warnings.catch_warnings(record=True, action="always") as seen:
        run(Problem.from_torch(network(), items, loss), Sequential(12), 1, 1, 0.01)
    assert sum("(mean, count)" in str(warning.message) for warning in seen) == (not is_mean)


@pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")
def test_a_batch_with_no_targets_is_left_out_but_one_with_a_nan_is_not():
    x, y = X.repeat(4, 1), Y.repeat(4).masked_fill(torch.arange(192) < 128, -100)
    given = Problem.from_torch(network(), data.TensorDataset(x, y), entropy)
    assert given.objective() == pytest.approx(entropy(network(), (x, y)).item())
    x[150] = torch.nan
    assert np.isnan(Problem.from_torch(network(), data.TensorDataset(x, y), entropy).objective())


def test_a_batch_that_is_all_padding_still_takes_a_step_of_momentum():
    padded = data.TensorDataset(X, Y.masked_fill(torch.arange(48) // 12 == 2, -100))

    def counted(net, batch):
        return entropy(net, batch), (batch[1] >= 0).sum()

    result = trained(Problem.from_torch(network(), padded, counted), heavy_ball, "sequential")
    assert_allclose(result.weights, vector(plain_loop(network(), padded, entropy, heavy_ball)))


def test_a_loss_that_takes_derivatives_is_trained_and_evaluated():
    def steepness(net, batch):
        x = batch[0].requires_grad_()
        (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
        return (slope - 1).square().mean()

    result = trained(Problem.from_torch(network(), PAIRS, steepness, PAIRS), heavy_ball, "server")
    wanted = plain_loop(network(), PAIRS, steepness, heavy_ball)
    assert_allclose(result.weights, vector(wanted))
    assert result.metrics["test_loss"] == pytest.approx(steepness(wanted, [X.clone()]).item())


@pytest.mark.parametrize("second", [-1, float("nan"), torch.ones(2), "tokens"])
def test_a_count_that_is_none_is_named(second):
    with pytest.raises(parsgd.OptionError, match="what the mean is over"):
        Problem.from_torch(network(), PAIRS, lambda net, batch: (entropy(net, batch), second))


def test_a_users_strategy_sees_the_count():
    class Reports(parsgd.RoundStrategy):
        batch_size: int = 12

        async def work(self, worker):
            total = await worker.sum(await worker.gradient())
            worker.reported["seen"] = total.rows, total.count, total.values / total.count

    given = Problem.from_torch(net := network(), PADDED, over_targets)
    result = run(given, Reports(), 4, 1, 0.1, backend=Simulator(), diagnose=True)
    rows, count, mean = result.diagnosis.reported_by_rank[0]["seen"]
    entropy(net, PADDED[:]).backward()
    assert_array_equal([rows, count], [48, (PADDED[:][1] >= 0).sum()])
    assert_allclose(mean, torch.cat([p.grad.ravel() for p in net.parameters()]))
