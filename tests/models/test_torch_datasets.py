"""`Problem.from_torch` and `TorchOptimizer`, against a plain PyTorch loop."""

import copy
import math
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import mpiexec, order, python, shards
from numpy.testing import assert_allclose, assert_array_equal

import parsgd
from parsgd import Problem, Sequential, Simulator, Synchronous, TorchOptimizer, run, schedules

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
nn, F, data = torch.nn, torch.nn.functional, torch.utils.data

X = torch.tensor(np.random.default_rng(2).normal(size=(96, 5)))
Y = X[:, :3].argmax(1)
PAIRS = data.TensorDataset(X, Y)


def network():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 3))
    net.unused = nn.Parameter(torch.ones(2, 2))  # PyTorch does not decay it
    return net.double()


def loss(net, batch):
    return F.cross_entropy(net(batch[0]), batch[1])


def accuracy(net, batch):
    return {"accuracy": (net(batch[0]).argmax(1) == batch[1]).double().mean()}


def in_groups(net):
    matrices = {"params": [p for p in net.parameters() if p.ndim > 1], "weight_decay": 0.1}
    others = {"params": [p for p in net.parameters() if p.ndim < 2], "weight_decay": 0, "lr": 0.06}
    return torch.optim.AdamW([matrices, others], 0.02, (0.9, 0.99))


def plain_loop(batches, make=in_groups, clip=0.5, rate=None):
    net = network()
    optimizer = make(net)
    rate = rate or (lambda k: (1 + math.cos(math.pi * k / len(batches))) / 2)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    for rows in batches:
        optimizer.zero_grad()
        loss(net, PAIRS[rows.astype(int)]).backward()
        nn.utils.clip_grad_norm_(net.parameters(), clip)
        optimizer.step()
        schedule.step()
    return nn.utils.parameters_to_vector(net.parameters()).detach()


RULE, COSINE = TorchOptimizer(in_groups, clip=0.5), schedules.Cosine(0.02)


@pytest.mark.parametrize(
    "strategy",
    [Sequential(16, rule=RULE), parsgd.Locked(batch_size=16, rule=RULE)],
    ids=repr,
)
def test_one_worker_follows_a_plain_loop(strategy):
    result = run(Problem.from_torch(network(), PAIRS, loss), strategy, 1, 2.5, COSINE)
    assert result.samples == 240
    assert_allclose(result.weights, plain_loop(order(96, 3).reshape(-1, 16)[:15]), atol=1e-12)


def test_a_master_keeps_the_optimisers_state():
    strategy = parsgd.Master(1, 16, rule=RULE)
    for backend in parsgd.Processes(), Simulator():
        given = Problem.from_torch(network(), PAIRS, loss)
        result = run(given, strategy, 1, 2, COSINE, backend=backend)
        assert_allclose(result.weights, plain_loop(order(96, 2).reshape(-1, 16)), atol=1e-12)


def large_batches():
    own = [s[order(48, 2, stream=r).reshape(-1, 8)] for r, s in enumerate(shards(96, 2))]
    return np.hstack(own)


@pytest.mark.parametrize("backend", [parsgd.Processes(), Simulator()], ids=repr)
def test_one_local_step_is_the_plain_loop_on_large_batches(backend):
    given = Problem.from_torch(network(), PAIRS, loss)
    result = run(given, Synchronous(1, 8, rule=RULE), 2, 2, COSINE, backend=backend)
    assert_allclose(result.weights, plain_loop(large_batches()), atol=1e-12)


def test_the_same_on_mpi():
    pytest.importorskip("mpi4py")
    script = f"""
import sys
sys.path[:0] = {[str(Path(__file__).parent), str(Path(__file__).parents[1])]}
from test_torch_datasets import *
given = Problem.from_torch(network(), PAIRS, loss, PAIRS)
result = run(given, Synchronous(1, 8, rule=RULE), 2, 2, COSINE, backend=parsgd.MPI())
assert_allclose(result.weights, plain_loop(large_batches()), atol=1e-12)
"""
    done = mpiexec(2, "-c", script)
    assert done.returncode == 0, done.stderr


def test_compiled_adamw_and_a_function_as_step_follow_pytorch():
    def make(net):
        net.unused.requires_grad_(False)
        groups = [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in net.parameters()]
        return torch.optim.AdamW(groups, 1.0)

    def step(epochs):
        return 0.03 / (1 + epochs) if epochs < 1 else 0.001

    net = network()
    net.unused.requires_grad_(False)
    strategy = Sequential(16, rule=parsgd.AdamW(weight_decay=0.1, clip=0.5))
    result = run(Problem.from_torch(net, PAIRS, loss), strategy, 1, 2, step)
    wanted = plain_loop(order(96, 2).reshape(-1, 16), make, rate=lambda k: step(k / 6))
    assert_allclose(result.weights, wanted[4:], atol=1e-12)


