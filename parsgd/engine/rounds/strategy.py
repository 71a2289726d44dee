"""The base of strategies whose workers exchange messages."""

from typing import ClassVar

from parsgd.engine.facts import Curvature, Facts
from parsgd.engine.plan import Plan
from parsgd.engine.rounds.worker import Worker
from parsgd.engine.strategy import Strategy
from parsgd.support.bytecode import names_reached


class RoundStrategy(Strategy):
    """Workers train on their own shard and their own weights, and exchange messages.

    Write `async def work(self, worker)`, and for a server `async def serve(self, server)`.
    The default `plan` reads fields named `batch_size` and `local_steps`. One named `compress` may
    hold the `Compressor` that the workers use.

    `work` is a coroutine, so that a run can pause it for a checkpoint, and the simulator can
    interleave many. Each call that needs `await` must be awaited before the next is made. A
    forgotten `await` is an error, and so is a strategy that returns before its budget is spent.

    With `resume=`, a new process starts `work` again with the saved weights and `worker.state`. So
    write it as a loop on `worker.finished`, and keep all that outlasts one pass in that dict. That
    may hold arrays, numbers, NumPy generators and handles, also in lists, tuples and dicts. No two
    of them may share memory, with each other or with the weights. A variable may last for one pass,
    or be a view of the state or the weights. At each save, parsgd starts a second copy of `work`
    from the state, and compares its variables with those of the running one. If they differ, an
    error names the variable. So the lines before the first `await` of a pass may run more than
    once. The same holds for `serve` and `server.state`. parsgd cannot see what you keep in a
    global, such as the generator behind `np.random.normal`, in a `local_loop`, or in a
    `BatchModel`. A compressor's state must be in the attributes of what its `start` returns.

    The example can be resumed, and overlaps each mean with the next round.

    Example:
        >>> class OneRoundLate(parsgd.RoundStrategy):
        ...     local_steps: int = 50
        ...
        ...     async def work(self, worker):
        ...         w, state = worker.weights, worker.state
        ...         while not worker.finished:
        ...             await worker.train(self.local_steps)
        ...             if "mean" in state:
        ...                 w += await state["mean"] - state["sent"]
        ...             state["sent"], state["mean"] = w.copy(), worker.start_average(w)
        >>> problem = parsgd.Problem(*parsgd.make_dense(2_000, 8), loss="squared")
        >>> parsgd.run(problem, OneRoundLate(), workers=2, epochs=5, resume="state").objective
        0.48
    """

    in_rounds: ClassVar[bool] = True

    async def work(self, worker: Worker) -> None:
        raise NotImplementedError

    def corrects_steps(self, job: Facts) -> bool:
        """Whether `train` will be given a `shift` or a `proximal` term."""
        return False

    def trains_locally(self, plan: Plan) -> bool:
        """The default plan allows both kinds of work, so the strategy's own code has to tell."""
        if plan.trains and plan.exchanges_gradients:
            return "gradient" not in (names := names_reached(self, "work")) or "train" in names
        return plan.trains

    def plan(self, facts: Facts, curvature: Curvature) -> Plan:
        batch = min(getattr(self, "batch_size", 1), facts.rows)
        steps = getattr(self, "local_steps", None)
        return Plan(
            step=curvature.in_batches_of(batch).step(batch),
            batch_size=batch,
            local_steps=steps if isinstance(steps, int) and steps > 0 else None,
            exchanges_gradients=True,
        )
