import copy
import os
import textwrap
import zipfile

import numpy as np
import pytest
from helpers import arrays, order, problem, python, relative_gap, shards
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Hogwild, Problem, Sequential, Simulator, Synchronous, Torch, run

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
nn = torch.nn

IMAGES = np.random.default_rng(0).normal(size=(256, 1, 6, 6))
LABELS = IMAGES[:, 0, 0, :3].argmax(1)


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 3, 3), *middle, nn.Tanh(), nn.Flatten(), nn.Linear(48, 3)
    ).double()


def images(net, rows=256, **options):
    options = {"model": Torch(net), "dtype": "float64"} | options
    return Problem(IMAGES[:rows], LABELS[:rows], "softmax", 0.01, **options)


def trained_by_pytorch(net, batches, momentum=0.0, penalize_all=False):
    net = copy.deepcopy(net)
    groups = [
        {"params": [p], "weight_decay": 0.01 * (p.ndim > 1 or penalize_all)}
        for p in net.parameters()
    ]
    optimizer = torch.optim.SGD(groups, 0.1, momentum)
    for rows in batches:
        optimizer.zero_grad()
        scores = net(torch.from_numpy(IMAGES[rows]))
        nn.functional.cross_entropy(scores, torch.from_numpy(LABELS[rows])).backward()
        optimizer.step()
    return net


def assert_same_parameters(ours, theirs):
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_allclose(a.detach(), b.detach(), atol=1e-13)


@pytest.mark.parametrize(("momentum", "penalize"), [(0, "weights"), (0.9, "weights"), (0.9, "all")])
def test_sequential_follows_pytorchs_sgd(momentum, penalize):
    net, rule = network(), parsgd.Momentum(momentum) if momentum else parsgd.SGD()
    result = run(images(net, model=Torch(net, penalize)), Sequential(64, rule=rule), 1, 3, 0.1)
    expected = trained_by_pytorch(net, order(256, 3).reshape(-1, 64), momentum, penalize == "all")
    assert_same_parameters(result.module(), expected)


@pytest.mark.parametrize("backend", [parsgd.Processes(), Simulator()], ids=repr)
def test_one_local_step_is_the_large_batch(backend):
    own = [s[order(128, 2, stream=r).reshape(-1, 32)] for r, s in enumerate(shards(256, 2))]
    strategy = Synchronous(1, 32, rule=parsgd.Momentum())
    result = run(images(network()), strategy, 2, 2, 0.1, backend=backend)
    assert_same_parameters(result.module(), trained_by_pytorch(network(), np.hstack(own), 0.9))


def test_a_linear_module_reaches_the_linear_models_optimum():
    given = problem(400, model=Torch(nn.Linear(7, 1)), dtype="float32")
    result = run(given, Hogwild(batch_size=16), 2, 40, checkpoints=1)
    assert abs(relative_gap(result, parsgd.optimum(problem(400)).objective)) < 1e-4


def test_frozen_tied_and_unused_parameters():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.a, self.b = nn.Linear(36, 3), nn.Linear(3, 3), nn.Linear(3, 3)
            self.b.weight, self.unused = self.a.weight, nn.Parameter(torch.ones(2))
            self.first.requires_grad_(False)

        def forward(self, x):
            return self.b(self.a(self.first(x.flatten(1))).tanh())

    net = Odd().double()
    assert parsgd.check_gradient(images(net)) < 1e-6
    result = run(images(net), Sequential(64), 1, 2, 0.1)
    trained = result.module()
    assert_same_parameters(trained, trained_by_pytorch(net, order(256, 2).reshape(-1, 64)))
    assert trained.a.weight is trained.b.weight and result.weights.size == 9 + 6 + 2


