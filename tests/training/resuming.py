"""Runs that are stopped and continued. As a script, it continues many of them in a new process."""

import dataclasses
import json
import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import problem, vector

import parsgd
from parsgd import Processes, Simulator, faults, merges, run

COSTLY = Simulator(
    "exponential", latency=3e-8, bandwidth=2e9, miss_seconds=2e-8, handoff=1e-8, merge_seconds=1e-9
)
VARIANTS = [
    parsgd.Sequential(rule=parsgd.SAGA()),
    parsgd.Sequential(7, rule=parsgd.Adam()),
    parsgd.Synchronous(1, 4, rule=parsgd.Adam()),
    parsgd.Synchronous("all"),
    parsgd.Synchronous(9, merge="sum", compress=parsgd.Quantize(4)),
    parsgd.Synchronous(1, 4, compress=parsgd.RandomK(0.5)),
    parsgd.Synchronous(9, merge=merges.Bucketed(merges.CenteredClip(), 2)),
    parsgd.DiLoCo(14, fragments=2, delay=5, mixing=0.5),
    parsgd.DiLoCo(14, fragments=2, delay=5, compress=parsgd.TopK(0.5), merge=merges.Median()),
    parsgd.Gossip("one-peer", 7, tracking=True),
    parsgd.CurvatureMerge(9, rule=parsgd.SAGA()),
    parsgd.Federated(2, 7, server_rule=parsgd.Adam(), dropout=0.2, rule=parsgd.Adagrad()),
    parsgd.FedBuff(2, 7, compress=parsgd.TopK(0.5)),
    parsgd.ParameterServer(4, rule=parsgd.DelayCompensated()),
    parsgd.BackupWorkers(1, 4),
    parsgd.Ringmaster(2, 4),
    parsgd.BufferedHogwild(4, rule=parsgd.Adagrad()),
    parsgd.Hogwild(batch_size=4),
    parsgd.Locked(reads=True, rule=parsgd.SAGA()),
    parsgd.Master(2, 3),
    parsgd.Cyclades(16),
]
STRATEGIES = [kind() for kind in parsgd.strategies.BUILT_IN] + VARIANTS


def repeats_on_processes(strategy):
    if not strategy.in_rounds:
        return isinstance(strategy, parsgd.Cyclades)
    return not strategy.has_server or isinstance(strategy, parsgd.Federated)


@dataclasses.dataclass
class Case:
    strategy: object
    backend: object = COSTLY
    options: dict = dataclasses.field(default_factory=dict)

    def __str__(self):
        return f"{self.strategy}-{type(self.backend).__name__}-{self.options}"

    def run(self, **more):
        workers = 3 if self.strategy is None or self.strategy.parallel else 1
        options = {"epochs": 6, "checkpoints": 13, "backend": self.backend} | self.options | more
        given = problem(301, loss=options.pop("loss", "logistic"), l2=0.01)
        with warnings.catch_warnings(action="ignore", category=parsgd.ParsgdWarning):
            return run(given, self.strategy, workers, **options)


CASES = [Case(strategy, options={"diagnose": True}) for strategy in STRATEGIES]
CASES += [Case(s, Processes()) for s in STRATEGIES if repeats_on_processes(s)]
CASES += [
    Case(parsgd.Hogwild(), Simulator(delay=5)),
    Case(parsgd.Hogwild(), Simulator("heavy-tailed", stragglers=1), {"average_from": 1}),
    Case(parsgd.Newton(), options={"loss": "hinge", "epochs": 30}),
    Case(parsgd.Synchronous(7), options={"faults": faults.Crash(1, 0.7, 3.1)}),
    Case(parsgd.Synchronous(1, 3), Processes(), {"faults": faults.LittleIsEnough(1)}),
    Case(parsgd.Federated(), options={"shards": parsgd.Dirichlet(0.5)}),
    Case(parsgd.Synchronous(7), options={"tolerance": 1e-3, "epochs": 50}),
]


def outcome(result):
    """All that must be equal, as text. Only a simulator's clock repeats."""
    history = result.history if result.simulated else result.history.drop(columns="seconds")
    diagnosis = result.diagnosis and result.diagnosis.to_record()
    found = [vector(result).tolist(), history.to_dict("list"), result.status, result.computed]
    return json.dumps([*found, diagnosis, result.settings], default=repr)


def after(checkpoints):
    """A callback that stops the run at the n-th checkpoint that it sees."""
    seen = []
    return lambda checkpoint: seen.append(0) or len(seen) >= checkpoints


if __name__ == "__main__":
    for folder in sorted(Path(sys.argv[1]).iterdir()):
        (folder / "outcome").write_text(outcome(CASES[int(folder.name)].run(resume=folder)))
