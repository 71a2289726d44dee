"""Claims about late gradients."""

import numpy as np
from scipy import stats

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
    parabola,
    regression,
    text,
    worst_error,
)
from parsgd import Adagrad, Hogwild, Locked, ParameterServer, Sequential, Simulator
from parsgd.schedules import Quadratic


@claim(
    "Levin and May 1976",
    "With delay τ, descent converges exactly when step·λ < 2·sin(π/(4τ+2)).",
    "For a random λ, the limit found by bisection is within 2% of it, for τ up to 31.",
    "No update is delayed.",
)
def delayed_descent(trial: Trial) -> Outcome:
    curvature, ax = np.random.default_rng(trial.seed).uniform(0.5, 4), trial.ax
    delays, limits, problem = np.array([0, 1, 4, 16, 31]), [], parabola(1000, curvature)
    for delay in delays.tolist():
        low, high, backend = 0.0, 3.0, Simulator(delay=0 if trial.is_control else delay)
        for _ in range(14):
            step = (low + high) / 2
            result = trial.run(problem, Hogwild(), 1, 100, step / curvature, backend=backend)
            low, high = (step, high) if result.objective < 1e-3 else (low, step)
        limits.append(low)
    theory, every = 2 * np.sin(np.pi / (4 * delays + 2)), np.linspace(0, 31, 200)
    ax.plot(delays, limits, label="measured", linestyle="", **MEASURED)
    ax.plot(every, 2 * np.sin(np.pi / (4 * every + 2)), label="theory", **THEORY)
    ax.set(xlabel="simulated delay", ylabel="largest stable step·λ", yscale="log")
    return (error := worst_error(limits, theory)) <= 0.02, f"largest error {error:.2%}"


@claim(
    "any asynchronous method",
    "Mean staleness is P − 1.",
    "Within 2% for P from 2 to 256.",
    "A lock covers the read and the write.",
)
def mean_staleness(trial: Trial) -> Outcome:
    counts, strategy = [2, 4, 16, 64, 256], Locked(reads=True) if trial.is_control else Hogwild()
    runs = (trial.run(text(trial.seed), strategy, p, 10, "auto", diagnose=True) for p in counts)
    means, theory = [result.diagnosis.mean_staleness for result in runs], np.subtract(counts, 1)
    trial.ax.loglog(counts, means, label="measured", linestyle="", **MEASURED)
    trial.ax.loglog(counts, theory, label="theory", **THEORY)
    trial.ax.set(xlabel="simulated workers", ylabel="mean staleness")
    return (error := worst_error(means, theory)) <= 0.02, f"largest error {error:.2%}"


@claim(
    "Niu et al. 2011",
    "Staleness costs more as Δ grows.",
    "The gap of 256 workers over one worker's, at one step, has a rank correlation of 0.8 with Δ, "
    "and at least doubles.",
    "There are 2 workers in place of 256.",
)
def overlap_and_staleness(trial: Trial) -> Outcome:
    problems = [text(trial.seed, 32_768, 5000, skew) for skew in (0, 0.5, 1, 1.5, 2)]
    deltas, counts = (
        [parsgd.inspect(p).delta for p in problems],
        (2 if trial.is_control else 256, 1),
    )
    many, one = np.array(
        [[trial.gap(p, Hogwild(), n, 2, Quadratic(2.0)) for p in problems] for n in counts]
    )
    trial.ax.loglog(deltas, costs := many / one, label="measured", **MEASURED)
    trial.ax.set(xlabel="Δ", ylabel="gap of 256 simulated workers over one's")
    rank, growth = stats.spearmanr(deltas, costs).statistic, costs[-1] / costs[0]
    holds = one.max() < TRAINED and rank >= 0.8 and growth >= 2
    return holds, f"correlation {rank:.2f}; grows {growth:.1f} times"