def test_auto_is_the_optimisers_own_rate():
    result = run(Problem.from_torch(network(), PAIRS, loss), Sequential(16, rule=RULE), 1, 2)
    wanted = plain_loop(order(96, 2).reshape(-1, 16), rate=lambda _: 1)
    assert_allclose(result.weights, wanted, atol=1e-12)


NET = network()


def with_scheduler(net):
    return torch.optim.lr_scheduler.StepLR(in_groups(net), 5).optimizer


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (parsgd.Hogwild(batch_size=8, rule=RULE), "state in one process"),
        (Synchronous(rule=TorchOptimizer(lambda _: in_groups(NET))), "not the module's"),
        (Synchronous(rule=TorchOptimizer(with_scheduler)), "has a scheduler"),
        (Synchronous(rule=TorchOptimizer(lambda m: torch.optim.LBFGS(m.parameters()))), "LBFGS"),
    ],
)
def test_optimisers_that_cannot_work_are_refused(strategy, words):
    with pytest.raises(parsgd.OptionError, match=words):
        run(Problem.from_torch(NET, PAIRS, loss), strategy, 2, backend=Simulator())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((data.DataLoader(PAIRS), loss), "loader.dataset"),
        (((X, Y), loss), "TensorDataset"),
        ((PAIRS, nn.CrossEntropyLoss()), "function of the module and a batch"),
        ((PAIRS, lambda net, batch: net(batch[0]).sum(1)), "one number"),
        ((PAIRS, lambda net, batch: loss(net, batch).detach()), "does not depend"),
        ((PAIRS, lambda _, batch: loss(NET, batch)), "never uses it"),
        ((PAIRS, loss, PAIRS, lambda _, batch: accuracy(NET, batch)), "stays untrained"),
        ((PAIRS, loss, None, accuracy), "give `test`"),
        ((PAIRS, loss, PAIRS, lambda net, batch: {"all": batch[1]}), "all must be one number"),
    ],
)
def test_mistakes_are_named(arguments, words):
    with pytest.raises(parsgd.OptionError, match=words):
        Problem.from_torch(NET, *arguments)


class Jittered(data.Dataset):
    """It draws from all three generators, and its items differ in length."""

    def __init__(self):
        self.visits = []

    def __len__(self):
        return 40

    def __getitem__(self, k):
        noise = float(torch.rand(())) + np.random.rand() + random.random()
        self.visits.append((k, noise))
        return {"rows": X[k : k + 1 + k % 3] + noise / 10, "label": int(Y[k])}


def pooled(items):
    return torch.stack([x["rows"].mean(0) for x in items]), torch.tensor(
        [x["label"] for x in items]
    )


def test_items_are_fetched_at_each_visit_with_seeded_augmentation():
    given = Problem.from_torch(network(), items := Jittered(), loss, collate=pooled, evaluate=4)
    options = {"epochs": 3, "step": 0.1, "sampling": "cyclic"}
    first = run(given, Sequential(8), checkpoints=1, **options)
    assert len({noise for k, noise in items.visits if k == 39}) >= 3
    assert_array_equal(run(given, Sequential(8), checkpoints=5, **options).weights, first.weights)
    assert not np.allclose(run(given, Sequential(8), seed=1, **options).weights, first.weights)
    real, simulated = (
        run(given, Synchronous(2, 4), 2, backend=backend, **options)
        for backend in (parsgd.Processes(), Simulator())
    )
    assert_array_equal(real.weights, simulated.weights)


def test_metrics_are_in_the_history_and_the_stored_result(tmp_path):
    given = Problem.from_torch(network(), PAIRS, loss, data.Subset(PAIRS, range(70)), accuracy)
    result = run(given, Sequential(16), 1, 2, 0.1)
    result.save(tmp_path)
    loaded = parsgd.Result.load(tmp_path, model=parsgd.Torch(network()))
    net = loaded.module().requires_grad_(False)
    wanted = {
        "test_loss": loss(net, PAIRS[:70]),
        "test_accuracy": accuracy(net, PAIRS[:70])["accuracy"],
    }
    assert loaded.metrics == pytest.approx({name: float(x) for name, x in wanted.items()})
    assert loaded.objective == pytest.approx(float(loss(net, PAIRS[:])))
    assert run(given, Sequential(16), 1, 1, initial=loaded).history.objective[0] == result.objective
    with pytest.raises(parsgd.OptionError, match=r"result\.module"):
        loaded.predict(X)


def test_a_checkpoint_of_a_huge_data_set_fetches_only_a_sample():
    class Endless:
        fetched = 0

        def __len__(self):
            return 5_000_000

        def __getitem__(self, k):
            Endless.fetched += 1
            return PAIRS[k % 96]

    given = Problem.from_torch(network(), Endless(), loss, evaluate=100)
    assert run(given, Sequential(10), 1, 1e-4, 0.1, checkpoints=2).samples == 500
    assert Endless.fetched < 1000


