"""The words on axes and in legends."""

from parsgd.lab.analysis.study import Study
from parsgd.storage import metric_names
from parsgd.support.drawing import plain
from parsgd.support.words import option_in_words

_TITLES = {
    "gap": "relative gap to the optimum",
    "bytes": "bytes sent",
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
    title = timed.get(name) or _TITLES.get(name, metric_names.title(name))
    return title + (" (simulated)" if study.simulated and "speedup" in name else "")


def legend_label(study: Study, k: int, without: str = "") -> str:
    """Names a configuration. `without` is the factor along the axis, which a line leaves open."""
    entry, strategy = study.entries[k], study.factors[k]["strategy"]
    if without not in entry["options"] and isinstance(
        entry["parameters"].get(without), int | float
    ):
        arguments = entry["strategy"].removesuffix(")").partition("(")[2].split(", ")
        rest = ", ".join(each for each in arguments if not each.startswith(f"{without}="))
        strategy = f"{entry['family']}({rest})"
    parts = [strategy.removesuffix("()")]
    if without != "workers" and entry["workers"] > 1:
        mark = "†" if study.table.at[k, "oversubscribed"] else ""
        parts.append(f"{entry['workers']} workers{mark}")
    for name, value in study.options_of(k).items():
        if name != without:
            parts.append(f"{name}={option_in_words(value)}")
    return plain(", ".join(parts))


def default_metric(study: Study) -> str:
    return "objective" if study.reference.optimum is None else "gap"
