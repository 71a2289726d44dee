"""The problem on which `tune_on="validation"` runs its trials."""

from typing import Any

from parsgd.errors import OptionError
from parsgd.problem.arguments import split_rows
from parsgd.problem.problem import Problem
from parsgd.problem.python.dataset import DatasetRisk


def validation_problem(problem: Problem) -> Problem:
    """A fifth of the training rows become the test data. The real test data is left out."""
    if problem.risk.spread.is_sharded:
        raise OptionError("data that is streamed to MPI ranks can be tuned only on the objective")
    if isinstance(risk := problem.risk, DatasetRisk):
        kept, held = map(risk.items.subset, split_rows(problem.rows, 0.2, 0))
        loss, collate, evaluate = risk.items.loss, risk.items.collate, risk.evaluate
        return Problem.from_torch(
            risk.model, kept, loss, held, None, collate, problem.l2, evaluate=evaluate
        )
    X, y = problem.arrays()
    X = problem.on_rows().as_given(X)
    weights: Any = problem.on_rows().rows.sample_weight
    has_plain_l2 = not risk.model.part_units()  # else no number stands for the default penalty
    return Problem(
        problem.encoder.as_given(X),
        y if problem.encoder.has_targets else None,
        problem.risk.loss,
        problem.l2 if has_plain_l2 else None,
        problem.intercept,
        l1=problem.l1,
        model=problem.model,
        sample_weight=weights if weights.size else None,
        dtype=problem.dtype,
        holdout=0.2,
    )