def test_shards_by_label_and_by_name():
    options = {"epochs": 1, "step": 0.1, "backend": Simulator()}
    given = Problem.from_torch(network(), PAIRS, loss, labels=Y)
    by_name = run(given, Synchronous(2, 4), shards=np.array(list("abc"))[Y], **options)
    assert by_name.settings["shard_sizes"] == np.bincount(Y).tolist()
    by_label, mixed = (
        run(given, Synchronous(4, 4), 3, shards=s, **options) for s in ("label", "random")
    )
    assert by_label.history.disagreement.iloc[1] == 0 and by_label.objective != mixed.objective
    with pytest.raises(parsgd.OptionError, match="labels="):
        run(Problem.from_torch(network(), PAIRS, loss), Synchronous(), 2, shards="label", **options)


def test_a_trained_part_that_arrives_in_eval_mode_gets_a_warning():
    pretrained = nn.Sequential(nn.Linear(5, 3), nn.Dropout()).double().eval()
    with pytest.warns(parsgd.ParsgdWarning, match="part 0 is in eval mode"):
        Problem.from_torch(nn.Sequential(pretrained), PAIRS, loss)


def falls(net, dataset, loss):
    rule = TorchOptimizer(lambda module: torch.optim.AdamW(module.parameters(), 1e-2))
    before = copy.deepcopy(net.state_dict())
    result = run(Problem.from_torch(net, dataset, loss), Synchronous(2, 8, rule=rule), 2, 15)
    assert all(torch.equal(x, before[name]) for name, x in net.state_dict().items())
    return result.objective < 0.5 * result.history.objective[0]


def test_an_autoencoder_and_a_model_with_two_inputs_need_no_wrapper():
    torch.manual_seed(0)
    coder = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 5))
    assert falls(coder, X.float(), lambda net, x: F.mse_loss(net(x), x))
    triples = [{"a": x, "b": x.flip(0), "y": x[:1] * x[4]} for x in X.float()]
    assert falls(
        nn.Bilinear(5, 5, 1), triples, lambda net, b: F.mse_loss(net(b["a"], b["b"]), b["y"])
    )


def test_a_hugging_face_model_needs_no_wrapper():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=12, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    texts = [{"input_ids": (k + torch.arange(8)) % 12} for k in range(64)]
    net = transformers.GPT2LMHeadModel(config)
    assert falls(net, texts, lambda net, batch: net(**batch, labels=batch["input_ids"]).loss)


def test_a_study_has_a_target_without_an_optimum_and_notices_another_loss(tmp_path):
    def study(loss, **options):
        given = Problem.from_torch(network(), PAIRS, loss, PAIRS, accuracy)
        strategies = [Sequential(8), Synchronous(1, 8)]
        options |= {"step": 0.1, "epochs": 8, "backend": Simulator(), "out": tmp_path}
        return parsgd.compare(given, strategies, 2, 3, **options)

    results = study(loss)
    serial = results.history().query("workers == 1 and epochs >= 4")
    assert results.study.reference.target_loss == serial.objective.max()
    assert results.table().reached[0] == 3 and "test accuracy" in repr(results)
    assert parsgd.Results.load(tmp_path).table().equals(results.table())
    named = study(loss, target_loss=0.6)
    row = named.table().iloc[1]
    assert 0 < row.speedup_low <= row.speedup <= row.speedup_high < math.inf
    assert "time to loss 0.6" in repr(named) and named.report(tmp_path / "report")
    count = len(list((tmp_path / "runs").iterdir()))
    study(lambda net, batch: F.cross_entropy(net(batch[0]), batch[1], label_smoothing=0.1))
    assert (count, len(list((tmp_path / "runs").iterdir()))) == (6, 12)


def test_a_plain_simulator_charges_for_a_convolutions_work_and_repeats():
    def seconds(side, backend=Simulator()):  # noqa: B008
        images = torch.zeros(16, 8, side, side)
        given = Problem.from_torch(
            nn.Conv2d(8, 8, 3), images, lambda net, x: net(x).square().mean()
        )
        return run(given, Sequential(8), 1, 1, 0.1, backend=backend).seconds

    assert seconds(66) == seconds(66) == pytest.approx(4 * seconds(34), rel=0.25)
    assert seconds(66, Simulator(read_seconds=0.5, write_seconds=0)) == 8


def test_a_stale_run_never_gets_a_larger_step_than_the_serial_one():
    given = Problem.from_torch(network(), PAIRS, loss)
    strategies = (
        parsgd.Hogwild(batch_size=8),
        parsgd.Master(batch_size=8),
        parsgd.ParameterServer(8),
    )
    serial = run(given, Sequential(8), 1, 1).settings["first_step"]
    steps = [run(given, s, 4, 1, backend=Simulator()).settings["first_step"] for s in strategies]
    assert max(steps) <= serial


def test_the_example_learns_a_text(tmp_path):
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog. " * 25)
    done = python(
        Path(__file__).parents[2] / "examples/char_gpt.py", tmp_path / "text", "--steps", 30
    )
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines() if "loss" in line]
    assert losses and losses[-1] < losses[0] - 1, done.stderr
