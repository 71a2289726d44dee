"""Says in sentences what a study's table shows, and no more than its intervals support."""

import math
from collections.abc import Iterator
from typing import Any

from parsgd.lab.analysis.intervals import CLOSE, MARGIN, Ratio, coverage
from parsgd.lab.analysis.reference import EARLY, NOISY
from parsgd.lab.analysis.study import Study
from parsgd.lab.analysis.tables import Measured, baseline_of, gain, varied_options
from parsgd.lab.display.formats import duration, one_line, workers_in_words

_SUPPORTED_WORKERS = 56  # the most at which the simulator has been held against a real machine
_REMEDIES = {
    EARLY: "Use a smaller {}, or more checkpoints",
    NOISY: "Use a larger {}, or a step that falls further",
}


def findings(study: Study) -> list[str]:
    record = study.record
    if not study.measured:
        return ["No run has finished.", *record["warnings"]]
    lines = ["All times are simulated."] if study.simulated else []
    settings = [run.get("settings", {}) for run in study.runs.values()]
    if study.simulated and not any(each.get("contention") for each in settings):
        lines.append("The simulator was free of contention, so its speeds are upper bounds.")
    elif study.simulated and max(row["workers"] for _, row in study.measured) > _SUPPORTED_WORKERS:
        lines.append(
            f"No measurement supports the simulator's contention beyond {_SUPPORTED_WORKERS} "
            "workers, so draw no conclusion from the times of more."
        )
    writer = _Writer(study)
    lines += [*writer.race(), *writer.throughput(), *writer.troubles()]
    lines += [warning[0].upper() + warning[1:] + "." for warning in record["warnings"]]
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


