"""Writes a study's figures as files, and a report as one self-contained HTML page."""

import base64
import html
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parsgd.lab import plots
from parsgd.lab.analysis.intervals import coverage
from parsgd.lab.analysis.study import HasStudy, Study
from parsgd.lab.display.cells import readable
from parsgd.lab.display.findings import findings
from parsgd.lab.display.formats import html_list
from parsgd.lab.plots.styles import finish, plain
from parsgd.storage import ownership, reports
from parsgd.storage.metric_names import main_metric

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
The clock leaves out loading, compiling, starting workers and evaluating.</small></p>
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
            yield "speedup", "Throughput over Sequential's.", plots.speedup
        if "speedup" in table and table["speedup"].notna().any():
            in_time = partial(plots.speedup, by="time")
            yield "speedup-time", "Speed-up in time to the target.", in_time
    if "waiting" in table:
        yield "staleness", "Staleness, from a separate run with diagnostics.", plots.staleness
        yield "breakdown", "Where the time goes, from the same run.", plots.breakdown
    if "step_scale" in table or "step" in study.varied:
        yield "steps", "Sensitivity to the step. A cross diverged.", plots.steps


def _describe(study: Study) -> str:
    """Lets a figure stand alone."""
    problem, seeds = study.record["problem"], study.table["runs"].max()
    spread = (
        f"medians of {seeds} seeds, with {coverage(seeds)}% intervals" if seeds > 1 else "one seed"
    )
    return f"{problem['name'][:40]}, {problem['rows']:,} rows; {spread}"


def write_report(results: HasStudy, folder: Path, suffix: str) -> list[Path]:
    """Write each figure as a file, then report.html, and return their paths in that order."""
    study, contents, embedded = results.study, {}, []
    for name, caption, plot in _figures(study):
        figure = Figure(figsize=(8.5, 4.2), layout="constrained")
        ax = plot(results, figure.subplots())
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


def write_run_curve(history: pd.DataFrame, title: str, simulated: bool, path: Path) -> Path:
    """Draw the objective of a single run against its time."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    ax = figure.subplots()
    ax.plot("seconds", "objective", ".-", data=history, color="black")
    ax.set_title(plain(title), fontsize=10)
    finish(ax, "simulated seconds" if simulated else "seconds", "objective", legend=False)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:], dpi=150)
    ownership.write_reports(path.parent, {path.name: image.getvalue()})
    return path