def test_seeds_cover_dropout_and_the_caller_is_left_untouched():
    net = network(nn.BatchNorm2d(3), nn.Dropout(0.5))
    before, state, threads = copy.deepcopy(net), torch.get_rng_state(), torch.get_num_threads()
    options = {"step": 0.1, "epochs": 2, "sampling": "cyclic"}
    first, again, other = (
        run(images(net), Sequential(32), seed=seed, checkpoints=k, **options)
        for seed, k in ((0, 1), (0, 5), (1, 1))
    )
    assert_array_equal(first.weights, again.weights)
    assert not np.allclose(first.weights, other.weights)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
    assert net.training and all(p.grad is None for p in net.parameters())
    assert all(map(torch.equal, net.state_dict().values(), before.state_dict().values()))


def test_buffers_are_the_statistics_of_the_trained_weights_and_evaluation_is_in_eval_mode():
    given = images(network(nn.BatchNorm2d(3), nn.Dropout(0.5)), test=(IMAGES[:50], LABELS[:50]))
    result = run(given, Synchronous(2, 16), 3, 2, 0.1, backend=Simulator())
    net, X = result.module(), torch.from_numpy(IMAGES)
    with torch.no_grad():
        assert_allclose(net[1].running_mean, net[0](X).mean((0, 2, 3)))
        assert_allclose(net[1].running_var, net[0](X).var((0, 2, 3)))
        penalty = 0.005 * sum(p.square().sum() for p in net.parameters() if p.ndim > 1)
        loss = nn.functional.cross_entropy(net(X), torch.from_numpy(LABELS))
        assert result.objective == pytest.approx(float(loss + penalty)) and not net.training
        assert result.test_accuracy == np.mean(net(X[:50]).argmax(1).numpy() == LABELS[:50])


def test_a_last_batch_of_one_row_suits_batch_norm():
    net = nn.Sequential(nn.Flatten(), nn.Linear(36, 3), nn.BatchNorm1d(3))
    assert run(images(net, 65), Sequential(32), 1, 2, 0.1).samples == 130


def test_a_stored_result_holds_no_pickle_and_needs_only_the_architecture(tmp_path):
    net = network(nn.BatchNorm2d(3))
    net[0].requires_grad_(False)
    result = run(images(net), Sequential(32), 1, 2, 0.1)
    result.save(tmp_path)
    with zipfile.ZipFile(tmp_path / "result.npz") as archive:
        assert all(b"'|O'" not in archive.read(name)[:128] for name in archive.namelist())
    nn.init.zeros_(net[0].weight)
    loaded = parsgd.Result.load(tmp_path, model=Torch(net))
    assert_array_equal(loaded.decision_function(IMAGES), result.decision_function(IMAGES))
    assert_same_parameters(loaded.module(), result.module())
    with pytest.raises(parsgd.OptionError, match="was trained with"):
        parsgd.Result.load(tmp_path, model=Torch(network()))
    with pytest.raises(parsgd.DataError, match="shape"):
        loaded.predict(IMAGES.reshape(-1, 6, 6, 1))


def test_embeddings_get_integers():
    net = nn.Sequential(nn.EmbeddingBag(10, 3, sparse=True))
    tokens = np.random.default_rng(0).integers(10, size=(200, 1)).repeat(2, 1)
    given = Problem(tokens, tokens[:, 0] % 3, "softmax", model=Torch(net))
    assert (run(given, Sequential(10)).predict(tokens) == tokens[:, 0] % 3).all()


def test_sixty_four_simulated_workers_repeat_with_a_staleness_of_63():
    given = images(network(nn.Dropout(0.2)))
    first, again = (
        run(given, Hogwild(batch_size=2), 64, 4, backend=Simulator(), diagnose=True, checkpoints=k)
        for k in (1, 3)
    )
    assert_array_equal(first.weights, again.weights)
    assert first.staleness.tolist() == [1] * 63 + [512 - 63]  # the first 63 updates fill the line


def test_a_study_repeats_its_runs_only_for_another_module(tmp_path):
    def keys(net):
        parsgd.compare(
            images(net), [Sequential(64)], 1, 1, step=0.1, epochs=1, min_seconds=0, out=tmp_path
        )
        return len(list((tmp_path / "runs").iterdir()))

    nets = network(nn.Dropout(0.1)), network(nn.Dropout(0.1)), network(nn.Dropout(0.2))
    assert [keys(net) for net in nets] == [1, 1, 2]