@claim(
    "Niu et al. 2011",
    "Locks catch up as a gradient gets expensive.",
    "On two real workers, Locked has under 90% of Hogwild's throughput at no added cost, and over "
    "90% at 30 µs.",
    "The lock also covers the gradient.",
    timed=True,
)
def locks_catch_up(trial: Trial) -> Outcome:
    X, y = parsgd.make_sparse(100_000, 500_000, 30, skew=0, seed=trial.seed)
    problem, ax = parsgd.Problem(X, y, "logistic", intercept=False), trial.ax
    costs, shares, rivals = [0, 3e-6, 3e-5], [], (Locked(reads=trial.is_control), Hogwild())
    for cost in costs:
        options = {"gradient_cost": cost, "backend": parsgd.Processes(), "max_seconds": 0.1}
        pairs = [
            [trial.run(problem, s, 2, 100, "auto", **options).throughput for s in rivals]
            for _ in range(3)
        ]
        shares.append(float(np.median(np.divide(*np.transpose(pairs)))))
    ax.plot(costs, shares, label="measured", **MEASURED)
    ax.set_xscale("symlog", linthresh=3e-6)
    ax.set(xlabel="seconds added to each gradient", xlim=(-5e-7, None))
    ax.set_ylabel("Locked's throughput over Hogwild's")
    return shares[0] < 0.9 < shares[-1], f"{shares[0]:.0%}, then {shares[-1]:.0%}"


@claim(
    "Dean et al. 2012",
    "Adagrad tolerates more workers than a fixed step.",
    "With steps tuned for one worker, Adagrad stays within 3 times its one-worker gap for more "
    "workers than SGD.",
    "SGD with another seed takes Adagrad's place.",
)
def downpour(trial: Trial) -> Outcome:
    problem, counts, tolerated, firsts = text(trial.seed), np.array([1, 16, 32, 64, 128]), [], []
    rules = parsgd.SGD() if trial.is_control else Adagrad(), parsgd.SGD()
    for seed, (rule, look) in enumerate(zip(rules, (MEASURED, RIVAL), strict=True)):
        alone, served = Sequential(16, rule=rule), ParameterServer(16, rule=rule)
        step = min(
            2.0 ** np.arange(-4, 6), key=lambda s: trial.gap(problem, alone, 1, 5, s, seed=9)
        )
        ends = np.array(
            [
                trial.gap(problem, served if p > 1 else alone, int(p), 5, step, seed=seed)
                for p in counts
            ]
        )
        tolerated.append(counts[np.logical_and.accumulate(ends <= 3 * ends[0])][-1])
        firsts.append(ends[0])
        trial.ax.loglog(counts, ends, label=f"{type(rule).__name__}, step {step:g}", **look)
    trial.ax.set(xlabel="simulated workers", ylabel="relative gap")
    holds = firsts[0] < TRAINED and tolerated[0] > tolerated[1]
    return holds, "Adagrad up to {} workers, SGD up to {}".format(*tolerated)


@claim(
    "Ho et al. 2013",
    "Under a bound s the lead never exceeds s, and waiting falls as s grows.",
    "No worker starts a batch more than s ahead, and waiting falls at every s.",
    "Job times are constant, so no worker gets ahead.",
)
def stale_synchronous(trial: Trial) -> Outcome:
    bounds, backend = [0, 2, 8, 32], Simulator("constant" if trial.is_control else "exponential")
    options = {"diagnose": True, "backend": backend}
    runs = [
        trial.run(text(trial.seed), ParameterServer(16, s), 8, 5, "auto", **options) for s in bounds
    ]
    leads = [result.diagnosis.reported["largest_lead"] for result in runs]
    waiting = [np.mean(result.diagnosis.waiting[:8]) / result.seconds for result in runs]
    trial.ax.plot(bounds, waiting, label="measured", **MEASURED)
    trial.ax.set(xlabel="bound", ylabel="share of simulated time spent waiting")
    holds = np.all(np.less_equal(leads, bounds)) and np.all(np.diff(waiting) < 0)
    measured = f"leads {', '.join(map(str, leads))}; waiting {waiting[0]:.0%} to {waiting[-1]:.0%}"
    return bool(holds), measured


