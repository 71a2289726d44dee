from parsgd.engine.facts import Facts
from parsgd.engine.plan import Access
from parsgd.engine.samples.strategy import SampleStrategy
from parsgd.engine.samples.task import Task
from parsgd.errors import flag
from parsgd.kernels.compiler import kernel
from parsgd.support.arguments import argument, whole_or


@kernel
def hogwild(task: Task) -> None:
    while task.claim():
        for k in range(task.claimed()):
            visit = task.read(k)
            # There is no lock: other workers may write between this read and write, or during them.
            task.write(visit)


class Hogwild(SampleStrategy):
    """No lock: every worker reads and writes the shared vector whenever it likes.

    Plain stores, as in the authors' code, can overwrite another worker's update. `atomic`
    updates each coordinate by compare-and-swap, as their theory assumes.

    Workers claim rows from one shared budget, so a fast worker never idles. With `batch_size`, a
    worker sums a whole batch in its read, and its write is one update.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> parsgd.run(problem, parsgd.Hogwild(), workers=2, epochs=20).objective
        0.40

    Niu, Recht, Ré and Wright (2011).
    """

    atomic: bool = argument(flag, default=False)
    batch_size: int = argument(whole_or("tune"), default=1)

    def access(self, job: Facts) -> Access:
        return Access(
            atomic=self.atomic, scalable=True, batch_size=self.batch_size, uses_row_numbers=False
        )

    def work(self, task: Task, shared: None) -> None:
        hogwild(task)
