"""The words on axes and in legends."""

import collections
from collections.abc import Container, Iterable
from typing import NamedTuple

from parsgd.lab.analysis import factors
from parsgd.lab.analysis.study import Study
from parsgd.storage import metric_names
from parsgd.support.drawing import plain

_TITLES = {
    "gap": "relative gap to the optimum",
    "bytes": "bytes sent",
    "step": "learning rate",
    "rounds": "rounds of communication",
    "speedup": "speed-up in time to target",
    "throughput_speedup": "throughput over Sequential's",
}
LOGARITHMIC = ("gap", "gradient_norm")


def axis_title(study: Study, name: str) -> str:
    clock = "simulated " if study.simulated else ""
    timed = {
        "seconds": f"{clock}seconds",
        "throughput": f"samples per {clock}second",
        "seconds_to_target": f"{clock}seconds to {study.reference.target_in_words}",
    }
    title = timed.get(name) or _TITLES.get(name, metric_names.title(factors.title(name)))
    return title + (" (simulated)" if study.simulated and "speedup" in name else "")


class Legend(NamedTuple):
    labels: dict[int, str]  # for each configuration
    title: str  # what they have in common


def legend_of(study: Study, numbers: Iterable[int], along: Iterable[str] = ()) -> Legend:
    """A label names only what differs among these configurations, and is not `along` an axis."""
    along = list(along)
    words = {k: study.factors.words(k, along) for k in numbers}
    return legend_from(words, set() if "workers" in along else _crowded(study, words))


def _crowded(study: Study, numbers: Iterable[int]) -> set[int]:
    return {k for k in numbers if study.table.at[k, "oversubscribed"]}


def legend_from(words: dict[int, dict[str, str]], marked: Container[int] = ()) -> Legend:
    texts = collections.defaultdict[str, dict[str, None]](dict)
    for own in words.values():
        for factor, text in own.items():
            texts[factor][text] = None
    common = {factor: next(iter(found)) for factor, found in texts.items() if len(found) == 1}
    if any(own.keys() <= common.keys() for own in words.values()):  # it would have no label
        common.pop("strategy", None)
    labels = {
        k: plain(", ".join(x for factor, x in own.items() if factor not in common))
        + "†" * (k in marked)
        for k, own in words.items()
    }
    return Legend(labels, plain(", ".join(common.values())))


def default_metric(study: Study) -> str:
    return "objective" if study.reference.optimum is None else "gap"
