"""Says in sentences what a study's table shows, and no more than its intervals support."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from parsgd.lab.analysis.intervals import CLOSE, MARGIN, Ratio, coverage
from parsgd.lab.analysis.reference import EARLY, NOISY
from parsgd.lab.analysis.speedups import baselines, gain
from parsgd.lab.analysis.study import Study
from parsgd.support.words import duration, one_line, workers_in_words

_SUPPORTED_WORKERS = 56  # the most at which the simulator has been held against a real machine
_REMEDIES = {
    EARLY: "Use a smaller {}, or more checkpoints",
    NOISY: "Use a larger {}, or a step that falls further",
}


def findings(study: Study) -> list[str]:
    warnings = study.record["warnings"]
    if study.table.empty:
        tuned = [f"{len(study.runs)} runs for tuning have."] if study.runs else []
        return ["No timed run has finished.", *tuned, *warnings]
    sound = study.table[study.table["failed"] == 0]
    lines = [
        *_simulation(study),
        *_race(study, sound),
        *_throughput(study, sound),
        *_troubles(study),
        *(warning[0].upper() + warning[1:] + "." for warning in warnings),
    ]
    return [one_line(line) for line in lines]


def why_unsettled(ratio: Ratio) -> str:
    """For a ratio that cannot be told from 1."""
    if math.isnan(ratio.low):
        return "one seed gives no interval"
    if ratio.low == 0 or ratio.high == math.inf:
        return "some seeds missed the target, so it needs more epochs"
    if 1 / CLOSE < ratio.low and ratio.high < CLOSE:
        return f"they differ by less than {CLOSE - 1:.0%}"
    if ratio.low > 1:
        return f"the lead is {ratio}, which may be less than {MARGIN - 1:.0%}"
    return f"the lead is {ratio}"


def _names(study: Study, *numbers: int) -> str:
    def name(k: int) -> str:
        row, words = study.factors.row(k), study.factors.words(k, ["strategy", "workers"])
        options = "".join(f", {x}" for n, x in words.items() if not study.factors.is_of_strategy(n))
        return f"{row['strategy']} ({workers_in_words(row['workers'])}{options})"

    listed = ", ".join(map(name, numbers[:4]))
    return listed + (f" and {len(numbers) - 4} more" if len(numbers) > 4 else "")


def _simulation(study: Study) -> Iterator[str]:
    if not study.simulated:
        return
    yield (
        "All times are simulated."
        if not study.machine_name
        else (
            f"All times are simulated, on {study.machine_name}. The manual's page on the "
            "simulator gives its error."
        )
    )
    if not any(run.get("settings", {}).get("contention") for run in study.runs.values()):
        yield "The simulator was free of contention, so its speeds are upper bounds."
    elif study.table["workers"].max() > _SUPPORTED_WORKERS:
        yield (
            f"No measurement supports the simulator's contention beyond {_SUPPORTED_WORKERS} "
            "workers, so draw no conclusion from the times of more."
        )


def _race(study: Study, sound: pd.DataFrame) -> Iterator[str]:
    target = study.reference.target_in_words
    keyword = "target_gap" if study.reference.target_loss is None else "target_loss"
    arrived = sound[np.isfinite(sound["seconds_to_target"])]
    clear = arrived[arrived["crossing"] == ""]
    if not clear.empty:
        yield from _leader(study, clear, "" if len(clear) == len(arrived) else "Of those timed, ")
    elif arrived.empty and not sound.empty:
        yield from _lowest(study, sound)
    for doubt, remedy in _REMEDIES.items():
        if not (doubtful := arrived[arrived["crossing"] == doubt]).empty:
            yield (
                f"{_names(study, *doubtful.index)} crossed {target} {doubt}, so no time or "
                f"speed-up is given. {remedy.format(keyword)}."
            )
    missed = sound[sound["seconds_to_target"] == math.inf]
    if not missed.empty:
        remedy = f" Use more epochs, or a larger {keyword}." if arrived.empty else ""
        yield f"{_names(study, *missed.index)} did not reach {target}.{remedy}"
    # A target within the seeds' spread is reached or missed by luck.
    near = missed[(missed["reached"] > 0) | (missed["gap_low"] <= arrived["gap_high"].min())]
    if not near.empty and not arrived.empty:
        yield (
            f"For {_names(study, *near.index)} that depends on the seed, so the study cannot tell "
            f"it apart from one that did; use more epochs, or a larger {keyword}."
        )


def _leader(study: Study, clear: pd.DataFrame, opening: str) -> Iterator[str]:
    best, *others = clear.sort_values("seconds_to_target", kind="stable").index
    leads = {other: gain(clear, best, other, "seconds_to_target") for other in others}
    close = [other for other in others if not leads[other].is_above_one]
    seconds = duration(clear.at[best, "seconds_to_target"])
    place = " first" if others and not close else ""
    leader = (opening if place else "") + _names(study, best)
    yield f"{leader} reached {study.reference.target_in_words}{place}, in {seconds}."
    yield from _speedup(study, best)
    if close:
        yield (
            f"The study cannot tell it apart from {_names(study, *close)}; "
            + ("for the nearest, " if len(close) > 1 else "")
            + f"{why_unsettled(leads[close[0]])}."
        )


def _speedup(study: Study, best: int) -> Iterator[str]:
    table = study.table
    baseline = baselines(table, study.entries).get(best)
    if baseline is None or table.at[baseline, "crossing"]:
        return
    speedup = gain(table, best, baseline, "seconds_to_target")
    if not speedup.is_above_one:
        return
    if study.is_timed_whole(best):
        column = "objective" if study.reference.optimum is None else "gap"
        own, other = table.loc[[best, baseline], column]
        yield (
            f"Its run was {speedup} as fast as Sequential's, and ended at "
            f"{'a gap' if column == 'gap' else 'an objective'} of {own:.3g} against "
            f"{other:.3g}. A step that falls to 0 is timed to the end of its "
            'budget, so this is only throughput; step="tune" times the progress.'
        )
    elif speedup.high > 1.4 * speedup.low:
        yield (
            f"It is probably at least {speedup.low:.2f}× as fast as Sequential; that is the "
            f"low end of a wide {coverage(speedup.seeds)}% interval."
        )
    else:
        rate, progress = table.loc[best, ["throughput_speedup", "progress_per_sample"]]
        yield (
            f"That is {speedup} as fast as Sequential: it ran at {rate:.2f}× the throughput, "
            f"and made {progress:.2f}× the progress per sample."
        )
        if not math.isclose(rate * progress, speedup.value, rel_tol=0.1):
            yield (
                f"Those two multiply to {rate * progress:.2f}×, as throughput varied between "
                "or within runs. More seeds or longer runs would give a firmer split."
            )


def _lowest(study: Study, sound: pd.DataFrame) -> Iterator[str]:
    best, *others = sound.sort_values("objective", kind="stable").index
    lowest, high = sound.loc[best, ["objective", "objective_high"]]
    yield f"{_names(study, best)} ended with the lowest objective, {lowest:.6g}."
    if close := [other for other in others if sound.at[other, "objective_low"] <= high]:
        yield f"The study cannot tell it apart from {_names(study, *close)}, as the seeds overlap."


def _throughput(study: Study, sound: pd.DataFrame) -> Iterator[str]:
    if "throughput_speedup" in sound:
        slower = sound[(sound["workers"] > 1) & (sound["throughput_speedup_high"] < 1 / MARGIN)]
        if not slower.empty:
            names = _names(study, *slower.index)
            yield f"{names} had less throughput than Sequential has on one core."
    for column, least, what in (
        ("waiting", 0.25, "spent {:.0%} of the time waiting"),
        ("merging", 0.25, "spent {:.0%} of the time merging"),
        ("lost_writes", 0.001, "lost {:.1%} of its writes"),
    ):
        if column in sound and (most := sound[column].max()) >= least:
            yield f"{_names(study, sound[column].idxmax())} {what.format(most)}."


def _troubles(study: Study) -> Iterator[str]:
    table = study.table
    for status, failed in table[table["failed"] > 0].groupby("status"):
        yield f"{status.capitalize()}: {_names(study, *failed.index)}."
    if once := [k for k in table.index[table["failed"] == 0] if study.had_one_round(k)]:
        yield f"{_names(study, *once)} had only one round, as the period fills the whole run."
    if all(study.entries[k]["options"].get("penalty_form") == "per weight" for k in table.index):
        yield (
            "All applied the penalty weight by weight. A study does so for all if one "
            "per-sample strategy has not declared `Access(scalable=True)`."
        )
    if table["oversubscribed"].any():
        yield "Runs marked † had more busy processes than cores, which slows them."
    if table["runs"].max() == 1:
        yield "There is one seed, so small differences may be chance."