class Fails(nn.Linear):
    """Works until it has been called often while training."""

    calls, exits = 0, False

    def forward(self, x):
        self.calls += self.training
        if self.calls > 5:
            return os._exit(9) if self.exits else x[0, 99]
        return super().forward(x)


@pytest.mark.parametrize(
    ("strategy", "backend"),
    [
        (Sequential(4), parsgd.Processes()),
        (parsgd.Locked(batch_size=4), parsgd.Processes()),
        (Hogwild(batch_size=4), Simulator()),
    ],
    ids=repr,
)
def test_an_error_names_the_users_line(strategy, backend):
    line, workers = Fails.forward.__code__.co_firstlineno + 3, 1 + strategy.parallel
    kind = parsgd.WorkerError if workers > 1 and not backend.simulated else parsgd.OptionError
    with pytest.raises(kind, match=rf"test_torch.py, line {line}.*IndexError"):
        run(problem(model=Torch(Fails(7, 1))), strategy, workers, 5, 0.1, backend=backend)


def test_a_workers_death_and_other_mistakes():
    net = Fails(7, 1)
    net.exits = True
    with pytest.raises(parsgd.WorkerError, match="status 9"):
        run(problem(model=Torch(net)), Hogwild(batch_size=4), 2, 5, 0.1)
    with pytest.raises(parsgd.OptionError, match='loss="softmax"'):
        run(problem(model=Torch(nn.Linear(7, 2))))
    with pytest.raises(parsgd.OptionError, match=r"parsgd\.Torch"):
        Problem(*arrays(), model=nn.Linear(7, 1))


def test_an_unguarded_script_works_and_only_torch_models_import_torch(tmp_path):
    script = """
        import sys, parsgd
        X, y = parsgd.make_dense(200, 4)
        parsgd.BatchModel, parsgd.Torch, parsgd.compare, parsgd.run(parsgd.Problem(X, y, "squared"))
        print("torch" in sys.modules)
        import torch

        class Net(torch.nn.Linear):
            def forward(self, x):
                assert torch.get_num_threads() == 1
                return super().forward(x)[:, 0]

        model = parsgd.Torch(Net(4, 1))
        problem = parsgd.Problem(torch.tensor(X), torch.tensor(y), "squared", model=model)
        result = parsgd.run(problem, parsgd.Hogwild(batch_size=8), 2)
        print(result.objective < 0.6, type(result.module()) is Net)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = python(tmp_path / "script.py")
    assert done.stdout.split() == ["False", "True", "True"], done.stderr


@pytest.mark.parametrize(("workers", "rule"), [(2, parsgd.Momentum()), (4, parsgd.SGD())])
def test_the_automatic_step_survives_staleness_on_an_easy_problem(workers, rule):
    X, y = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    given = Problem(X[:800] / 16, y[:800], "softmax", model=Torch(net), holdout=0.2)
    for seed in range(3):
        strategy = Hogwild(batch_size=32, rule=rule)
        # One worker scores 0.92. Processors round differently, which may turn a few of 160 rows.
        assert run(given, strategy, workers, seed=seed, backend=Simulator()).test_accuracy > 0.88


def test_what_would_mislead_gets_a_warning():
    class Root(nn.Linear):
        def forward(self, x):
            return (0 * super().forward(x)).sqrt()

    with pytest.raises(parsgd.OptionError, match="NaN or infinite at any step"):
        run(problem(model=Torch(Root(7, 1))), Sequential(30))
    with pytest.warns(parsgd.ParsgdWarning, match="ends in Sigmoid"):
        problem(model=Torch(nn.Sequential(nn.Linear(7, 1), nn.Sigmoid())))
    dead = nn.Sequential(nn.Linear(7, 2), nn.Threshold(1e9, 0), nn.Linear(2, 1))
    with pytest.warns(parsgd.ParsgdWarning, match="no better than the best constant"):
        result = run(problem(model=Torch(dead), standardize=True), Sequential(30), step=0.5)
    with pytest.warns(parsgd.ParsgdWarning, match="raw rows"):
        result.module()
