"""What the estimators share for `partial_fit`: how a batch becomes a run."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from parsgd.backends import Processes
from parsgd.backends.processes.resuming import Relay, Resuming
from parsgd.data.matrix import as_matrix
from parsgd.engine.job import RuleState
from parsgd.errors import OptionError, ParsgdWarning
from parsgd.estimators.base import ParallelSGD
from parsgd.kernels.compiler import Array
from parsgd.problem.compiled.score_units import default_l2
from parsgd.problem.problem import Problem
from parsgd.rules import Rule
from parsgd.schedules import Schedule
from parsgd.steps.rule_memory import RuleMemory, Units
from parsgd.steps.rule_response import step_factors
from parsgd.steps.stream import Seen, mean_step, stream_step, with_late_penalty
from parsgd.strategies import Strategy
from parsgd.support.interrupts import raise_interruption
from parsgd.support.notices import without_notes
from parsgd.training.launch import check_strategy, preconditioned
from parsgd.training.methods import first_method
from parsgd.training.result import Result
from parsgd.training.run import run


class _Batch(NamedTuple):
    X: Any  # centred, and with only the `columns`
    columns: Array
    center: Array
    sample_weight: Array | None
    weight: float  # the rows' mean, relative to that of the stream
    before: Seen  # of those columns, as is the next
    after: Seen


class _Pass(NamedTuple):
    """What a batch has made of one linear model."""

    coef: Array  # outputs × the batch's columns
    intercept: Array
    memory: RuleMemory
    units: Units
    state: RuleState
    loss_at_zero: float


class IncrementalSGD(ParallelSGD):
    """Sparse batches read and write only their own columns of all that is kept."""

    def _train_further(self, X: Any, ys: list[Array], loss: Any, weights: Array) -> None:
        """One pass over a batch. `ys` has the targets of each model that is trained by itself."""
        rows = np.flatnonzero(weights) if weights.size else np.arange(X.shape[0])
        if not rows.size:
            return
        X = as_matrix(X)
        batch = self._batch(X[rows] if rows.size < X.shape[0] else X, weights[weights > 0])
        ys = [y[rows] for y in ys]
        if not hasattr(self, "classes_"):
            batch = batch._replace(after=batch.after.with_targets(ys[0], weights[weights > 0]))
        starts = zip(
            np.split(np.atleast_2d(self.coef_)[:, batch.columns], len(ys)),
            np.split(np.atleast_1d(self.intercept_), len(ys)),
            self._seen.memories or [None] * len(ys),
            strict=True,
        )
        passes = [self._pass(batch, y, loss, *start) for y, start in zip(ys, starts, strict=True)]

        # Nothing has changed so far, so a batch that fails leaves the model as it was.
        self.coef_ = np.require(self.coef_, float, "W")
        np.atleast_2d(self.coef_)[:, batch.columns] = np.vstack([own.coef for own in passes])
        intercepts = np.hstack([own.intercept for own in passes])
        self.intercept_ = intercepts if self.coef_.ndim == 2 else float(intercepts[0])
        for own in passes:
            own.memory.keep(batch.columns, own.units, own.state)
        self._seen = self._seen.with_columns(batch.columns, batch.after, X.shape[1])._replace(
            memories=tuple(own.memory for own in passes),
            worst_loss=max(self._seen.worst_loss, *(own.loss_at_zero for own in passes)),
        )

    def _batch(self, X: Any, weights: Array) -> _Batch:
        columns = np.arange(0 if sp.issparse(X) else X.shape[1])
        if sp.issparse(X):
            columns, indices = np.unique(X.indices[: X.nnz], return_inverse=True)
            columns = columns if columns.size else np.zeros(1, int)  # a problem needs a column
            X = sp.csr_array((X.data[: X.nnz], indices, X.indptr), (X.shape[0], columns.size))
        before = self._seen.of_columns(columns)
        after = before.after(X, weights, self._centres(X))
        center = np.asarray(after.center, X.dtype)
        return _Batch(
            X=X - center if after.centres else X,
            columns=columns,
            center=center,
            sample_weight=weights if weights.size else None,
            weight=after.relative_weight(weights),
            before=before,
            after=after,
        )

    def _pass(
        self,
        batch: _Batch,
        y: Array,
        loss: Any,
        coef: Array,
        intercept: Array,
        memory: RuleMemory | None,
    ) -> _Pass:
        problem = self._batch_problem(batch, y, loss, len(coef))
        workers = self._workers(problem, batch.X.size)
        strategy = self.strategy or first_method(problem, workers, Processes())
        rule = check_strategy(strategy).rule
        if memory is None or memory.kind is not type(rule):
            memory = RuleMemory.create(
                rule, problem.on_rows(), self.coef_.shape[-1], batch.before.rows
            )
        step = stream_step(self.step, batch.before.rows, batch.weight, memory)
        changed = preconditioned(problem, strategy, step)
        units = Units(problem.on_rows(), changed.variables if changed else None, batch.weight)
        relay = Relay(memory.recall(batch.columns, units))

        shifted = intercept + (coef * batch.center).sum(1) if self.fit_intercept else 0 * intercept
        known = problem.on_rows().rows.stream.targets
        if changed and known and self.fit_intercept and not batch.before.targets.spread:
            # Steps of the size of the targets' spread would never reach a far centre.
            shifted = np.full(1, known.constant)
            if not batch.after.targets.spread and not coef.any():
                # The constant is the optimum, and there is no unit yet in which to take a step.
                self.n_iter_, self.objective_ = 1, problem.objective(coef[0], known.constant)
                return _Pass(coef, shifted, memory, units, relay.state, problem.objective())
        initial = (coef, shifted) if len(coef) > 1 else (coef[0], shifted[0])
        result = self._resume(problem, strategy, workers, step, initial, relay)

        coef, missed = np.atleast_2d(result.weights), batch.after.rows_missed(batch.before)
        steps = missed * mean_step(step, result.settings["first_step"], problem.rows) / batch.weight
        if changed and changed.variables.columns:
            squares, least = batch.after.squares, problem.l2 / changed.variables.curvature
            steps = steps / np.where(squares > 0, np.maximum(squares, least), 1)
        if changed:
            steps = steps / changed.variables.curvature
        l2, l1 = problem.l2 * batch.weight, problem.l1 * batch.weight
        if memory.slots.size and missed.any():
            pull = missed * (l2 * np.abs(coef) + l1) / units.sizes[1:]
            steps = steps * _factors(rule, problem, relay.state, units, pull)
        coef = with_late_penalty(coef, steps, l2, l1)
        intercept = result.intercept - (coef * batch.center).sum(1, float)
        return _Pass(coef, intercept, memory, units, relay.state, problem.objective())

    def _batch_problem(self, batch: _Batch, y: Array, loss: Any, outputs: int) -> Problem:
        l2, l1 = self._penalties()
        with warnings.catch_warnings(action="ignore", category=ParsgdWarning), without_notes():
            problem = Problem(
                batch.X,
                y,
                loss,
                0,  # the default penalty is not for one batch to decide
                self.fit_intercept,
                sample_weight=batch.sample_weight,
                dtype=batch.X.dtype,
                _classes=np.arange(max(2, outputs)) if hasattr(self, "classes_") else None,
            )
        problem = problem.within(batch.after.as_stream(problem.on_rows(), problem.classes is None))
        if l2 is None:
            l2, _ = default_l2(problem.on_rows())
        # A problem scales its sample weights to a mean of 1, so the penalty is scaled with them.
        return problem.replace(l2=l2 / batch.weight, l1=l1 / batch.weight)

    def _resume(
        self,
        problem: Problem,
        strategy: Strategy,
        workers: int,
        step: Schedule,
        initial: Any,
        relay: Relay,
    ) -> Result:
        seed = int(check_random_state(self.random_state).randint(2**31)) + self._seen.rows
        epochs, backend = 1 + strategy.rule.idle_epochs, Resuming(relay=relay)
        options: dict[str, Any] = {"checkpoints": 1, "initial": initial, "backend": backend}
        with warnings.catch_warnings(action="ignore", category=ParsgdWarning):
            result = run(problem, strategy, workers, epochs, step, seed, **options)
        if result.status == "interrupted":
            raise_interruption()
        # Momentum from earlier rows can multiply the loss of a few rows that had almost none.
        if result.status == "diverged" and not result.objective <= 10 * self._seen.worst_loss:
            raise OptionError(result.message)
        self.n_iter_, self.objective_ = result.settings["epochs"], result.objective
        self.method_ = result.strategy
        return result


def _factors(rule: Rule, problem: Problem, state: RuleState, units: Units, pull: Array) -> Array:
    """The rule's factors on the steps of a late penalty, whose gradient has the size `pull`."""
    factors = step_factors(rule, problem.on_rows(), state)[units.places[:, 1:]].astype(float)
    if not rule.is_adaptive:
        return factors
    # As in `Writer.apply`, the penalty does not move a weight by more than the step.
    return np.fmin(factors, np.maximum(1, 1 / np.maximum(pull, 1e-30)))
