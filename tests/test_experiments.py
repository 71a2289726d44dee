"""The conclusions of `make experiments` and `make claims` follow from their measurements."""

import pytest

import parsgd
from experiments import convergence, race, reviews
from experiments.claims import verdicts
from experiments.common import Setup

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")]


def conclusion_for(strategy, target_gap):
    problem = parsgd.Problem(*parsgd.make_sparse(2_000, 200, 10), "logistic", 1e-2)
    results = parsgd.compare(
        problem,
        [parsgd.Sequential(), strategy],
        workers=2,
        seeds=2,
        epochs=3,
        step="auto",
        target_gap=target_gap,
        backend=parsgd.Simulator(),
    )
    return convergence.conclude({race.CLASSIFIER: results, race.WORD_VECTORS: results}, 2)


def test_a_target_that_all_reach_gives_a_yes():
    assert conclusion_for(parsgd.Synchronous(), 0.1).startswith("Yes: on 2 cores")


def test_a_strategy_that_misses_is_named():
    too_few_updates = parsgd.Synchronous(1, batch_size=1_000)
    assert conclusion_for(too_few_updates, 0.1).startswith("Not always: Synchronous missed")


def test_a_target_that_one_worker_misses_is_not_blamed_on_the_others():
    conclusion = conclusion_for(parsgd.Synchronous(), 1e-9)
    assert "cannot tell" in conclusion and "Synchronous" not in conclusion


def test_one_worker_reaches_the_target_on_the_text_that_stands_in(monkeypatch, tmp_path):
    monkeypatch.setattr(reviews, "table", lambda folder: None)
    setup = Setup(tmp_path, full=False)
    options = {"seeds": setup.seeds, "epochs": race.EPOCHS, "target_gap": setup.target_gap}
    results = parsgd.compare(setup.classifier, [parsgd.Sequential()], **options)
    assert results.table()["reached"].item() == setup.seeds


def test_each_claim_stands_under_its_verdict():
    counts = [(3, 0), (5, 1), (4, 0)] + [(5, 0)] * (len(verdicts.CLAIMS) - 3)
    page = verdicts.page([verdicts.Finding("a figure", *each) for each in counts], "")
    opening, *sections = page.split("\n## ")
    assert f"**{len(counts) - 2} of these {len(counts)} claims" in opening
    expected = "Not replicated", "Inconclusive", "Replicated"
    for claim, verdict, section in zip(verdicts.CLAIMS, expected, sections, strict=False):
        assert section.startswith(verdict) and claim.statement in section
    assert page.count("\n### ") == len(counts)
