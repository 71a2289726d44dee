"""Writes a study's figures as files, and a report as one self-contained HTML page."""

import base64
import html
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parsgd.lab import plots
from parsgd.lab.analysis.intervals import coverage
from parsgd.lab.analysis.study import HasStudy, Study
from parsgd.lab.display.cells import readable
from parsgd.lab.display.findings import findings
from parsgd.lab.display.formats import html_list
from parsgd.lab.plots.diagnostics import with_timelines
from parsgd.lab.plots.styles import finish
from parsgd.storage import ownership, reports
from parsgd.storage.metric_names import main_metric
from parsgd.support.drawing import MAY_GROW, plain
from parsgd.training.result import Result

_SIZE = 8.5, 4.2  # of a figure, in inches
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto }}
body {{ padding: 0 1rem; color: #222; background: #fff }}
h1, li {{ overflow-wrap: anywhere }}
.scroll {{ overflow-x: auto }}
table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }}
th, td {{ padding: .3rem .5rem; text-align: right; border-bottom: 1px solid #ddd }}
th:first-child, td:first-child {{ text-align: left }}
figure {{ margin: 2rem 0 }}
img {{ width: 56rem; max-width: 100% }} figcaption, small {{ color: #555 }}
</style>
<h1>{title}</h1>
<p>{problem}</p>
<h2>Findings</h2>
{findings}
<h2>Table</h2>
<div class="scroll">{table}</div>
<p><small>Throughput, progress per sample and speed-up in time to the target are multiples of
Sequential's.
The clock leaves out loading, compiling, starting workers and evaluating. It counts any preparation
that only one strategy needs.</small></p>
<h2>Figures</h2>
{figures}
<p><small>{machine}</small></p>
</html>
"""


def _figures(study: Study) -> Iterator[tuple[str, str, Callable[[HasStudy, Axes], Axes]]]:
    """The name, caption and plot of each figure that the study can fill."""
    table = study.table
    if table.empty:
        return
    # With many worker counts, curves for all of them would hide each other.
    workers = int(table["workers"].max()) if len(table) > 8 else None
    curves = partial(plots.convergence, workers=workers)
    yield "convergence-time", "Convergence against time.", curves
    yield "convergence-samples", "Convergence against samples.", partial(curves, x="samples")
    if study.is_compressed and "bytes" in table and table["bytes"].any():
        yield "convergence-bytes", "Convergence against bytes.", partial(curves, x="bytes")
    if main_metric(table):
        quality = partial(plots.test_metric, workers=workers)
        yield "test-metric", "Quality on the test data.", quality
    if table["workers"].nunique() > 1:
        yield "throughput", "Throughput against workers.", plots.throughput
        if "speedup" in table:
            measure = "time to the target" if study.reference.has_target else "throughput"
            yield "speedup", f"Speed-up over Sequential, in {measure}.", plots.speedup
    if "waiting" in table:
        yield "staleness", "Staleness, from a separate run with diagnostics.", plots.staleness
        yield "breakdown", "Where the time goes, from the same run.", plots.breakdown
    traced = table.loc[with_timelines(study)]
    if workers:
        traced = traced[traced["workers"] == traced.groupby("strategy")["workers"].transform("max")]
    for row in table.index.get_indexer(traced.index).tolist():
        caption = f"A timeline of {table['strategy'].iloc[row]}, from the same run."
        yield f"{reports.TIMELINE}-{row}", caption, partial(plots.timeline, row=row)
    if "step_scale" in table or "step" in study.factors.varied:
        yield "steps", "Sensitivity to the step. A cross diverged.", plots.steps


def _describe(study: Study) -> str:
    """Lets a figure stand alone."""
    problem, seeds = study.record["problem"], study.table["runs"].max()
    spread = (
        f"medians of {seeds} seeds, with {coverage(seeds)}% intervals" if seeds > 1 else "one seed"
    )
    machine = f"; simulated on {study.machine_name}" if study.machine_name else ""
    return f"{problem['name'][:40]}, {problem['rows']:,} rows; {spread}{machine}"


def write_report(results: HasStudy, folder: Path, suffix: str) -> list[Path]:
    """Write each figure as a file, then report.html, and return their paths in that order."""
    study, contents, embedded = results.study, {}, []
    for name, caption, plot in _figures(study):
        figure = Figure(figsize=_SIZE, layout="constrained")
        ax = plot(results, figure.add_subplot(gid=MAY_GROW))
        if not ax.get_title("left"):
            ax.set_title(plain(_describe(study)), fontsize=9, loc="left")
        images = {form: io.BytesIO() for form in {"png", suffix}}
        for form, image in images.items():
            figure.savefig(image, format=form, dpi=150)
        contents[f"{name}.{suffix}"] = images[suffix].getvalue()
        source = "data:image/png;base64," + base64.b64encode(images["png"].getvalue()).decode()
        caption = html.escape(caption)
        embedded.append(
            f'<figure><img alt="{caption}" src="{source}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )
    problem = study.record["problem"]
    facts = "{rows:,} rows, {features:,} features, " if problem["features"] else "{rows:,} items, "
    facts += "{model}, {loss} loss, l2 = {l2:g}"
    if problem.get("l1"):
        facts += ", l1 = {l1:g}"
    texts = {
        "title": f"Parallel SGD on {problem['name']}",
        "problem": f"{facts.format_map(problem)}. Back end: {study.record['backend']}.",
        "machine": ", ".join(f"{name} {value}" for name, value in study.record["machine"].items()),
    }
    page = _PAGE.format(
        **{name: html.escape(text) for name, text in texts.items()},
        findings=html_list(findings(study)),
        table=readable(study).to_html(),
        figures="\n".join(embedded),
    )
    return ownership.write_reports(folder, contents | {reports.PAGE: page.encode()})


def write_run_figures(result: Result, folder: Path, suffix: str) -> list[Path]:
    """Draw the objective of a single run against its time, and its trace if it has one."""
    plots: dict[str, Callable[[Axes], Axes]] = {reports.CURVE: partial(_run_curve, result)}
    if result.traced:
        plots[reports.TIMELINE] = partial(result.plot, "timeline")
    if result.traced and result.traced.landscape:
        plots["path"] = partial(result.plot, "path")
    contents = {}
    for name, plot in plots.items():
        plot((figure := Figure(figsize=_SIZE, layout="constrained")).subplots())
        figure.savefig(image := io.BytesIO(), format=suffix, dpi=150)
        contents[f"{name}.{suffix}"] = image.getvalue()
    return ownership.write_reports(folder, contents)


def _run_curve(result: Result, ax: Axes) -> Axes:
    ax.plot("seconds", "objective", ".-", data=result.history, color="black")
    ax.set_title(plain(result.strategy), fontsize=10)
    clock = "simulated seconds" if result.simulated else "seconds"
    return finish(ax, clock, "objective", legend=False)
