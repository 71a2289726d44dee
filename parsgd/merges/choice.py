"""A strategy's field `merge`: what it may hold, and whether that suits a run."""

from parsgd.errors import OptionError, one_of
from parsgd.merges.base import Merge
from parsgd.merges.linear import Mean, Sum

WORDS = {"average": Mean(), "sum": Sum()}


def as_merge(given: object) -> Merge:
    if isinstance(given, Merge):
        return given.simplest()
    try:
        return WORDS[one_of("merge", given, WORDS)]
    except OptionError as error:
        raise OptionError(f"{error} (or give one such as parsgd.merges.Median())") from None


def any_merge(name: str, given: object) -> None:
    as_merge(given)


def merge_without_sum(name: str, given: object) -> None:
    if isinstance(as_merge(given), Sum):
        raise OptionError('merge="sum" is for Synchronous; here a larger outer step does the same')


def merge_for(given: object, count: int) -> Merge:
    """The merge, if so many updates at a time are enough for it."""
    if count < (fewest := (merge := as_merge(given)).fewest_updates()):
        raise OptionError(f"{merge!r} needs at least {fewest} updates to merge, and gets {count}")
    return merge


def limit_of(given: object) -> str:
    """See `Strategy.known_limit`. Even random shards differ, the small ones most."""
    if (merge := as_merge(given)).adds_up:
        return ""
    return (
        f"{merge!r} follows the workers that are alike, so the run need not reach the optimum of "
        "all the rows; the mean does, if no worker lies"
    )
