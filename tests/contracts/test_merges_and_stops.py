"""Every merge and fault meets every strategy that takes one, and every feature meets a stop."""

import dataclasses

import pytest
from combinations import CHOICES, Combination
from linear_problems import problem_of
from test_combinations import TRAINED, gap, train

from parsgd import faults, merges

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")]


def _made(kind):
    values = {"bad": 1, "merge": merges.Median(), "size": 2, "workers": 1, "at": 5}
    needed = [f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING]
    return kind(**{name: values[name] for name in needed})


MERGING = [s for s in CHOICES.strategy if getattr(s, "merge", None) == "average"]
MERGES = [_made(kind) for kind in merges.BUILT_IN if kind is not merges.Sum]
FAULTS = [None, *map(_made, faults.BUILT_IN)]
# The other choices take turns, so that each of them meets every merge.
OTHERS = [{}, {"compress": CHOICES.compress[2]}, {"objective": "python"}, {"loss": "softmax"}]


def largest_gap(merge, fault):
    """As a share of the whole descent. The largest that were seen are 3.5, 1.4 and 0.26."""
    if isinstance(fault, faults.LittleIsEnough):  # it is made to slip through robust merges
        return 5
    return 2 if isinstance(merge, merges.Krum) else 0.35  # Krum may fit one small shard alone


@pytest.mark.parametrize("merge", MERGES, ids=repr)
@pytest.mark.parametrize("strategy", MERGING, ids=repr)
def test_every_merge_stays_near_the_optimum_and_names_its_limit(strategy, merge):
    turn = MERGING.index(strategy) + MERGES.index(merge)
    c = Combination(dataclasses.replace(strategy, merge=merge), **OTHERS[turn % len(OTHERS)])
    result = train(c, problem_of(c), 60, faults=(fault := FAULTS[turn % len(FAULTS)]))
    assert result.status == "finished" and -1e-3 < gap(c, result) < largest_gap(merge, fault)
    assert ("follows the workers that are alike" in result.message) == (merge != merges.Mean())


@pytest.mark.parametrize("c", [c for c in TRAINED if c.backend == "simulator"], ids=str)
def test_a_stop_changes_nothing(c, tmp_path):
    problem, options = problem_of(c), {"checkpoints": 7}
    whole = train(c, problem, 3, **options)
    train(c, problem, 3, resume=tmp_path, callback=lambda point: point.epochs > 1, **options)
    assert train(c, problem, 3, resume=tmp_path, **options).points == whole.points
