"""A PyTorch run goes on with its optimisers, its buffers and its random numbers."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import python

import parsgd
from parsgd import Processes, Simulator, TorchOptimizer

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 4, sparse=True)
        self.layers = nn.Sequential(
            nn.Linear(4, 12), nn.BatchNorm1d(12), nn.Dropout(0.2), nn.Linear(12, 9)
        )
        self.calls, self.recent, self.noise = 0, [], torch.Generator().manual_seed(1)

    def forward(self, words):
        x = self.words(words)
        if self.training:
            self.calls += 1
            self.recent = [*self.recent[-1:], x.detach().mean(0)]
            x = x + sum(self.recent) + torch.randn(4, generator=self.noise) / self.calls
        return self.layers(x)


def two_optimisers(net):
    return [
        torch.optim.AdamW(net.layers.parameters(), 0.01),
        torch.optim.SGD(net.words.parameters(), 0.05, momentum=0.5),
    ]


def train(strategy, backend, **more):
    torch.manual_seed(0)
    items = torch.utils.data.TensorDataset(words := torch.randint(20, (120,)), words % 9)
    problem = parsgd.Problem.from_torch(
        Net(), items, lambda net, b: F.cross_entropy(net(b[0]), b[1]), items
    )
    workers = 2 if strategy.parallel else 1
    return parsgd.run(problem, strategy, workers, 3, 0.01, backend=backend, checkpoints=7, **more)


OWN, UNEVEN = TorchOptimizer(two_optimisers), Simulator("exponential", latency=1e-5)
CASES = [
    (parsgd.Sequential(8, rule=OWN), Processes()),
    (parsgd.Synchronous(1, 8, rule=OWN, compress=parsgd.PowerSGD(1)), Processes()),
    (parsgd.DiLoCo(6, 8, rule=OWN, fragments=2, delay=1), Processes()),
    (parsgd.Federated("all", 2, 8, rule=OWN, server_rule=TorchOptimizer(two_optimisers)), UNEVEN),
    (parsgd.Scaffold("all", 2, 8), UNEVEN),
    (parsgd.ParameterServer(8, rule=OWN), UNEVEN),
    (parsgd.BackupWorkers(1, 8, rule=parsgd.Adam()), UNEVEN),
    (parsgd.Hogwild(batch_size=8, rule=parsgd.Adam()), UNEVEN),
    (parsgd.Master(batch_size=8, rule=OWN), UNEVEN),
]


@pytest.mark.parametrize(("strategy", "backend"), CASES, ids=lambda x: type(x).__name__)
def test_many_stops_change_nothing(strategy, backend, tmp_path):
    whole = train(strategy, backend)
    results = [
        train(strategy, backend, resume=tmp_path, callback=lambda c: True) for _ in range(12)
    ]
    assert results[1].samples < whole.samples
    kept = [name for name in whole.history if whole.simulated or name != "seconds"]
    assert results[-1].history[kept].equals(whole.history[kept])
    assert results[-1].parameters.keys() == whole.parameters.keys()
    for name, values in whole.parameters.items():
        np.testing.assert_array_equal(results[-1].parameters[name], values)


def test_other_settings_of_the_optimiser_are_another_run(tmp_path):
    def with_decay(decay):
        rule = TorchOptimizer(
            lambda net: torch.optim.AdamW(net.layers.parameters(), weight_decay=decay)
        )
        return train(parsgd.Sequential(8, rule=rule), Processes(), resume=tmp_path)

    with_decay(0.1)
    with pytest.raises(parsgd.OptionError, match="its optimiser"):
        with_decay(0.2)


def test_the_gpt_example_goes_on_in_a_new_process(tmp_path):
    text = "".join(np.random.default_rng(0).choice(list("abcdefg \n"), 5000))
    (path := tmp_path / "text.txt").write_text(text)
    (script := tmp_path / "script.py").write_text(f"""
import os, signal, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from examples import char_gpt

def report(checkpoint):
    print("loss", repr(checkpoint.metrics["test_loss"]))
    if os.environ.get("STOP") and checkpoint.samples == 6 * char_gpt.BATCH:
        os.kill(os.getpid(), signal.SIGTERM)

char_gpt.report = report
char_gpt.main()
""")

    def losses(*more, **environment):
        command = script, path, "--steps", "20", "--workers", "2", *more
        done = python(*command, timeout=400, env=os.environ | environment)
        return [line for line in done.stdout.splitlines() if line.startswith("loss")]

    first = losses("--resume", tmp_path / "state", STOP="1")
    second, whole = losses("--resume", tmp_path / "state"), losses()
    assert len(first) == 4 and len(whole) == 11 and first + second == whole
