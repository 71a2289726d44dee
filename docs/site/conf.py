"""Sphinx's settings for `make docs`. The pages are the repository's own Markdown files."""

import subprocess
import sys
from typing import Any

import parsgd

project, release = "parsgd", parsgd.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/site/contents"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "results/README.md", "results/claims/*"]
myst_heading_anchors = 4
default_role = "code"  # the docstrings put code in single backquotes
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_default_options = {"undoc-members": True}
napoleon_use_ivar = True
html_theme, html_title, html_show_copyright = "furo", "parsgd", False
html_extra_path = ["index.html"]


def _help_of(*command: str) -> str:
    line = [sys.executable, "-m", "parsgd", *command, "--help"]
    text = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    return f"\n## `{' '.join(['parsgd', *command])}`\n\n```text\n{text.strip()}\n```\n"


def _add_commands(app: Any, page: str, source: list[str]) -> None:
    if page == "docs/site/commands":
        from parsgd.cli.app import app as commands

        source[0] += "".join(_help_of(str(each.name)) for each in commands.registered_commands)


def setup(app: Any) -> None:
    app.connect("source-read", _add_commands)