@claim(
    "Mishchenko et al. 2022",
    "A delay-adaptive step removes the loss spikes from one very slow worker.",
    "In the median of 5 runs, the largest late gap over the median late gap is above 10 for SGD, "
    "and below 3 for the adaptive step.",
    "No worker is slow.",
)
def delay_adaptive(trial: Trial) -> Outcome:
    problem, spikes, ax = regression(trial.seed, noise=0.01), [], trial.ax
    backend = Simulator(stragglers=int(not trial.is_control), slowdown=3000)
    for rule, look in (parsgd.SGD(), RIVAL), (parsgd.DelayAdaptive(), MEASURED):
        # A spike comes from one late row, whose gradient may happen to be small.
        options = {"backend": backend, "checkpoints": 200}
        runs = [
            trial.run(problem, Hogwild(rule=rule), 4, 2, 0.005, seed=s, **options) for s in range(5)
        ]
        curves = np.array([gaps(problem, result) for result in runs])
        spikes.append(np.median(curves[:, 50:].max(1) / np.median(curves[:, 50:], 1)))
        samples, name = runs[0].history["samples"], type(rule).__name__
        ax.semilogy(samples, np.median(curves, 0), label=name, markersize=4, markevery=10, **look)
    ax.set(xlabel="samples of 4 simulated workers", ylabel="relative gap")
    holds = curves[:, -1].max() < TRAINED and spikes[0] > 10 and spikes[1] < 3
    return holds, "{:,.0f} for SGD, {:.1f} adaptive".format(*spikes)


@claim(
    "Mitliagkas et al. 2016",
    "With exponential job times, the mean path on a quadratic is heavy ball with momentum 1 − 1/P.",
    "The mean of 150 runs is within 0.05 of it throughout, starting from a distance of 1.",
    "One worker is held against the same curve.",
)
def implicit_momentum(trial: Trial) -> Outcome:
    workers, step, updates, ax = 16, 0.06, 200, trial.ax
    problem, paths = parabola(updates), list[float]()
    options = {"checkpoints": 20, "callback": lambda point: paths.append(point.weights[0])}
    for seed in range(150):
        trial.run(
            problem, Hogwild(), 1 if trial.is_control else workers, 1, step, seed=seed, **options
        )
    mean = np.reshape(paths, (150, -1)).mean(0)
    ball, velocity = [0.0], step  # every worker's first read is at the start
    for _ in range(updates):
        velocity += (step * (1 - ball[-1]) - velocity) / workers
        ball.append(ball[-1] + velocity)
    ax.plot(range(0, updates + 1, 10), mean, label="mean of runs", linestyle="", **MEASURED)
    ax.plot(ball, label="heavy ball", **THEORY)
    ax.set(xlabel="updates of 16 simulated workers", ylabel="weight")
    return (error := np.abs(mean - ball[::10]).max()) <= 0.05, f"largest difference {error:.3f}"


@claim(
    "Leblond et al. 2017",
    "At a constant step SAGA converges linearly, where SGD levels off.",
    "With 16 workers SAGA passes 1e-10 on a straight line (R² above 0.95), and SGD stays "
    "above 1e-4.",
    "SGD with half the step takes SAGA's place.",
)
def saga(trial: Trial) -> Outcome:
    problem, curves = text(trial.seed), []
    first = (parsgd.SGD(), 0.5) if trial.is_control else (parsgd.SAGA(), 1.0)
    for (rule, step), look in (first, MEASURED), ((parsgd.SGD(), 1.0), RIVAL):
        result = trial.run(problem, Hogwild(rule=rule), 16, 40, step, checkpoints=40)
        curves.append(gaps(problem, result))
        shown = np.ma.masked_less(curves[-1], 1e-12)
        trial.ax.semilogy(shown, label=type(rule).__name__, markersize=3, **look)
    trial.ax.set(xlabel="epochs of 16 simulated workers", ylabel="relative gap")
    falling = np.log(curves[0][curves[0] > 1e-11])
    fit = stats.linregress(np.arange(falling.size), falling).rvalue ** 2
    holds = curves[0][-1] < 1e-10 and fit > 0.95 and curves[1].min() > 1e-4
    lowest = max(curves[0][-1], 1e-12)
    return holds, f"R² {fit:.3f} down to {lowest:.0e}; SGD at {curves[1][-1]:.0e}"
