import contextlib
import copy
import functools
from typing import Any, ClassVar

import numpy as np

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.job import Job
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.strategy import RoundStrategy
from parsgd.engine.rounds.worker import Worker
from parsgd.engine.samples.task import Task
from parsgd.errors import OptionError
from parsgd.rules import SGD
from parsgd.strategies.newton.iteration import Iteration
from parsgd.strategies.newton.shard import Shard
from parsgd.strategies.newton.team import OutOfPasses, Workers
from parsgd.strategies.newton.terms import Terms, terms_of
from parsgd.support.threads import one_blas_thread

_MOST_PASSES = 10_000  # where the user names none; far more than any problem that was tried needs
_EXACT = 1e-13  # the tolerance of a run that has to spend its budget anyway


class Newton(RoundStrategy):
    """Newton's method with a line search: the second-order baseline. It has no step to tune.

    Each worker adds up the gradient and the Hessian of its shard, and all take the same step, so
    neither their number nor their shards change the iterates. With few weights the Hessian is
    formed. With many, conjugate gradients solve for the step, and each product is a pass. Every
    pass counts as an epoch.

    It needs scores that are linear in the weights, and takes any convex loss and both penalties.

    The line search is a pass as well, so the first update comes after two epochs. With no `epochs`,
    the run ends when about 1e-7 of the objective is left to gain. A pass that forms the Hessian
    costs more than an epoch of SGD, so compare by time too.

    An L1 penalty gets exact zeros. The second derivative of your own loss is found from differences
    of its slope. A corner, such as the hinge's, is rounded off, and the method of multipliers
    removes the error of that, down to about 1e-5. On wide data this takes hundreds of passes.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> result = parsgd.run(problem, parsgd.Newton(), workers=1)
        >>> abs(result.objective - parsgd.optimum(problem).objective) < 1e-6
        True
    """

    has_noise: ClassVar[bool] = False
    takes_step: ClassVar[bool] = False
    weighs_shards: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        iteration: Iteration = worker.local_loop
        team = Workers(worker)
        if worker.state:
            iteration.go_on_from(_copies(worker.state))
        with contextlib.suppress(OutOfPasses):
            while not worker.finished and not (iteration.has_converged and worker.job.tolerance):
                await iteration.advance(team)
                worker.weights[:] = iteration.best.w
                worker.state.update(_copies(iteration.progress()))
            worker.finish()

    @property
    def gains_from_rescaling(self) -> bool:
        return False  # its steps are the same in any variables, and a copy would only be rounded

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        if self.rule != SGD():
            raise OptionError(f"Newton has its own update, so it cannot use {self.rule!r}")
        terms = terms_of(curvature.linear_risk("Newton"), facts.penalty)
        return Plan(
            step=1.0,  # it is only reported
            sampling="cyclic",
            extra_bytes=facts.workers * terms.shape.bytes_needed(facts.workers) / facts.size,
            local_loop=functools.partial(_prepare, terms),
            penalty_form="exact",
            own_epochs=_MOST_PASSES,
        )


def _copies(progress: dict[str, Any]) -> dict[str, Any]:
    """An iteration's points may share an array, which the entries of a state must not."""
    return {name: copy.copy(value) for name, value in progress.items()}


def _prepare(terms: Terms, job: Job, task: Task) -> Any:
    """All that is compiled or imported is done here, before the clock starts."""
    objective = job.source.objective
    rows = job.shards.rows_of(task.rank) if job.shards.order.size else np.arange(objective.y.size)
    shard = Shard(objective, job.loss, terms.shape, rows)
    with one_blas_thread():
        shard.compile()
    return Iteration(shard, terms, task.w, terms.attainable(job.tolerance or _EXACT))
