"""Every two features meet in some run, which reaches the optimum or is refused in words."""

import dataclasses

import numpy as np
import pytest
from combinations import CHOICES, Combination, all_pairs, refusal
from linear_problems import objective, problem_of, warm_start

import parsgd

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")

WORKERS, EPOCHS, TOLERANCE = 8, 200, 5e-3
BESIDE_THE_OPTIMUM = 0.5
TRAINED, REFUSED = all_pairs()


def known_limit(c):
    """For a method that is known not to converge, words of the reason that its user is given."""
    if not c.strategy.parallel or isinstance(c.strategy, parsgd.SampleStrategy):
        return None
    if c.shards == "random":
        return None
    if c.strategy.has_server and not isinstance(c.strategy, parsgd.Federated):
        # It takes updates as they come, and the user has tied each row to one worker.
        return "quicker workers count for more"
    if isinstance(c.rule, parsgd.Adagrad | parsgd.Adam) and c.strategy != parsgd.Synchronous(1, 4):
        # Each worker's steps are divided by the size of its own gradients, as in a vote.
        return "adapts to that worker's own rows"
    return None


def train(c, problem, epochs=EPOCHS):
    changes = {"compress": c.compress} if c.compress else {}
    if c.objective != "compiled" and getattr(c.strategy, "batch_size", None) == 1:
        changes["batch_size"] = 15  # single rows would take minutes
    strategy = dataclasses.replace(c.strategy, rule=c.rule, **changes)
    backend, workers = parsgd.Simulator(), WORKERS
    if c.workers == "stragglers":
        backend = parsgd.Simulator("exponential", stragglers=2, slowdown=10)
    if c.backend == "processes":
        backend, workers = parsgd.Processes(), WORKERS // 2
    initial = warm_start(c) if c.start == "warm" else None
    options = {"shards": c.shards, "initial": initial, "backend": backend, "checkpoints": 1}
    return parsgd.run(problem, strategy, workers if strategy.parallel else 1, epochs, **options)


def gap(c, result):
    plain = problem_of(c._replace(model="built-in", objective="compiled"))
    best, found = parsgd.optimum(plain).objective, objective(c, result)
    assert result.objective == pytest.approx(found, rel=1e-4)
    return (found - best) / (plain.objective() - best)


@pytest.mark.slow
@pytest.mark.parametrize("c", TRAINED, ids=str)
def test_it_reaches_the_optimum(c):
    problem = problem_of(c)
    result = train(c, problem)
    assert result.status == "finished"
    print("GAP", gap(c, result), bool(known_limit(c)), c)
    if words := known_limit(c):
        assert words in result.message and -1e-3 < gap(c, result) < BESIDE_THE_OPTIMUM
        return
    if gap(c, result) >= TOLERANCE or result.message:
        # More epochs help a slow method, such as gradient descent, but not a biased one.
        result = train(c, problem, 5 * EPOCHS)
    assert -1e-3 < gap(c, result) < TOLERANCE and not result.message


def _marked(c):
    needs_torch = c.objective != "compiled" and c.model == "built-in"
    return pytest.param(c, marks=[pytest.mark.slow] * needs_torch)


@pytest.mark.parametrize("c", list(map(_marked, REFUSED)), ids=str)
def test_it_is_refused_in_words(c):
    with pytest.raises(parsgd.OptionError, match=refusal(c)):
        train(c, problem_of(c))


@pytest.mark.slow
@pytest.mark.parametrize("workers", CHOICES.workers)
@pytest.mark.parametrize("strategy", [s for s in CHOICES.strategy if s.has_server], ids=repr)
def test_under_a_server_every_row_counts_equally(strategy, workers):
    c = Combination(strategy, workers=workers)
    assert gap(c, train(c, problem_of(c))) < TOLERANCE


EXACT = [Combination(s, parsgd.SAGA(), rows="sparse", penalty="l1") for s in CHOICES.strategy]


@pytest.mark.slow
@pytest.mark.parametrize("c", [c for c in EXACT if not refusal(c)], ids=str)
def test_a_constant_step_solves_the_lasso_exactly(c):
    """A falling step would hide a merge that moves the point of convergence."""
    assert gap(c, train(c, problem_of(c))) < 1e-5


@pytest.mark.parametrize("penalty", CHOICES.penalty)
@pytest.mark.parametrize("rule", CHOICES.rule, ids=repr)
@pytest.mark.slow
def test_small_steps_from_the_optimum_stay_there(rule, penalty):
    """Most gradients are exactly 0, which an adaptive rule answers with its largest factor."""
    X, wanted = np.tile(np.eye(10), (20, 1)), np.arange(1.0, 11)
    l2, l1 = (1e-3, 0) if penalty == "l2" else (0, 1e-3)
    problem = parsgd.Problem(X, X @ wanted, "squared", l2, False, l1=l1)
    best = (wanted / 10 - l1) / (1 / 10 + l2)
    result = parsgd.run(problem, parsgd.Sequential(rule=rule), 1, 2, 1e-4, initial=best)
    assert abs(result.weights - best).max() <= 400 * 1e-4
