"""Claims about training when communication is dear."""

import functools
import itertools
import math
import types
from typing import Any

import numpy as np

import parsgd
from experiments.claims.common import (
    MEASURED,
    NEW_SEEDS,
    RIVAL,
    THEORY,
    TRAINED,
    Outcome,
    Trial,
    claim,
    gaps,
    text,
)
from experiments.display import LINES
from parsgd import Adam, DiLoCo, FedBuff, Federated, Gossip, PowerSGD, Simulator, Synchronous
from parsgd.schedules import Quadratic


def _cost_to(gap: float, problem: Any, result: Any, column: str) -> float:
    """The value of a column of the history from which the gap stays at most this."""
    above = np.flatnonzero(gaps(problem, result) > gap)
    return float([*result.history[column], math.inf][above[-1] + 1])


@functools.cache
def _dense(seed: int) -> parsgd.Problem:
    X, y = parsgd.make_dense(4096, 10, task="classification", noise=2.0, seed=seed)
    return parsgd.Problem(X, y, "logistic", 1e-2, dtype="float64")


@functools.cache
def _network(seed: int) -> parsgd.Problem:
    X = np.random.default_rng(seed).standard_normal((8000, 20))
    return parsgd.Problem(X, (X[:, :5] * X[:, 5:10]).argmax(1), "softmax", model=parsgd.MLP(32))


@claim(
    "Douillard et al. 2023",
    "DiLoCo comes near merging at every step with far fewer merges, and beats plain averaging.",
    "On a two-layer network with 8 workers and 160 rounds of 25 local steps of AdamW, it makes at "
    "least 95% of the progress of merging at every step, and more than averaging; each at its best "
    "of 4 steps.",
    "It has no outer momentum and an outer step of 1.",
    seeds=NEW_SEEDS,
)
def diloco(trial: Trial) -> Outcome:
    """Outer momentum needs many rounds to settle. OpenDiLoCo's runs have 176."""
    problem = _network(trial.seed)
    rule, steps = parsgd.AdamW(), [0.003, 0.01, 0.03, 0.1]
    outer = (0, 1) if trial.is_control else (0.9, 0.7)
    rivals: dict[str, Any] = {
        "DiLoCo": (DiLoCo(25, 8, *outer, rule=rule), MEASURED),
        "averaging": (Synchronous(25, 8, rule=rule), RIVAL),
        "every step": (Synchronous(1, 8, rule=rule), THEORY),
    }
    gains = []
    for name, (strategy, look) in rivals.items():
        ends = [trial.run(problem, strategy, 8, 32, Quadratic(step)).objective for step in steps]
        trial.ax.semilogx(steps, ends, label=name, **look)
        gains.append(problem.objective() - min(ends))
    trial.ax.set(xlabel="first step of 8 simulated workers", ylabel="objective after 32 epochs")
    holds = gains[2] > problem.objective() / 2 and gains[0] > max(gains[1], 0.95 * gains[2])
    return holds, f"{gains[0] / gains[2]:.1%} of the progress; averaging {gains[1] / gains[2]:.1%}"


@claim(
    "Douillard et al. 2025",
    "Streaming DiLoCo hides its transfers behind a delay of a few steps, at little cost in loss.",
    "With 8 workers, 2 fragments in 48 local steps, and a link on which a fragment takes 5 steps, "
    "a delay of 5 brings the time within 2% of that with free links. It makes at least 97% of "
    "plain DiLoCo's progress; each at its best of 3 steps.",
    "There is no delay.",
)
def streaming_diloco(trial: Trial) -> Outcome:
    problem, delay, row_seconds = _network(trial.seed), 0 if trial.is_control else 5, 1e-4
    fragment = 4 * max(at.stop for at, _ in problem.layout.values()) / 2  # bytes
    costs: dict[str, Any] = {"read_seconds": row_seconds, "write_seconds": 0}
    backend = Simulator(**costs, bandwidth=2 * 7 / 8 * fragment / (5 * 8 * row_seconds))
    rivals = {
        "streaming": (DiLoCo(48, 8, fragments=2, delay=delay, mixing=0.5), MEASURED),
        "DiLoCo": (DiLoCo(48, 8), RIVAL),
    }
    best, options = [], {"backend": backend, "checkpoints": 16}
    for name, (strategy, look) in rivals.items():
        steps = [Quadratic(step) for step in (0.003, 0.01, 0.03)]
        results = [trial.run(problem, strategy, 8, 64, step, **options) for step in steps]
        best.append(min(results, key=lambda result: result.objective))
        trial.ax.plot(
            best[-1].history["seconds"], best[-1].history["objective"], label=name, **look
        )
    trial.ax.set(xlabel="simulated seconds of 8 workers", ylabel="objective")
    ours, theirs = (problem.objective() - result.objective for result in best)
    times = [result.seconds / (64 * problem.rows / 8 * row_seconds) for result in best]
    holds = theirs > problem.objective() / 2 and times[0] < 1.02 and ours >= 0.97 * theirs
    return holds, (
        f"{times[0]:.2f} times the computing, for DiLoCo's {times[1]:.2f}; "
        f"{ours / theirs:.1%} of the progress"
    )


