"""Refuses a job whose ranks were asked for different things."""

from typing import Any

from parsgd.backends.mpi.group import Group
from parsgd.errors import OptionError
from parsgd.support.values import description


def require_same(group: Group, facts: dict[str, Any]) -> None:
    """Raise the same error on every rank if any of `facts` differs between them."""
    mine = {name: description(value) for name, value in facts.items()}
    first, *others = group.gather(mine)
    for rank, other in enumerate(others, 1):
        for name in first | other:
            if (ours := first.get(name, "nothing")) != (theirs := other.get(name, "nothing")):
                values = f" ({ours} and {theirs})" if len(ours + theirs) < 200 else ""
                raise OptionError(
                    f"ranks 0 and {rank} differ in their {name}{values}. Every rank must make the "
                    "same call with the same data, so give any shuffle, split or generator a "
                    "seed. To spread the rows over the ranks, use load(path, backend=MPI())"
                )