class _Writer:
    def __init__(self, study: Study) -> None:
        self.study, self.varied = study, varied_options(study.record)
        self.target = study.reference.target_in_words
        self.setting = "target_gap" if study.reference.target_loss is None else "target_loss"
        self.sound = [each for each in study.measured if not each[1]["failed"]]
        entries = (id(entry) for entry, _ in study.measured)
        self.baselines = dict(zip(entries, baseline_of(study.measured), strict=True))

    def name(self, *found: Measured) -> str:
        def one(row: dict[str, Any]) -> str:
            extras = "".join(f", {key}={row[key]}" for key in self.varied if row[key] is not None)
            return f"{row['strategy']} ({workers_in_words(row['workers'])}{extras})"

        listed = ", ".join(one(row) for _, row in found[:4])
        return listed + (f" and {len(found) - 4} more" if len(found) > 4 else "")

    def race(self) -> Iterator[str]:
        arrived = [each for each in self.sound if math.isfinite(each[1]["seconds_to_target"])]
        clean = [each for each in arrived if not each[1]["crossing"]]
        if clean:
            best, *others = sorted(clean, key=lambda each: each[1]["seconds_to_target"])
            yield from self._leader(best, others, "" if clean == arrived else "Of those timed, ")
        elif self.sound and not arrived:
            yield from self._lowest()
        for doubt, remedy in _REMEDIES.items():
            if found := [each for each in arrived if each[1]["crossing"] == doubt]:
                yield (
                    f"{self.name(*found)} crossed {self.target} {doubt}, so no time or speed-up "
                    f"is given. {remedy.format(self.setting)}."
                )
        if missed := [each for each in self.sound if each[1]["seconds_to_target"] == math.inf]:
            yield f"{self.name(*missed)} did not reach {self.target}."
            # A target within the seeds' spread is reached or missed by luck.
            worst = min((row["gap_high"] for _, row in arrived), default=-math.inf)
            if near := [
                e for e in missed if arrived and (e[1]["reached"] or e[1]["gap_low"] <= worst)
            ]:
                yield (
                    f"For {self.name(*near)} that depends on the seed, so the study cannot tell it "
                    f"apart from one that did; use more epochs, or a larger {self.setting}."
                )

    def _leader(self, best: Measured, others: list[Measured], opening: str) -> Iterator[str]:
        leads = [(other, gain(best, other, "seconds_to_target")) for other in others]
        close = [(other, lead) for other, lead in leads if not lead.is_above_one]
        seconds = duration(best[1]["seconds_to_target"])
        place = " first" if others and not close else ""
        leader = (opening if place else "") + self.name(best)
        yield f"{leader} reached {self.target}{place}, in {seconds}."
        yield from self._speedup(best)
        if close:
            yield (
                f"The study cannot tell it apart from {self.name(*(other for other, _ in close))}; "
                + ("for the nearest, " if len(close) > 1 else "")
                + f"{why_unsettled(close[0][1])}."
            )

    def _speedup(self, best: Measured) -> Iterator[str]:
        if not (baseline := self.baselines[id(best[0])]) or baseline[1]["crossing"]:
            return
        speedup = gain(best, baseline, "seconds_to_target")
        if speedup.is_above_one and self.study.is_timed_whole(best[0]):
            name = "objective" if self.study.reference.optimum is None else "gap"
            yield (
                f"Its run was {speedup} as fast as Sequential's, and ended at "
                f"{'a gap' if name == 'gap' else 'an objective'} of {best[1][name]:.3g} against "
                f"{baseline[1][name]:.3g}. A step that falls to 0 is timed to the end of its "
                'budget, so this is only throughput; step="tune" times the progress.'
            )
        elif speedup.is_above_one and speedup.high > 1.4 * speedup.low:
            yield (
                f"It is probably at least {speedup.low:.2f}× as fast as Sequential; that is the "
                f"low end of a wide {coverage(speedup.seeds)}% interval."
            )
        elif speedup.is_above_one:
            rate, progress = best[1]["throughput_speedup"], best[1]["progress_per_sample"]
            yield (
                f"That is {speedup} as fast as Sequential: it ran at {rate:.2f}× the throughput, "
                f"and made {progress:.2f}× the progress per sample."
            )
            if not math.isclose(rate * progress, speedup.value, rel_tol=0.1):
                yield (
                    f"Those two multiply to {rate * progress:.2f}×, as throughput varied between "
                    "or within runs. More seeds or longer runs would give a firmer split."
                )

    def _lowest(self) -> Iterator[str]:
        best, *others = sorted(self.sound, key=lambda each: each[1]["objective"])
        yield f"{self.name(best)} ended with the lowest objective, {best[1]['objective']:.6g}."
        if close := [
            each for each in others if each[1]["objective_low"] <= best[1]["objective_high"]
        ]:
            yield f"The study cannot tell it apart from {self.name(*close)}, as the seeds overlap."

    def throughput(self) -> Iterator[str]:
        slower = [
            (entry, row)
            for entry, row in self.sound
            if row["workers"] > 1 and row.get("throughput_speedup_high", 1) < 1 / MARGIN
        ]
        if slower:
            yield f"{self.name(*slower)} had less throughput than Sequential has on one core."
        for part, least, what in (
            ("waiting", 0.25, "spent {:.0%} of the time waiting"),
            ("merging", 0.25, "spent {:.0%} of the time merging"),
            ("lost_writes", 0.001, "lost {:.1%} of its writes"),
        ):
            if found := [each for each in self.sound if each[1].get(part, 0) >= least]:
                worst = max(found, key=lambda each: each[1][part])
                yield f"{self.name(worst)} {what.format(worst[1][part])}."

    def troubles(self) -> Iterator[str]:
        measured = self.study.measured
        for status in sorted({row["status"] for _, row in measured if row["failed"]}):
            failed = [
                each for each in measured if each[1]["failed"] and each[1]["status"] == status
            ]
            yield f"{status.capitalize()}: {self.name(*failed)}."
        if all(entry["options"].get("penalty_form") == "per weight" for entry, _ in measured):
            yield (
                "All applied the penalty weight by weight. A study does so for all if one "
                "per-sample strategy has not declared `Access(scalable=True)`."
            )
        if any(row["oversubscribed"] for _, row in measured):
            yield "Runs marked † had more busy processes than cores, which slows them."
        if max(row["runs"] for _, row in measured) == 1:
            yield "There is one seed, so small differences may be chance."
