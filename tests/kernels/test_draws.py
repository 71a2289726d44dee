import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import parsgd
from parsgd.kernels.draws import key_of_draws, random_at

VISITS = 100_000


@parsgd.kernel
def draw_all(distribution, key, out):
    for position in range(out.shape[0]):
        random = random_at(key, position)
        out[position, 0] = distribution.draw(random, 0)
        out[position, 1] = random.below(1, 7)
        out[position, 2] = random.uniform(2)
        out[position, 3] = random.uniform(3)


def draws(weights, seed=0, stream=0):
    out = np.zeros((VISITS, 4))
    draw_all(parsgd.Distribution.of(weights), key_of_draws(seed, stream), out)
    return out.T


@pytest.mark.parametrize("seed", range(20))
def test_the_alias_table_gives_each_outcome_its_share(seed):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, seed / 4, 1 + 10 * seed) * (rng.random(1 + 10 * seed) < 0.8)
    weights[0] += 1
    thresholds, below, above = parsgd.Distribution.of(weights).slots.reshape(-1, 3).T
    shares = np.zeros(weights.size)
    np.add.at(shares, below, thresholds / 2**32)
    np.add.at(shares, above, 1 - thresholds / 2**32)
    assert_allclose(shares / below.size, weights / weights.sum(), atol=1e-9)
    assert not shares[weights == 0].any()


def test_draws_have_their_distributions():
    weights = np.array([5, 0, 1, 10, 0.5])
    chosen, dice, uniform, _ = draws(weights)
    counts = np.bincount(chosen.astype(int))
    wanted = VISITS * weights / weights.sum()
    assert counts[1] == 0 and stats.chisquare(counts[weights > 0], wanted[weights > 0])[1] > 1e-3
    assert stats.chisquare(np.bincount(dice.astype(int), minlength=7))[1] > 1e-3
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3 and uniform.max() < 1


def test_numbers_visits_seeds_and_workers_are_unrelated():
    first, second = draws([1])[2:]
    others = [second, np.roll(first, 1), np.roll(second, 1), draws([1], 1)[2], draws([1], 0, 1)[2]]
    assert abs(np.corrcoef([first, *others])[0, 1:]).max() < 4 / np.sqrt(VISITS)


@pytest.mark.parametrize("weights", [[], [0, 0], [1, -1], [1, np.nan], [1, np.inf], [[1]]])
def test_weights_that_are_no_distribution_are_refused(weights):
    with pytest.raises(parsgd.OptionError, match="finite weights"):
        parsgd.Distribution.of(weights)


@parsgd.kernel
def look_up(pairs, ids, out):
    for a in range(ids.size):
        for b in range(ids.size):
            out[a, b] = pairs.has(ids[a], ids[b])


@pytest.mark.parametrize("count", [0, 1, 30, 2000])
def test_a_pair_set_has_its_pairs_and_no_others(count):
    ids = np.append(np.arange(29), 100_000)
    firsts, seconds = np.random.default_rng(count).integers(30, size=(2, count))
    found, wanted = np.zeros((2, 30, 30), bool)
    look_up(parsgd.PairSet.of(ids[firsts], ids[seconds]), ids, found)
    wanted[firsts, seconds] = True
    assert (found == wanted).all()
