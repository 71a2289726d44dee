"""Work that only one strategy needs, before its workers start. It is on that strategy's clock."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator


@dataclasses.dataclass
class Preparation:
    """A real back end counts the measured `seconds`. The simulator charges for the other fields."""

    seconds: float = 0.0
    rows: float = 0.0  # work that the workers share, as so many visits of a row
    numbers: float = 0.0  # arithmetic that each of them repeats, as one pass over so many numbers
    sums: list[int] = dataclasses.field(default_factory=list)  # the bytes of each all-reduce

    @contextlib.contextmanager
    def timed(self, rows: float = 0, numbers: float = 0, summed_bytes: int = 0) -> Iterator[None]:
        """Put the code inside on the clock. Compile its kernels before."""
        began = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - began
        self.charge(rows, numbers, summed_bytes)

    def charge(self, rows: float = 0, numbers: float = 0, summed_bytes: int = 0) -> None:
        """Tell a simulator of more work, from within `timed`."""
        self.rows, self.numbers = self.rows + rows, self.numbers + numbers
        if summed_bytes:
            self.sums.append(summed_bytes)