@claim(
    "Reddi et al. 2021",
    "After as many rounds, FedAdam is ahead of FedAvg on uneven clients with rare features.",
    "With 8 of 32 clients on Dirichlet(0.5) shards of text, its gap after 128 rounds is below "
    "FedAvg's; each at its best of 9 pairs of a client's and a server's step.",
    "The features are dense and alike.",
    seeds=NEW_SEEDS,
)
def fedadam(trial: Trial) -> Outcome:
    problem = _dense(trial.seed) if trial.is_control else text(trial.seed)
    # Each grid has that method's best pair for text at its centre.
    rivals: dict[str, Any] = {
        "FedAdam": (Adam(0.9, 0.99, 1e-3), [0.15, 0.3, 0.6], [1 / 32, 1 / 8, 1 / 2], MEASURED),
        "FedAvg": (None, [2, 4, 8], [0.5, 2, 8], RIVAL),
    }
    ends, options = [], {"shards": parsgd.Dirichlet(0.5), "checkpoints": 16}
    for name, (rule, server_steps, steps, look) in rivals.items():
        steps = [0.003, 0.01, 0.03] if trial.is_control else steps
        epochs, results = 128 * 8 * 32 // problem.rows, []
        for server_step, step in itertools.product(server_steps, steps):
            strategy = Federated(8, 32, server_rule=rule, server_step=server_step)
            results.append(trial.run(problem, strategy, 32, epochs, Quadratic(step), **options))
        best = min(results, key=lambda result: gaps(problem, result)[-1])
        ends.append(gaps(problem, best)[-1])
        trial.ax.semilogy(best.history["rounds"], gaps(problem, best), label=name, **look)
    trial.ax.set(xlabel="rounds of 8 of 32 simulated clients", ylabel="relative gap")
    return ends[0] < min(TRAINED, ends[1]), f"{ends[0]:.1e} against {ends[1]:.1e}"


@claim(
    "Nguyen et al. 2022",
    "FedBuff reaches a target sooner than FedAvg when job times are heavy-tailed.",
    "With 32 busy clients and a buffer of 10, it reaches a gap of 0.05 in at most 2/3 of the time; "
    "each at its best of 4 steps.",
    "Job times are constant.",
)
def fedbuff(trial: Trial) -> Outcome:
    problem, seconds = text(trial.seed), []
    backend = Simulator("constant" if trial.is_control else "heavy-tailed", tail=1.2)
    options = {"backend": backend, "checkpoints": 128, "spacing": "log"}
    for strategy, look in (FedBuff(10, 1, 64), MEASURED), (Federated("all", 1, 64), RIVAL):
        results = [
            trial.run(problem, strategy, 32, 24, step, **options) for step in (16, 32, 64, 128)
        ]
        best = min(results, key=lambda result: _cost_to(TRAINED, problem, result, "seconds"))
        seconds.append(_cost_to(TRAINED, problem, best, "seconds"))
        curve = best.history["seconds"][1:], gaps(problem, best)[1:]
        trial.ax.loglog(*curve, label=type(strategy).__name__, markersize=2, **look)
    trial.ax.set(xlabel="simulated seconds", ylabel="relative gap")
    holds = seconds[0] < math.inf and seconds[0] <= 2 / 3 * seconds[1]
    return holds, f"{seconds[0] / seconds[1]:.2f} of the time"


