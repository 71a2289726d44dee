"""Claims about training when communication is dear."""

import functools
import math
import types
from typing import Any

import numpy as np

import parsgd
from experiments.claims.common import (
    MEASURED,
    RIVAL,
    THEORY,
    TRAINED,
    Outcome,
    Trial,
    claim,
    gaps,
    text,
)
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


@claim(
    "Douillard et al. 2023",
    "DiLoCo comes near merging at every step for a fraction of the bytes, and beats plain averaging.",
    "With 8 workers and 16 local steps of AdamW, its gap is within twice that of merging at every "
    "step, for at most 1/15 of the bytes, and below that of averaging; each at its best of 5 steps.",
    "It has no outer momentum and an outer step of 1.",
)
def diloco(trial: Trial) -> Outcome:
    problem, rule, steps = text(trial.seed), parsgd.AdamW(weight_decay=0), [0.01, 0.03, 0.1, 0.3, 1]
    outer = (0, 1) if trial.is_control else (0.9, 0.7)
    rivals = {
        "DiLoCo": (DiLoCo(16, 8, *outer, rule=rule), MEASURED),
        "averaging": (Synchronous(16, 8, rule=rule), RIVAL),
        "every step": (Synchronous(1, 8, rule=rule), THEORY),
    }
    ends, sent = [], []
    for name, (strategy, look) in rivals.items():
        results = [trial.run(problem, strategy, 8, 8, Quadratic(step)) for step in steps]
        found = [gaps(problem, result)[-1] for result in results]
        trial.ax.loglog(steps, found, label=name, **look)
        ends.append(min(found))
        # A gradient is sent without its zeros, so the vectors are counted.
        sent.append(results[0].history["rounds"].iloc[-1])
    trial.ax.set(xlabel="first step of 8 simulated workers", ylabel="relative gap after 8 epochs")
    holds = ends[0] < min(TRAINED, ends[1], 2 * ends[2]) and 15 * sent[0] <= sent[2]
    return holds, f"{ends[0]:.1e}; averaging {ends[1]:.1e}; every step {ends[2]:.1e}"


@claim(
    "Reddi et al. 2021",
    "FedAdam needs fewer rounds than FedAvg on uneven clients with rare features.",
    "With 32 clients on Dirichlet(0.5) shards of text, it reaches a gap of 0.05 in at most 2/3 of "
    "the rounds; each at its best of 9 pairs of a client's and a server's step.",
    "The features are dense and alike.",
)
def fedadam(trial: Trial) -> Outcome:
    problem = _dense(trial.seed) if trial.is_control else text(trial.seed)
    client_steps = [0.01, 0.03, 0.1] if trial.is_control else [0.1, 0.3, 1]
    rivals = {
        "FedAdam": (Adam(0.9, 0.99, 1e-3), [0.1, 0.3, 1], MEASURED),
        "FedAvg": (None, [1, 2, 4], RIVAL),
    }
    rounds, options = [], {"shards": parsgd.Dirichlet(0.5), "checkpoints": 64}
    for name, (rule, server_steps, look) in rivals.items():
        strategies = [Federated(8, 32, server_rule=rule, server_step=s) for s in server_steps]
        epochs = 64 * 8 * 32 // problem.rows * 2
        results = [
            trial.run(problem, s, 32, epochs, step, **options)
            for s in strategies
            for step in client_steps
        ]
        best = min(results, key=lambda result: _cost_to(TRAINED, problem, result, "rounds"))
        rounds.append(_cost_to(TRAINED, problem, best, "rounds"))
        trial.ax.semilogy(
            best.history["rounds"], gaps(problem, best), label=name, markersize=3, **look
        )
    trial.ax.set(xlabel="rounds of 8 of 32 simulated clients", ylabel="relative gap")
    holds = rounds[0] < math.inf and rounds[0] <= 2 / 3 * rounds[1]
    return holds, f"{rounds[0]:.0f} rounds against {rounds[1]:.0f}".replace("inf", "over 128")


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
    for name, result in results.items():
        trial.ax.loglog(result.history["seconds"][1:], gaps(problem, result)[1:], label=name)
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
    "Gradient tracking reaches the optimum at a constant step on uneven shards, where gossip stalls.",
    "With full gradients on a ring of 8 shards by label, it reaches a gap of 1e-8, and gossip at the "
    "same step stays above 1e-5.",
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
        ends.append((found := gaps(problem, result))[-1])
        trial.ax.semilogy(result.history["epochs"], found.clip(1e-16), label=name, **look)
    trial.ax.set(xlabel="rounds of 8 simulated workers", ylabel="relative gap")
    return ends[0] < 1e-8 and ends[1] > 1e-5, f"{abs(ends[0]):.0e} against {ends[1]:.1e}"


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
        results = [trial.run(problem, strategy, p, 4, Quadratic(1), **options) for p in counts]
        each = [result.seconds / result.history["rounds"].iloc[-1] for result in results]
        trial.ax.loglog(counts, each, label=name, **look)
        growths.append(each[-1] / each[0])
        last.append(results[-1])
    trial.ax.set(xlabel="simulated workers", ylabel="simulated seconds for a round")
    end = last[0].history.iloc[-1]
    share, gap = end["bytes"] / end["rounds"] / 32 / (4 * 41 * 20), gaps(problem, last[0])[-1]
    holds = growths[0] < 1.5 and growths[1] > 5 and share < 0.2 and gap < TRAINED
    return holds, f"{growths[0]:.2f} times against {growths[1]:.1f}; a gap of {gap:.1e}"
