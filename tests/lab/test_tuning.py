import pytest
from helpers import problem
from lab_helpers import EXACT

import parsgd
from parsgd import Hogwild, Sequential, compare
from parsgd.lab.analysis import reference
from parsgd.lab.tuning import scoring, search

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")


def test_tuning_has_an_equal_budget_and_seeds_of_its_own(calls):
    given = problem(500, holdout=0.2)
    compare(given, [Sequential(), Hogwild()], 2, [3, 10**6], backend=EXACT, tune_on="validation")
    trials, finals = calls[:26], calls[26:]
    assert [t["strategy"] for t in trials] == [Sequential()] * 13 + [Hogwild()] * 13
    assert len(seeds := {t["seed"] for t in trials}) == 3 and seeds.isdisjoint([3, 10**6])
    assert {t["problem"].rows for t in trials} == {320}
    assert {f["problem"] for f in finals} == {given}
    assert not any(call["step"].horizon for call in calls)


@pytest.mark.parametrize(
    ("best", "at_edge"),
    [(1, False), (-3, False), (6, False), (18, False), (-20, False), (99, True)],
)
def test_the_search_goes_outwards_until_it_passes_the_best(best, at_edge):
    walk = search.Search(lambda point, seed: (abs(point[0] - best), 0), [False])
    found = walk.run(search.candidates(1))
    assert (walk.beyond(found) is not None) == at_edge
    assert at_edge or found == (best,)


def test_one_lucky_seed_cannot_win():
    def cost(point, seed):
        return (-1.0 if point == (2,) and seed == 0 else 2.0 * abs(point[0])), 0

    assert search.Search(cost, [False]).run(search.candidates(1)) == (0,)


def test_a_crossing_that_only_just_holds_scores_worse_than_a_later_clear_one():
    def score(*gaps):
        history = {"objective": [1, *gaps], "samples": [0, 1, 2, 3, 4], "seconds": [0, 1, 2, 3, 4]}
        run = {"status": "finished", "history": history, "settings": {"has_horizon": False}}
        run |= {"samples": 4, "objective": gaps[-1]}
        return scoring.score(run, reference.ReferenceOptimum(1.0, 0.0, 1e-9, 0.01), False, False)

    assert score(0.03, 0.004, 0.002, 0.001) < score(0.0099, 0.0098, 0.0099, 0.0097)


@pytest.mark.slow
@pytest.mark.parametrize("as_keyword", [False, True])
def test_the_period_follows_the_cost_of_a_merge(as_keyword):
    def tuned(latency):
        strategy = parsgd.Synchronous() if as_keyword else parsgd.Synchronous("tune")
        options = {"local_steps": "tune"} if as_keyword else {}
        options |= {"backend": parsgd.Simulator(latency=latency), "epochs": 2, "checkpoints": 30}
        given = problem(4000, l2=1e-3)
        return compare(given, [strategy], 8, 1, step=0.3, shards="label", target_gap=0.1, **options)

    free, dear = (tuned(latency).table()["local_steps"][0] for latency in (0, 1e-3))
    assert 4 * free <= dear


def test_a_batch_is_tuned_with_the_same_budget_as_a_step_alone(calls):
    class Strict(Sequential):
        def __post_init__(self):
            assert self.batch_size >= 1

    results = compare(
        problem(300), [Strict(), Hogwild()], 2, 1, batch_size="tune", epochs=3, backend=EXACT
    )
    trials = [type(call["strategy"]) for call in calls if call["seed"] >= 10**6]
    assert trials.count(Strict) == trials.count(Hogwild) == search.trials(2)
    assert results.table()["batch_size"][0] >= 1
    with pytest.raises(parsgd.OptionError, match="only in compare"):
        parsgd.run(problem(), Sequential("tune"))


def test_a_best_step_at_the_edge_is_a_warning():
    class Timid(Sequential):
        def plan(self, facts, curvature):
            return parsgd.Plan(step=1e-12)

    with pytest.warns(parsgd.ParsgdWarning, match="edge of the search"):
        assert compare(problem(), [Timid()], seeds=1).table()["step_at_edge"].all()


def test_trials_are_short_where_the_target_is_reached_early(calls):
    results = compare(problem(4000), [Sequential()], 1, 1, epochs=32, target_gap=0.3, backend=EXACT)
    assert {call["epochs"] for call in calls if call["seed"] == 10**6} == {8}
    assert {call["epochs"] for call in calls if call["seed"] > 10**6} == {32}
    assert calls[-1]["epochs"] == 32 and results.table()["reached"][0] == 1
