"""What a comparison gives back."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from parsgd.errors import DataError, ParsgdWarning, one_of
from parsgd.lab.analysis.study import Study
from parsgd.lab.display import formats
from parsgd.lab.display.cells import readable
from parsgd.lab.display.findings import findings
from parsgd.lab.running import study_folder
from parsgd.storage import ownership, reports, study_format
from parsgd.storage.records import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTS = (
    "convergence",
    "test_metric",
    "throughput",
    "speedup",
    "staleness",
    "breakdown",
    "timeline",
    "steps",
    "sweep",
    "heatmap",
)


class Results:
    """The runs of a study. Tables, plots and reports are computed from them without training.

    The time to target is that after which the gap stays at or below the target, interpolated
    between checkpoints. A step that falls to 0 at the last epoch crosses later if it is given more
    epochs, so for such a step the whole run's time counts, and the table marks it with ‡. A plotted
    curve ends where its gap falls below the accuracy of the optimum. The table for reading has
    words in place of a time in three cases, which `table()` has in its column `crossing`:

    - "not reached": the run ended above the target.
    - "before the first checkpoint": at least half of the seeds were below it when they were first
      measured.
    - "inside the noise": at least half of them fell below it, and were above it again after twice
      as many samples.

    The baseline is the best `Sequential` with the same `epochs`, `max_seconds`, `gradient_cost` and
    back end, and the same rule if there is such a one.

    Each figure is the median over the seeds, and a failed seed counts as the worst result. Its
    interval is made from ranks, so it holds for any distribution. For up to 7 seeds it is their
    range. It covers at least 90% from 5 seeds on, and 50%, 75% and 87% with 2, 3 and 4. A ratio is
    one of medians, and its interval is in columns such as `speedup_low` and `speedup_high`. The two
    relative errors are added as independent errors are, or in full with fewer than 5 seeds. A
    difference is stated only if the whole interval is more than 5% away from 1.

    With `diagnose=True`, the columns `computing`, `waiting` and `merging` are shares of the
    workers' time. All of Python's time in a round counts as merging. `contention` is the part of
    `computing` that one worker would not have needed.

    Attributes:
        optimum: What gaps are measured from, or None.
        warnings: What the study has warned of.
        simulated, interrupted: Whether the time is virtual, and whether a signal ended the study.
        machine: As `describe_machine` gave it.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> strategies = [parsgd.Sequential(), parsgd.Synchronous(100)]
        >>> results = parsgd.compare(problem, strategies, 4, backend=parsgd.Simulator())
        >>> results.table()["workers"].tolist()
        [1, 4]
        >>> len(parsgd.Results.load(results.save("study")))
        10
    """

    def __init__(self, study: Record, runs: dict[str, Record]) -> None:
        self.study = Study(study, runs)
        self.optimum = self.study.reference.optimum
        self.simulated: bool = study["simulated"]
        self.interrupted: bool = study.get("interrupted", False)
        self.warnings: list[str] = study["warnings"]
        self.machine: Record = study["machine"]

    def __len__(self) -> int:
        return len(self.study.timed)

    def table(self) -> pd.DataFrame:
        """One row for each configuration, with medians over the seeds.

        The time and the samples to a target that was never reached are infinite.
        """
        return self.study.table.reset_index(drop=True)

    def runs(self) -> pd.DataFrame:
        """One row for each timed run."""
        return self.study.timed.reset_index(drop=True)

    def history(self) -> pd.DataFrame:
        """One row for each checkpoint of each timed run."""
        curves = [
            pd.DataFrame(self.study.factors.row(k) | {"seed": run["seed"]} | run["history"])
            for k in range(len(self.study.entries))
            for run in self.study.runs_of(k)
            if run["history"]
        ]
        if not curves:
            return pd.DataFrame()
        history = pd.concat(curves, ignore_index=True)
        return history.assign(gap=self.study.reference.gap(history["objective"].to_numpy()))

    def findings(self) -> list[str]:
        """A few sentences that say what the table shows."""
        return findings(self.study)

    def to_csv(self) -> str:
        return formats.to_csv(self.table())

    def to_markdown(self, intervals: bool = True, columns: Sequence[str] | None = None) -> str:
        """The table for reading. `columns` chooses among those of `table()`."""
        return readable(self.study, intervals, columns).to_markdown()

    def to_latex(self, intervals: bool = True, columns: Sequence[str] | None = None) -> str:
        """The same as a `tabular`, which needs the package booktabs."""
        return readable(self.study, intervals, columns).to_latex()

    def __repr__(self) -> str:
        return readable(self.study, intervals=False).to_text()

    def _repr_html_(self) -> str:
        return formats.html_list(self.findings()) + readable(self.study).to_html()

    def plot(self, kind: str = "convergence", ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the function of `parsgd.plots` with this name, on `ax` or on a new figure.

        Args:
            kind: "convergence", "test_metric", "throughput", "speedup", "steps", "sweep" or
                "heatmap"; and for a diagnosed study "staleness", "breakdown" or "timeline".
            options: Those of that function, such as `x="epochs"` or `legend=False`.
        """
        from parsgd.lab import plots

        return getattr(plots, one_of("plot", kind, PLOTS))(self, ax, **options)

    def report(self, folder: str | os.PathLike[str], format: str = "png") -> list[Path]:
        """Write every figure that applies, as png, svg or pdf, and report.html."""
        from parsgd.lab.display.report import write_report

        suffix = one_of("format", format, reports.IMAGE_FORMATS)
        return write_report(self, self._place_in(Path(folder)), suffix)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Store the runs, with table.csv, runs.csv, history.csv and summary.md beside them.

        A file that parsgd did not write is never replaced. If this study is unfinished and `folder`
        holds a complete one, it goes to a subfolder. The folder that was used is returned.
        """
        place = self._place_in(Path(folder))
        ownership.require_free(place, study_folder.SAVED)
        texts = {
            "table.csv": self.to_csv(),
            "runs.csv": formats.to_csv(self.runs()),
            "history.csv": formats.to_csv(self.history()),
            "summary.md": f"{formats.markdown_list(self.findings())}\n{self.to_markdown()}",
        }
        for run in self.study.runs.values():
            study_format.write_run(place, run)
        study_format.write_study(place, self.study.record)
        ownership.write_reports(place, {name: text.encode() for name, text in texts.items()})
        return place

    def _place_in(self, folder: Path) -> Path:
        place = study_folder.place_for(folder, self.study.record, self.study.runs)
        if place != folder:
            warnings.warn(
                f"{folder} keeps its earlier study, and this unfinished one goes to {place}",
                ParsgdWarning,
                stacklevel=3,
            )
        return place

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Results":
        """Read a study that was saved, or as much of one as has been run."""
        study = study_format.read_study(Path(folder))
        try:
            entries = study["entries"]
            keys = [
                key for e in entries for key in (*e["trials"], *e["runs"], e["diagnosis"]) if key
            ]
            runs = {key: run for key in keys if (run := study_format.read_run(Path(folder), key))}
            results = cls(study, runs)
            results.table()
        except (KeyError, TypeError, IndexError) as error:
            raise DataError(f"the study in {folder} is damaged: {error!r}") from None
        if missing := len(set(keys) - runs.keys()):
            results.warnings.append(f"{missing} runs are missing; run the study again to add them")
        return results
