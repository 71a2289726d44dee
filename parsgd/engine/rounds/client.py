"""What differs for a worker that has a server."""

from parsgd.engine.rounds.collectives import Collectives
from parsgd.engine.rounds.journal import Call
from parsgd.engine.rounds.worker import Worker
from parsgd.errors import OptionError, whole_number
from parsgd.problem.gradients import Gradient


class Client(Worker):
    """A server's worker, which does as much as the server grants, and never pauses by itself."""

    async def _take_steps(
        self, start: int, steps: int | None, at: int | None, most: int | None
    ) -> None:
        if steps is None:
            raise OptionError("with a server, train() needs the number of steps it granted")
        if at is not None:
            self._local.follow_schedule(at)
        rows = steps * self._batch_size
        if most is not None:
            most = whole_number("most", most, least=0)
            self._steps += steps
            rows = min(most, self._position(self._steps) - self.samples)
        self._train_on(rows)

    async def _rows_of_gradient(self, granted: int | None) -> int:
        if granted is None:
            return self._batch_size
        return whole_number("the number of rows", granted, least=0)

    def _step_per_row(self, gradient: Gradient) -> float:
        return Collectives._step_per_row(self, gradient)

    def is_order(self, call: Call) -> bool:
        return call.name in ("receive", "receive_any")

    def can_reenter(self, call: Call, is_paused: bool) -> bool:
        return self.is_order(call) or call.name == "gradient"  # the last with `until_mail`

    def halts_to_be_saved(self) -> bool:
        return False  # it comes to rest once its server does

    def patience(self, variable: str | None) -> int:
        return 0 if variable else 20