@claim(
    "Lian et al. 2017",
    "Gossip beats all-reduce in time where latency is high, and disagrees more on a sparser graph.",
    "With 32 workers and a latency of 1 ms, a ring reaches a gap of 0.05 in at most half of the "
    "time. The disagreement rises from the exponential graph to the torus to the ring.",
    "Communication is free, and job times are constant.",
)
def gossip(trial: Trial) -> Outcome:
    problem = text(trial.seed)
    options = {"backend": Simulator(latency=0 if trial.is_control else 1e-3), "checkpoints": 32}
    strategies = {"all-reduce": Synchronous(16)}
    graphs = {name: Gossip(name, 16) for name in ("exponential", "torus", "ring")}
    results = {
        n: trial.run(problem, s, 32, 8, 4.0, **options) for n, s in (strategies | graphs).items()
    }
    for (name, result), line in zip(results.items(), LINES, strict=False):
        curve = result.history["seconds"][1:], gaps(problem, result)[1:]
        trial.ax.loglog(*curve, line, markersize=4, markevery=3, label=name)
    trial.ax.set(xlabel="simulated seconds", ylabel="relative gap of the workers' mean")
    ring, merged = (
        _cost_to(TRAINED, problem, results[n], "seconds") for n in ("ring", "all-reduce")
    )
    spreads = [results[name].history["disagreement"].mean() for name in graphs]
    holds = ring < math.inf and ring <= merged / 2 and spreads == sorted(spreads)
    return (
        holds,
        f"{ring / merged:.2f} of the time; disagreement {spreads[2] / spreads[0]:.1f} times",
    )


@claim(
    "Nedić et al. 2017",
    "Gradient tracking reaches the optimum at a constant step on uneven shards, unlike gossip.",
    "With full gradients on a ring of 8 shards by label, it reaches a gap of 1e-8, and gossip "
    "at the same step stays above 1e-5.",
    "Neither run tracks.",
)
def gradient_tracking(trial: Trial) -> Outcome:
    problem, ends = _dense(trial.seed), []
    for tracking, name, look in (
        (not trial.is_control, "tracking", MEASURED),
        (False, "gossip", RIVAL),
    ):
        strategy = Gossip("ring", 1, problem.rows // 8, tracking)
        result = trial.run(problem, strategy, 8, 200, 1.0, shards="label", checkpoints=20)
        found = abs(gaps(problem, result))  # rounding can leave a run just below the optimum
        ends.append(found[-1])
        trial.ax.semilogy(result.history["epochs"], found.clip(1e-16), label=name, **look)
    trial.ax.set(xlabel="rounds of 8 simulated workers", ylabel="relative gap")
    return ends[0] < 1e-8 and ends[1] > 1e-5, f"{ends[0]:.0e} against {ends[1]:.1e}"


@claim(
    "Vogels et al. 2019",
    "PowerSGD merges by all-reduce, so unlike top-k its time does not grow with the workers.",
    "From 4 to 32 workers, a round's time grows under 1.5 times, and top-k's over 5 times. With 32 "
    "workers, rank 2 sends under a fifth of the weights and reaches a gap of 0.05.",
    "Its factors are gathered, as top-k's messages are.",
)
def powersgd(trial: Trial) -> Outcome:
    class Gathered(parsgd.Compressor):
        def start(self, layout: Any, rng: Any) -> Any:
            own = PowerSGD().start(layout, rng)
            return types.SimpleNamespace(encode=own.encode, decode=own.decode)

    rng, counts = np.random.default_rng(trial.seed), [4, 8, 16, 32]
    X = rng.standard_normal((8192, 40))
    y = (X @ rng.standard_normal((40, 20)) / 3 + rng.gumbel(size=(8192, 20))).argmax(1)
    problem, growths, last = parsgd.Problem(X, y, "softmax", 1e-3), [], []
    ours = Gathered() if trial.is_control else PowerSGD()
    for name, compress, look in ("PowerSGD", ours, MEASURED), ("top-k", parsgd.TopK(0.085), RIVAL):
        strategy, options = (
            Synchronous(1, 8, compress=compress),
            {"backend": Simulator(bandwidth=1e6)},
        )
        results = [trial.run(problem, strategy, p, 4, Quadratic(2), **options) for p in counts]
        each = [result.seconds / result.history["rounds"].iloc[-1] for result in results]
        trial.ax.loglog(counts, each, label=name, **look)
        growths.append(each[-1] / each[0])
        last.append(results[-1])
    trial.ax.set(xlabel="simulated workers", ylabel="simulated seconds for a round")
    end = last[0].history.iloc[-1]
    share, gap = end["bytes"] / end["rounds"] / 32 / (4 * 41 * 20), gaps(problem, last[0])[-1]
    holds = growths[0] < 1.5 and growths[1] > 5 and share < 0.2 and gap < TRAINED
    return holds, f"{growths[0]:.2f} times against {growths[1]:.1f}; a gap of {gap:.1e}"
