"""The words on axes and in legends."""

from typing import Any

from parsgd.lab.analysis.study import Study
from parsgd.lab.analysis.tables import varied_options
from parsgd.lab.plots.styles import plain
from parsgd.storage import metric_names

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


def legend_label(study: Study, row: dict[str, Any], without: str = "") -> str:
    parts = [row["strategy"].removesuffix("()")]
    if without != "workers" and row["workers"] > 1:
        parts.append(f"{row['workers']} workers" + ("†" if row["oversubscribed"] else ""))
    for name in varied_options(study.record):
        if name != without and row[name] is not None:
            parts.append(
                f"{name}={row[name]:g}" if isinstance(row[name], float) else f"{name}={row[name]}"
            )
    return plain(", ".join(parts))


def default_metric(study: Study) -> str:
    return "objective" if study.reference.optimum is None else "gap"
