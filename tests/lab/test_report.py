import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from helpers import problem
from lab_helpers import EXACT, NASTY
from matplotlib.figure import Figure

import parsgd
from parsgd import Sequential, compare

pytestmark = pytest.mark.filterwarnings("ignore::parsgd.ParsgdWarning")


@pytest.mark.slow
def test_labels_stay_text_in_every_format(study, tmp_path):
    study.save(tmp_path)
    study.report(tmp_path, "pdf")
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text() + study._repr_html_())
    assert NASTY in texts and "script" not in dict(tags)
    assert [a["src"][:5] for tag, a in tags if tag == "img"] == ["data:"] * 13
    assert (tmp_path / "breakdown.pdf").read_bytes().startswith(b"%PDF")
    assert "'" + NASTY in pd.read_csv(tmp_path / "table.csv")["strategy"].tolist()
    assert r"\$\textbackslash{}x\{\$ \& 50\% \_a" in study.to_latex()
    assert r"\<script\>alert(1)\</script\> \|" in study.to_markdown()


def test_plots_draw_on_the_given_axes_in_each_strategys_colour(study):
    for kind in ("convergence", "test_metric", "throughput", "speedup", "staleness", "steps"):
        ax = Figure().subplots()
        assert study.plot(kind, ax) is ax
        first = next(line for line in ax.lines if "script" in line.get_label())
        assert first.get_color() == "#D55E00"  # its variants have colours of their own
    drawn = parsgd.plots.convergence(study, Figure().subplots(), x="samples").lines[0]
    medians = study.history().query("strategy == 'Sequential()'").groupby("samples")["gap"].median()
    assert np.allclose(drawn.get_ydata(), medians[1:])


def test_without_an_optimum_the_objective_is_shown():
    results = compare(problem(model=parsgd.MLP(3)), [Sequential()], seeds=1, step="auto")
    assert (
        results.optimum is None and results.plot(ax=Figure().subplots()).get_ylabel() == "objective"
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(study, tmp_path):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-first-run",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    page = study.report(tmp_path)[-1].as_uri()
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", "--dump-dom", page]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert shown.count("<img") == 13 and "<script" not in shown and "&lt;script&gt;" in shown


def test_latex_is_ascii_whatever_the_label(tmp_path):
    label = "η=½, Δτ ≤ 5 µs ο Α λ₂ é 中"
    table = compare(problem(), {label: Sequential()}, seeds=2, step=0.1, backend=EXACT).to_latex()
    assert table.isascii() and r"$\Delta$$\tau$ $\le$ 5 $\mu$s" in table
    if shutil.which("pdflatex"):
        page = (
            r"\documentclass{article}\usepackage{booktabs}\begin{document}"
            + table
            + r"\end{document}"
        )
        (tmp_path / "table.tex").write_text(page)
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "table.tex"]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_printed_columns_line_up_and_stand_apart(study):
    head, *rows = repr(study).splitlines()[:6]
    assert head.startswith("strategy  ") and "  final gap  simulated time to 0.01  " in head
    assert rows[0].startswith("Sequential()  ") and rows[1].startswith(NASTY)
    assert {len(row) for row in rows} == {len(head)}


def test_a_configuration_without_runs_does_not_shift_the_others(study):
    missing = study.study.entries[1]["runs"]
    runs = {key: run for key, run in study.study.runs.items() if key not in missing}
    partial = parsgd.Results(study.study.record, runs)
    pd.testing.assert_frame_equal(partial.table(), study.table().drop(1).reset_index(drop=True))
    assert partial.runs().index.tolist() == list(range(20))
    lines = partial.plot(ax=Figure().subplots()).lines
    colours = {line.get_label(): line.get_color() for line in lines}
    assert colours["sync, 1 worker"] == parsgd.plots.colour("Synchronous")


def test_changing_a_frame_leaves_the_study_alone(study):
    before = study.to_csv(), study.runs().to_csv()
    for frame in study.table(), study.runs():
        frame.loc[0, "objective"] = -1.0
    assert (study.to_csv(), study.runs().to_csv()) == before
