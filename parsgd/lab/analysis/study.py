"""A study's records, and the frames from which its tables, findings and plots are made."""

import functools
from typing import Protocol

import pandas as pd

from parsgd.lab.analysis import columns, speedups
from parsgd.lab.analysis.factors import Factors, is_serial
from parsgd.lab.analysis.reference import ReferenceOptimum
from parsgd.storage.records import Record

_CHOSEN_FOR_RUN = "penalty_form", "sampling", "preconditioned"


class Study:
    """`record` and `runs` have the schemas of `storage.study_format`.

    `record` describes the problem and has one entry for each configuration. An entry lists the
    keys of its runs, and `runs` maps those keys to the runs that have ended.

    A configuration is known by its number `k`, which indexes `entries` and both frames.
    """

    def __init__(self, record: Record, runs: dict[str, Record]) -> None:
        self.record, self.runs = record, runs
        self.entries: list[Record] = record["entries"]
        self.simulated: bool = record["simulated"]
        self.reference = ReferenceOptimum.of(record)
        self.factors = Factors(self.entries)
        self.is_compressed = any(entry["parameters"].get("compress") for entry in self.entries)

    @functools.cached_property
    def timed(self) -> pd.DataFrame:
        """One row for each timed run, with a column for each factor and for each measurement."""
        numbers, rows = [], []
        for k in range(len(self.entries)):
            factors = self.factors.row(k)
            for run in self.runs_of(k):
                numbers.append(k)
                rows.append(factors | columns.of_run(run, self.reference))
        return pd.DataFrame(rows, index=numbers)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """One row for each configuration that has timed runs, with medians over its seeds."""
        if self.timed.empty:
            return pd.DataFrame()
        measurements = self.timed.drop(columns=list(self.factors.row(0)))
        rows = {
            k: self.factors.row(k) | columns.over_seeds(runs, self.reference) | self._details(k)
            for k, runs in measurements.groupby(level=0)
        }
        table = pd.DataFrame(rows.values(), index=list(rows))
        ratios = speedups.against_baselines(table, self.entries)
        return table.assign(**ratios, simulated=self.simulated)

    def _details(self, k: int) -> Record:
        """The columns that are not taken over seeds: tuned and chosen settings, and diagnostics."""
        entry = self.entries[k]
        row = {"oversubscribed": any(run.get("oversubscribed") for run in self.runs_of(k))}
        if "scale" in entry:
            row |= {"step_scale": entry["scale"], "step_at_edge": entry["at_edge"]}
        row |= entry.get("tuned", {})
        known = entry["parameters"] | self._settings(k)
        given = self.factors.row(k).items()  # a factor stays as it was given
        known |= {name: x for name, x in given if x not in ("auto", "tune", None)}
        row |= {name: known[name] for name in self.chosen if known.get(name, "auto") != "auto"}
        diagnosis = self.diagnosis_of(k)
        return row | columns.of_diagnosis(diagnosis) if diagnosis else row

    @functools.cached_property
    def chosen(self) -> list[str]:
        """The settings that parsgd chose for some configuration, and that not all have alike."""
        found = [settings for k in range(len(self.entries)) if (settings := self._settings(k))]
        left_open = [
            name
            for entry in self.entries
            for name, value in entry["parameters"].items()
            if value in ("auto", "tune")
        ]
        # A compressor changes the automatic period, on which the bytes depend.
        always = ["local_steps"] if self.is_compressed else []
        return always + [
            name
            for name in dict.fromkeys([*left_open, *_CHOSEN_FOR_RUN])
            if (self.factors.is_of_strategy(name) or name not in self.factors.varied)
            and len({repr(each.get(name)) for each in found}) > 1
        ]

    def _settings(self, k: int) -> Record:
        return next((run["settings"] for run in self.runs_of(k) if "settings" in run), {})

    @property
    def has_automatic_steps(self) -> bool:
        """Whether some configuration's step was neither tuned nor given."""
        return any(self.factors.settings[k]["step"] == "auto" for k in self.factors.having("step"))

    @property
    def has_rescaled_columns(self) -> bool:
        return any(self._settings(k).get("preconditioned") for k in self.factors.having("step"))

    def had_one_round(self, k: int) -> bool:
        """Whether a period that was given as a number took up the whole run."""
        rounds = {(run["history"].get("rounds") or [0])[-1] for run in self.runs_of(k)}
        return isinstance(self.entries[k]["parameters"].get("local_steps"), int) and rounds == {1}

    @property
    def machine_name(self) -> str:
        """Those of the simulators' machines, if they had any."""
        names = (run.get("settings", {}).get("machine") for run in self.runs.values())
        return ", ".join(dict.fromkeys(filter(None, names))) if self.simulated else ""

    def runs_of(self, k: int) -> list[Record]:
        """A configuration's timed runs."""
        return [self.runs[key] for key in self.entries[k]["runs"] if key in self.runs]

    def trials_of(self, k: int) -> list[Record]:
        return [self.runs[key] for key in self.entries[k]["trials"] if key in self.runs]

    def diagnosis_of(self, k: int) -> Record | None:
        """A configuration's run with diagnostics, if that gave any."""
        run = self.runs.get(self.entries[k]["diagnosis"])
        return run if run and run.get("diagnosis") else None

    def is_serial(self, k: int) -> bool:
        return is_serial(self.entries[k])

    def is_timed_whole(self, k: int) -> bool:
        """Whether its time to target is that of its whole budget, as with a step that ends at 0."""
        return any(run.get("settings", {}).get("has_horizon") for run in self.runs_of(k))


class HasStudy(Protocol):
    """`Results`, which the plots cannot import, since it imports them."""

    study: Study
