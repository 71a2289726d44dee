"""What a run gives back."""

import dataclasses
import functools
import os
import types
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from parsgd.errors import OptionError, ParsgdWarning, one_of
from parsgd.fitted import records
from parsgd.fitted.fitted import Fitted
from parsgd.fitted.predictor import Predictor
from parsgd.kernels.compiler import Array
from parsgd.models import Model
from parsgd.storage import ownership, reports, result_folder, result_format
from parsgd.storage.metric_names import metrics_among
from parsgd.storage.records import fields_of, from_record
from parsgd.storage.result_format import Diagnosis, RunRecord, StoredResult
from parsgd.support.drawing import plain
from parsgd.support.version import __version__
from parsgd.support.words import workers_in_words
from parsgd.tracing import chrome
from parsgd.tracing.trace import Trace

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Checkpoint(Fitted):
    """What a callback sees: a copy of the model, and this row of the history.

    In a study, `name` says which run it is, and `factors` has that run's factors and its seed.

    It has `objective`, `samples`, `epochs`, `seconds` and `metrics`, and the `weights` and
    `predict` of a `Result`.

    Example:
        >>> problem = parsgd.Problem(*parsgd.make_sparse(4_000, 200), loss="logistic")
        >>> def report(checkpoint):
        ...     print(checkpoint.epochs, checkpoint.objective)
        ...     return checkpoint.epochs >= 2  # True stops the run
        >>> result = parsgd.run(problem, epochs=10, callback=report)
        0.0 0.69
        1.0 0.42
        2.0 0.41
    """

    name = ""
    factors: Mapping[str, Any] = types.MappingProxyType({})

    def __init__(self, point: dict[str, float], predictor: Predictor) -> None:
        self.predictor, self.metrics = predictor, dict(point)
        self.samples, self.epochs = int(point["samples"]), point["epochs"]
        self.seconds, self.objective = point["seconds"], point["objective"]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result(RunRecord, Fitted):
    """A run's model and measurements. `seconds` does not include the time in `overheads`.

    The clock covers shuffling, gradients, waiting and merging, and stops at a checkpoint. Runs
    shorter than about a millisecond mostly measure those pauses.

    The history has three columns on communication. `bytes` is all that has been sent. `rounds`
    counts the updates that a server has taken in, or else the times that the workers have stopped
    to exchange something. `disagreement` is the mean squared distance of the workers' weights from
    their mean. Every back end counts in the same way:

    - An array counts at its own size, a number as 8 bytes, and a container as the sum of its
      contents.
    - A gradient counts as its nonzero values, in the weights' precision, and a 4-byte index for
      each; or as a dense vector if that is smaller. The bookkeeping that travels with it is not
      counted.
    - In `average`, `sum`, `all_gather` and `broadcast`, what a worker puts in counts once, however
      many others receive it. So `Synchronous` sends P vectors in a round, and `ParameterServer`
      sends a vector, a number and a gradient for each update.
    - A message to a server counts once the server has taken it, or at the end of the run.
    - A message to the master counts as 32 bytes and the model's scratch, or a batch's gradient.
      Reading and writing a shared vector sends nothing, so `Hogwild`, `Locked` and
      `BufferedHogwild` show 0. That holds even in a simulator that charges for cache lines, so
      compare those strategies by time and not by bytes.

    A checkpoint may show a model that no process holds, such as the mean of workers that have not
    yet merged. That row of the history then includes the seconds, bytes and round of the merge that
    produces the model, and so does the final result. Later rows do not, because the run itself goes
    on without that merge. On real processes and on MPI the merge is carried out and timed.

    Attributes:
        weights, intercept, parameters: The model, in your order of the features.
        feature_names, classes: What the weights stand for.
        status, message: How the run ended, and a remedy if something is amiss.
        objective: The final value, which is summed in float64.
        samples, computed, seconds: The rows that were applied, those that were computed, and the
            run's own clock.
        settings: The options, and all that "auto" chose.
        overheads: The seconds off the clock: "prepare", "compile", "start" and "evaluate".
        resources: Processor seconds, the largest resident size, and "preparation_seconds", the part
            of `seconds` that the strategy spent before its workers started.
        diagnosis: With `diagnose=True`, a `Diagnosis`.
        shard_of_row: The worker that held each training row, or None if the workers share the rows
            or get new ones in each epoch.
        simulated, oversubscribed: Whether the time is virtual, and whether there were more busy
            processes than cores.

    Example:
        >>> X, y = parsgd.make_sparse(4_000, 200)
        >>> result = parsgd.run(parsgd.Problem(X, y, loss="logistic", holdout=0.2))
        >>> result.test_accuracy, result.baseline_accuracy
        (0.83, 0.61)
        >>> folder = result.save("model")
        >>> np.array_equal(parsgd.Result.load(folder).predict(X), result.predict(X))
        True
    """

    points: list[dict[str, float]]  # the rows of `history`
    predictor: Predictor
    diagnosis: Diagnosis | None = None
    # The worker that held each training row. It is None if no row was tied to a worker.
    shard_of_row: Array | None = None
    traced: Trace | None = None  # what `trace`, `plot` and `save_trace` show

    @property
    def objective(self) -> float:
        return self.points[-1]["objective"]

    @property
    def samples(self) -> int:
        return int(self.points[-1]["samples"])

    @property
    def seconds(self) -> float:
        return self.points[-1]["seconds"]

    @property
    def throughput(self) -> float:
        """Samples per second."""
        return self.samples / self.seconds if self.seconds else 0.0

    @property
    def metrics(self) -> dict[str, float]:
        """The figures on the test rows at the end. Each is also a column of `history`."""
        return {name: self.points[-1][name] for name in metrics_among(self.points[-1])}

    @property
    def test_accuracy(self) -> float | None:
        return self.metrics.get("test_accuracy")

    @property
    def test_rmse(self) -> float | None:
        return self.metrics.get("test_rmse")

    @property
    def test_log_loss(self) -> float | None:
        """The mean over the test rows of known classes. It needs the logistic or softmax loss."""
        return self.metrics.get("test_log_loss")

    @property
    def test_auc(self) -> float | None:
        """The area under the ROC curve. It needs two classes and test rows of both, or pairs."""
        return self.metrics.get("test_auc")

    @property
    def test_recall(self) -> float | None:
        """For pairs, the mean share of a user's held-out items that are among ten recommended."""
        return self.metrics.get("test_recall")

    @property
    def baseline_accuracy(self) -> float | None:
        """The test accuracy of always predicting the training rows' weighted majority class."""
        return self.metrics.get("baseline_accuracy")

    @property
    def baseline_rmse(self) -> float | None:
        """The test RMSE of always predicting the training rows' weighted mean."""
        return self.metrics.get("baseline_rmse")

    @property
    def staleness(self) -> Array | None:
        """Entry k counts the updates whose staleness was k. It is None without `diagnose=True`."""
        return np.array(self.diagnosis.staleness) if self.diagnosis else None

    @functools.cached_property
    def history(self) -> "pd.DataFrame":
        """One row for the start and one for each checkpoint."""
        import pandas as pd

        return pd.DataFrame(self.points)

    @functools.cached_property
    def trace(self) -> "pd.DataFrame | None":
        """What each worker did and when, in seconds. It is None without `trace=True`.

        The columns are `worker`, `activity`, `start`, `end`, `detail` and `update`. A server has
        the number after the workers'. A long run has single spans for only a part of its time. The
        rest is in spans whose detail is "summed", which give totals and no order.
        """
        return self.traced.frame() if self.traced else None

    def plot(self, kind: str = "timeline", ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the trace, on `ax` or on a new figure.

        Args:
            kind: "timeline" for a lane for each worker, or "path" for the workers' paths on the
                contours of a problem with two weights.
            options: `legend=False`; and for a timeline, its `start` and `end` in seconds, and a
                list of the `workers` to show.

        A timeline shows a few typical rounds or updates, and at most 24 lanes. Real processes
        cannot tell when weights come from another core, so there that time is part of the reads and
        writes. On MPI, the wait for the slowest worker includes the transfer. A simulated worker
        that computes while its message leaves is shown as computing. A round strategy keeps the
        first few thousand spans of each worker, and a per-sample strategy a window of a few
        thousand updates in its first epoch.

        A path has each of a worker's first 64 steps, then ever fewer, and ends after about 2,000
        points. If there is an intercept too, the contours are those at its final value.
        """
        from parsgd.tracing.path import path
        from parsgd.tracing.timeline import shares_in_words, timeline

        plots: dict[str, Any] = {"timeline": timeline, "path": path}
        ax = plots[one_of("plot", kind, plots)](trace := self._require_trace(), ax, **options)
        title = plain(self._title())
        if kind == "timeline":
            title += f"\nover the whole run: {shares_in_words(trace)}"
        ax.set_title(title, fontsize=9, loc="left")
        return ax

    def save_trace(self, path: str | os.PathLike[str]) -> Path:
        """Write the trace as JSON that Perfetto opens. It replaces only such a file of parsgd's."""
        chrome.save_trace(self._require_trace(), self._title(), Path(path))
        return Path(path)

    def _require_trace(self) -> Trace:
        if self.traced is None:
            raise OptionError("this needs a run with trace=True")
        return self.traced

    def _title(self) -> str:
        title = f"{self.strategy}, {workers_in_words(self.workers)}"
        if machine := self.settings.get("machine"):
            title += f" on {machine}"
        title += ", diverged" if self.status == "diverged" else ""
        return title + (", more processes than cores" if self.oversubscribed else "")

    def summary(self) -> dict[str, Any]:
        """Everything except the model and the history, as plain values."""
        return {
            **fields_of(self, RunRecord),
            **self.points[-1],
            "features": self.predictor.encoder.features,
            "loss": self.predictor.loss,
            "throughput": self.throughput,
            "diagnosis": self.diagnosis and self.diagnosis.to_record(),
        }

    def __repr__(self) -> str:
        clock = "simulated s" if self.simulated else "s"
        if self.settings.get("contention") is False:
            clock += " with no contention"
        if self.simulated and (machine := self.settings.get("machine")):
            clock += f" on {machine}"
        flag = ", more processes than cores" if self.oversubscribed else ""
        return (
            f"<Result {self.status}: {self.strategy}, workers={self.workers}, objective "
            f"{self.objective:.6g}, {self.samples:,} samples in {self.seconds:.3g} {clock}{flag}>"
        )

    def _repr_html_(self) -> str:
        import html

        return f"<p>{html.escape(repr(self)[1:-1])}</p>{self.history.to_html(max_rows=12)}"

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Store the model and the history in `folder`, and return the folder that they are in.

        A file that parsgd did not write is never replaced. If this run was interrupted or diverged
        and `folder` holds a better model, it goes to a subfolder that is named after its status.
        """
        place = result_folder.place_for(Path(folder), self.status, self.samples)
        predictor, encoder = self.predictor, self.predictor.encoder
        description = {
            "format": result_format.FORMAT,
            "parsgd": __version__,
            "run": fields_of(self, RunRecord),
            "history": self.points,
            "diagnosis": self.diagnosis and self.diagnosis.to_record(),
            **records.describe(predictor),
        }
        arrays = predictor.parts, predictor.classes, self.shard_of_row, encoder.arrays()
        trace = self.traced.arrays() if self.traced else {}
        history = {reports.HISTORY: self.history.to_csv(index=False).encode()}
        result_format.write(place, StoredResult(description, *arrays, trace))
        ownership.write_reports(place, history)
        if place != Path(folder):
            warnings.warn(
                f"{folder} keeps its earlier model, and this {self.status} run is saved in {place}",
                ParsgdWarning,
                stacklevel=2,
            )
        return place

    @staticmethod
    def load(folder: str | os.PathLike[str], model: Model | None = None) -> "Result":
        """Read what `save` wrote. A model of the user's own must be given again."""
        stored = result_format.read(Path(folder))
        description, diagnosis = stored.description, stored.description["diagnosis"]
        run, trace = from_record(description["run"], RunRecord), stored.trace
        return Result(
            **run,
            points=description["history"],
            predictor=records.restore(stored, model, Path(folder)),
            diagnosis=diagnosis and Diagnosis(**from_record(diagnosis, Diagnosis)),
            shard_of_row=stored.shard_of_row,
            traced=Trace.from_arrays(trace, run["workers"], run["simulated"]) if trace else None,
        )
