"""What the studies share: their size, their problems, their wording and their figures."""

import dataclasses
import functools
import logging
import math
import multiprocessing
import textwrap
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

import parsgd

RESULTS = Path(__file__).parents[1] / "results"
_FEATURES = {"text": 47_236, "wide": 3_000_000}


class Answer(NamedTuple):
    conclusion: str  # it holds no figure from a real clock, so that two runs can be compared
    evidence: str  # the figures, with how sure they are
    picture: str


@dataclasses.dataclass
class Setup:
    folder: Path
    full: bool
    warnings: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.rows, self.seeds = (1_000_000, 9) if self.full else (400_000, 5)
        self.cores = max(2, parsgd.usable_cores())
        counts = sorted({self.cores, *(2**k for k in range(1, self.cores.bit_length()))})
        self.workers = counts if self.full else [self.cores]

    def compare(self, name: str, problem: parsgd.Problem, strategies: Any, **options: Any) -> Any:
        """Run a comparison, and keep its table as `name`.csv."""
        usual: dict[str, Any] = {
            "workers": self.cores,
            "seeds": self.seeds,
            "epochs": 8,
            "checkpoints": 16,
        }
        results = parsgd.compare(problem, strategies, **usual | options)
        if results.interrupted:
            raise KeyboardInterrupt
        self.warnings += results.warnings
        (self.folder / "tables" / f"{name}.csv").write_text(results.to_csv())
        return results

    def rates(self, name: str, problem: parsgd.Problem, strategies: Any, **options: Any) -> Any:
        """A comparison of throughput, which needs neither a tuned step nor the optimum."""
        usual: dict[str, Any] = {"step": "auto", "epochs": 2, "checkpoints": 1, "optimum": False}
        usual["min_seconds"] = 0.1 if self.full else 0.03
        return self.compare(name, problem, strategies, **usual | options)

    @functools.cached_property
    def reviews(self) -> parsgd.Problem:
        """The real text problem, or without a network a generated one of its size."""
        from experiments import reviews

        if (found := reviews.load(RESULTS / "data")) is None:
            self.left_out.append(
                "The IMDB reviews could not be downloaded, so generated text stands in for them."
            )
        X, y = found or parsgd.make_sparse(25_000, 27_000, 130)
        name = "IMDB reviews" if found else "generated text"
        return parsgd.Problem(X, y, "logistic", 1e-4, intercept=False, name=name)

    @functools.cached_property
    def text(self) -> parsgd.Problem:
        return self.generated("text")

    @functools.cached_property
    def wide(self) -> parsgd.Problem:
        return self.generated("wide")

    def generated(self, kind: str, rows: int = 0) -> parsgd.Problem:
        """As in the benchmarks."""
        rows = rows or self.rows
        if kind == "dense":
            X, y = parsgd.make_dense(rows, 100)
        else:
            per_row, skew = (76, 1) if kind == "text" else (30, 0)
            X, y = parsgd.make_sparse(rows, _FEATURES[kind], per_row, skew=skew)
        loss = "squared" if kind == "dense" else "logistic"
        return parsgd.Problem(X, y, loss, 1 / rows, False, name=f"generated {kind}")


def answer_of(study: Callable[[Setup], Answer | None], setup: Setup) -> tuple[Any, list[str]]:
    """A study's answer, and its own warnings."""
    setup.warnings = []
    return study(setup), setup.warnings


def be_quiet() -> None:
    logging.getLogger("parsgd").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", parsgd.ParsgdWarning)  # each answer lists its own


def process_pool(tasks: int) -> ProcessPoolExecutor:
    """For work whose real time is not measured."""
    count = min(tasks, parsgd.usable_cores())
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), be_quiet)


def warm_up(strategy: Any) -> None:
    """Compile what this strategy needs for sparse text, into the cache on disk."""
    X, y = parsgd.make_sparse(8_000, 5_000, 140)
    problem = parsgd.Problem(X, y, "logistic", 1e-4, intercept=False)
    parsgd.run(problem, strategy, 1 + strategy.parallel, 1, progress=False)
    parsgd.Processes.shutdown()


def describe(problem: parsgd.Problem) -> str:
    return f"{problem.name}, {problem.rows:,} × {problem.features:,}"


def ratio(row: Any, column: str = "throughput_speedup") -> str:
    """A ratio to Sequential with its interval, or the reason that there is none."""
    doubt = "" if column == "throughput_speedup" else row["speedup_doubt"]
    if doubt or math.isnan(row[column]):
        return doubt or "not reached"
    return f"{row[column]:.2f}× [{row[column + '_low']:.2f}, {row[column + '_high']:.2f}]"


def listing(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "no strategy"


@contextmanager
def figure(
    path: Path, title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.7, 3.1)
) -> Iterator[Any]:
    """Axes whose figure is saved afterwards, with a title above and one legend below."""
    canvas = Figure(figsize=(size[0] * columns, size[1] * rows + 1), layout="constrained")
    canvas.suptitle(textwrap.fill(title, int(13 * size[0] * columns)), fontsize=10)
    yield canvas.subplots(rows, columns)
    entries: dict[str, Any] = {}
    for ax in canvas.axes:
        handles, labels = ax.get_legend_handles_labels()
        for label, handle in zip(labels, handles, strict=True):
            entries.setdefault(label, handle)
        if legend := ax.get_legend():
            legend.remove()
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#e6e6e6", linewidth=0.6)
    across = max(1, int(size[0] * columns / (0.8 + 0.07 * max(map(len, entries), default=1))))
    style = {"frameon": False, "fontsize": 9, "handlelength": 3, "ncols": across}
    canvas.legend(entries.values(), entries.keys(), loc="outside lower center", **style)
    path.parent.mkdir(parents=True, exist_ok=True)
    canvas.savefig(path, dpi=130)


def pick(results: Any, strategy: Any, **columns: Any) -> Any:
    """One row of the table; of several, that with the most workers."""
    table = results.table()
    for name, value in {"strategy": repr(strategy), **columns}.items():
        table = table[table[name] == value]
    return table.sort_values("workers").iloc[-1]
