"""Writes a table as text, HTML, Markdown, LaTeX or CSV.

Labels come from users, so each format escapes them. pandas would need tabulate for Markdown and
Jinja2 for LaTeX, and would still leave that escaping to us.
"""

import dataclasses
import html
import re
from collections.abc import Iterable

import pandas as pd

from parsgd.lab.display.latex import escape_latex
from parsgd.support.words import one_line


@dataclasses.dataclass(frozen=True)
class TextTable:
    """Cells that are text already, and the notes that go below them."""

    cells: pd.DataFrame
    notes: list[str]

    def to_text(self) -> str:
        if self.cells.empty:
            return "no finished runs"
        # pandas aligns only the index to the left, and puts a single space between headings.
        table = self.cells.set_index("strategy").rename_axis(index=None, columns="strategy")
        widths = {heading: len(heading) + 1 for heading in table}
        return "\n".join([table.to_string(col_space=widths), *self.notes])

    def to_html(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            table = self.cells.to_html(index=False, escape=True, border=0)
        return table + "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)

    def to_markdown(self) -> str:
        rows = [self.cells.columns, ["---"] * self.cells.shape[1], *self.cells.to_numpy()]
        lines = ["| " + " | ".join(map(_escape_markdown, row)) + " |" for row in rows]
        return "\n".join(lines + [f"\n{note}" for note in self.notes]) + "\n"

    def to_latex(self) -> str:
        rows, width = [self.cells.columns, *self.cells.to_numpy()], self.cells.shape[1]
        head, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in rows)
        notes = [
            rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escape_latex(note)}}} \\"
            for note in self.notes
        ]
        sides = "".join("l" if heading == "strategy" else "r" for heading in self.cells.columns)
        lines = [r"\toprule", head, r"\midrule", *body, r"\bottomrule", *notes]
        return "\n".join([rf"\begin{{tabular}}{{{sides or 'l'}}}", *lines, r"\end{tabular}"]) + "\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", one_line(text))


def markdown_list(lines: Iterable[str]) -> str:
    return "".join(f"- {_escape_markdown(line)}\n" for line in lines)


def html_list(lines: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{html.escape(line)}</li>" for line in lines) + "</ul>"


def to_csv(table: pd.DataFrame) -> str:
    def defuse(cell: object) -> object:  # a spreadsheet would run such text as a formula
        return "'" + cell if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell

    return table.map(defuse).to_csv(index=False, float_format="%.10g")
