"""A study as plain records and a table, which is all that the plots and the report need."""

import functools
from typing import Any, Protocol

import pandas as pd

from parsgd.lab.analysis import tables
from parsgd.lab.analysis.reference import ReferenceOptimum
from parsgd.storage.records import Record


class Study:
    """The records of a study, with the schemas of `storage.study_format`.

    `record` describes the problem and has one entry for each configuration. An entry lists the
    keys of its runs, and `runs` maps those keys to the runs that have ended.
    """

    def __init__(self, record: Record, runs: dict[str, Record]) -> None:
        self.record, self.runs = record, runs
        self.reference = ReferenceOptimum.of(record)
        self.simulated: bool = record["simulated"]

    @functools.cached_property
    def measured(self) -> list[tuple[Record, dict[str, Any]]]:
        """The entry of each configuration that has runs, paired with its row of the table."""
        return tables.summarise(self.record, self.runs)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame([row for _, row in self.measured])

    def is_timed_whole(self, entry: Record) -> bool:
        """Whether its time to target is that of its whole budget, as with a step that ends at 0."""
        return any(run.get("settings", {}).get("has_horizon") for run in self.runs_of(entry))

    def runs_of(self, entry: Record, role: str = "runs") -> list[Record]:
        """The timed "runs" of a configuration, or its tuning "trials"."""
        return [self.runs[key] for key in entry[role] if key in self.runs]


class _HoldsStudy(Protocol):
    study: Study


# Users pass their `Results` to the plots, and the report passes the bare study.
StudyLike = Study | _HoldsStudy


def as_study(results: StudyLike) -> Study:
    return results if isinstance(results, Study) else results.study
