"""Claims about workers that lie or leave, and about runs that stop."""

import tempfile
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
    regression,
    text,
)
from experiments.display import LINES
from parsgd import DiLoCo, Synchronous, faults, merges
from parsgd.schedules import Quadratic


@claim(
    "Yin et al. 2018; Blanchard et al. 2017",
    "Robust merges survive a flipped sign that the mean does not.",
    "3 of 12 workers send minus 4 times the honest mean. The median, the trimmed mean, Krum, the "
    "geometric median and centred clipping all reach a gap of 0.05, and the mean stays above 0.5.",
    "No worker is faulty.",
)
def robust_merges(trial: Trial) -> Outcome:
    problem, fault = regression(trial.seed), None if trial.is_control else faults.SignFlip(3, 4)
    robust = merges.Median(), merges.TrimmedMean(3), merges.Krum(3), merges.GeometricMedian()
    ends = []
    for merge, line in zip([merges.Mean(), *robust, merges.CenteredClip()], LINES, strict=True):
        strategy = Synchronous(1, 16, merge)
        result = trial.run(problem, strategy, 12, 8, Quadratic(0.2), faults=fault, checkpoints=16)
        ends.append((found := gaps(problem, result))[-1])
        trial.ax.semilogy(result.history["epochs"], found, line, markersize=3, label=repr(merge))
    trial.ax.set(xlabel="epochs of 12 simulated workers", ylabel="relative gap", ylim=(None, 100))
    return max(ends[1:]) < TRAINED and ends[
        0
    ] > 0.5, f"at most {max(ends[1:]):.1e}; the mean {ends[0]:.1e}"


@claim(
    "Karimireddy, He and Jaggi 2022",
    "On uneven shards a mimic costs Krum and the median much, and buckets win part of it back.",
    "On digits, 20 workers have shards by label and 5 mimic. After 600 steps, Krum's and the "
    "median's test accuracy are each 10 points below the mean's, and 5 points higher with buckets "
    "of 2.",
    "The shards are random.",
)
def bucketing(trial: Trial) -> Outcome:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    test, train = np.split(np.random.default_rng(trial.seed).permutation(y.size), [497])
    # As in the paper, the honest workers have every class. The rows of the others are never used.
    honest, faulty = np.split(train, [1200])
    honest = honest if trial.is_control else honest[np.argsort(y[honest], kind="stable")]
    rows, shards = np.append(honest, faulty), np.repeat(range(25), [60] * 20 + [20] * 5)
    tests = X[test] / 16, y[test]
    problem = parsgd.Problem(X[rows] / 16, y[rows], "softmax", model=parsgd.MLP(32), test=tests)

    def accuracy(merge: Any) -> float:
        options = {"shards": shards, "faults": faults.Mimic(5)}
        epochs = 600 * 25 * 13 // rows.size
        return trial.run(
            problem, Synchronous(1, 13, merge), 25, epochs, 0.1, **options
        ).test_accuracy

    kinds = {
        "mean": merges.Mean(),
        "Krum": merges.Krum(5),
        "median": merges.Median(),
        "geometric\nmedian": merges.GeometricMedian(8),
        "clipping": merges.CenteredClip(),
    }
    plain = 100 * np.array([accuracy(merge) for merge in kinds.values()])
    bucketed = 100 * np.array([accuracy(merges.Bucketed(merge, 2)) for merge in kinds.values()])
    trial.ax.plot(list(kinds), plain, label="alone", linestyle="", **RIVAL)
    trial.ax.plot(list(kinds), bucketed, label="in buckets of 2", linestyle="", **MEASURED)
    trial.ax.set(xlabel="merge of 25 simulated workers", ylabel="test accuracy in %", ylim=(0, 100))
    holds = (
        plain[0] > 85 and max(plain[1:3]) < plain[0] - 10 and min(bucketed[1:3] - plain[1:3]) > 5
    )
    return holds, (
        f"the mean {plain[0]:.0f}%; Krum {plain[1]:.0f}%, and {bucketed[1]:.0f}% with buckets; the "
        f"median {plain[2]:.0f}%, and {bucketed[2]:.0f}%"
    )


@claim(
    "torchft",
    "Workers that leave and come back do no lasting harm.",
    "On 8 shards by label, 3 workers are away from epoch 2 to epoch 6 of 20. Meanwhile the gap is "
    "at least twice that of a run with no fault, and at the end at most 1.5 times.",
    "They never come back.",
)
def coming_back(trial: Trial) -> Outcome:
    problem, found = regression(trial.seed), []
    crash = faults.Crash(3, at=2, back=None if trial.is_control else 6)
    for fault, name, look in (crash, "3 workers leave", MEASURED), (None, "no fault", THEORY):
        options = {"faults": fault, "shards": "label", "checkpoints": 20}
        result = trial.run(problem, Synchronous(4, 8), 8, 20, Quadratic(0.05), **options)
        found.append(gaps(problem, result))
        trial.ax.semilogy(result.history["rounds"], found[-1], label=name, **look)
    trial.ax.set(xlabel="rounds of 8 simulated workers", ylabel="relative gap")
    away, end = (found[0][epoch] / found[1][epoch] for epoch in (5, 20))
    holds = found[1][-1] < TRAINED and away >= 2 and end <= 1.5
    return holds, f"{away:,.1f} times while they are away, and {end:.2f} at the end"


@claim(
    "parsgd",
    "A run that goes on from its saved state is the run that was never stopped.",
    "Streaming DiLoCo is stopped after 3 of 8 epochs. With `resume`, every later objective equals "
    "that of the whole run.",
    "It goes on from its weights alone, with `initial`.",
)
def resuming(trial: Trial) -> Outcome:
    problem, strategy = text(trial.seed), DiLoCo(50, 4, fragments=2, delay=5)

    def train(epochs: int, **options: Any) -> Any:
        return trial.run(
            problem, strategy, 4, epochs, Quadratic(0.02), checkpoints=epochs, **options
        )

    with tempfile.TemporaryDirectory() as folder:
        first = train(8, resume=folder, callback=lambda checkpoint: checkpoint.epochs >= 3)
        second = train(5, initial=first) if trial.is_control else train(8, resume=folder)
    ours, whole = gaps(problem, second)[-5:], gaps(problem, train(8))
    trial.ax.semilogy(whole, label="never stopped", **THEORY)
    trial.ax.semilogy(range(4, 9), ours, label="continued", linestyle="", **MEASURED)
    trial.ax.set(xlabel="epochs of 4 simulated workers", ylabel="relative gap")
    apart = float(abs(ours - whole[-5:]).max())
    return apart == 0, f"the largest difference is {apart:g}"
