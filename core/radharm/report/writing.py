"""Writing a report's files: the page, its summary, its figures and the per-feature table."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from radharm.errors import InputError
from radharm.evidence.feature_effects import COLUMNS
from radharm.io.tables import write_table
from radharm.report.folders import without_folders
from radharm.report.page import Page, Table
from radharm.runtime.files import atomic, refuse_to_overwrite

FEATURE_EFFECTS = "feature_effects.csv"
_FIGURES = "figures"
# A digest of each figure and table that the last report wrote. Only these may be removed as stale.
_RECORD = ".report-files"
_NUMBERS = re.compile(r"([-+<\d.,%()*\N{RIGHTWARDS ARROW} ]|to|of){1,30}")
_LONG_WORD = re.compile(r"[^ ]{15}")
# As many columns as fit the width of A4.
_MAX_COLUMNS = 8


def protect_inputs(output: Path, *inputs: object) -> None:
    """Raise an `InputError` if a report in `output` would replace an input. Only paths among them count."""
    paths = [path for path in inputs if isinstance(path, str | PathLike)]
    for name in ("report.html", "summary.json", FEATURE_EFFECTS):
        refuse_to_overwrite(output / name, *paths)
    if (output / _FIGURES).is_file():
        raise InputError(f"{output / _FIGURES} is a file, and the report needs that name for a folder.")


def write_report(output: Path, page: Page, summary: Mapping[str, Any]) -> None:
    """Write report.html, summary.json, the figures and the per-feature table, in place of earlier ones."""
    page = without_folders(page)
    remove_report(output)
    written, beside = [], []
    if not page.feature_effects.empty:
        written.append(output / FEATURE_EFFECTS)
        write_table(page.feature_effects.reindex(columns=_columns(page)), written[-1])
        beside.append(FEATURE_EFFECTS)
    for position, plot in enumerate(page.plots, 1):
        name = "-".join(re.findall(r"[a-z0-9]+", plot.title.lower()))[:60]
        written.append(output / _FIGURES / f"{position:02}-{name}.svg")
        with atomic(written[-1]) as draft:
            draft.write_bytes(plot.drawing.wide)
    if page.plots:
        beside.append(f"the plots as SVG in {_FIGURES}/")
    if written:
        write_text(output / _RECORD, "\n".join(map(_digest, written)))
    html = _template().render(page=page, versions=summary["versions"], files=beside)
    write_text(output / "report.html", html)
    write_text(output / "summary.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")


def remove_report(output: Path) -> None:
    """Remove an earlier report. Figures and tables that a user has added, renamed or edited stay."""
    record = output / _RECORD
    if record.is_file():
        digests = record.read_bytes().splitlines()
        for path in (output / FEATURE_EFFECTS, *(output / _FIGURES).glob("*.svg")):
            if path.is_file() and _digest(path).encode() in digests:
                path.unlink()
    for path in (record, output / "report.html", output / "summary.json"):
        if path.is_file():
            path.unlink()


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step. A file name that is not valid Unicode may be part of `text`."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def _columns(page: Page) -> list[str]:
    """Give the columns that every per-feature table has, and then those of this one alone."""
    return list(dict.fromkeys([*COLUMNS, *page.feature_effects.columns]))


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(Path(path.name)) + path.read_bytes()).hexdigest()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("radharm.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["ticks"] = _code_in_ticks
    environment.filters["cell_class"] = _cell_class
    environment.filters["column_groups"] = _column_groups
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["sha256"] = lambda text: hashlib.sha256(text.encode()).digest()
    return environment.get_template("report.html")


def _code_in_ticks(text: object) -> Markup:
    """Escape a text for HTML, and set what stands between backticks as code."""
    html = Markup()
    # Splitting on a group alternates between plain text and the group's content.
    for position, part in enumerate(re.split(r"`([^`]+)`", str(text))):
        if position % 2:
            html += Markup("<code>{}</code>").format(part)
        else:
            html += part
    return html


def _cell_class(cell: object) -> Markup:
    """Mark numbers, which stay on one line, and long words, which may be broken anywhere."""
    if _NUMBERS.fullmatch(str(cell)):
        return Markup(' class="figure"')
    if _LONG_WORD.search(str(cell)):
        return Markup(' class="long"')
    return Markup()


def _column_groups(table: Table) -> list[list[int]]:
    """Split a table that is too wide for a page into parts, each of which starts with its first column."""
    columns = list(range(len(table.header)))
    if len(columns) <= _MAX_COLUMNS:
        return [columns]
    return [[0, *columns[start : start + 4]] for start in range(1, len(columns), 4)]
