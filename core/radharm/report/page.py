"""What a report is made of, and how it and its summary are written."""

import base64
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import jinja2
import numpy as np
from markupsafe import Markup

from radharm.files import atomic

SUMMARY_FORMAT = 1
_FIGURE = re.compile(r"([-+<\d.,%()*\N{RIGHTWARDS ARROW} ]|to|of){1,30}")
_LIBRARIES = ("radharm", "numpy", "scipy", "pandas", "scikit-learn")

Tone = Literal["good", "warning", "neutral"]


@dataclass(frozen=True)
class Verdict:
    """The finding in one sentence, then what supports or limits it."""

    headline: str
    tone: Tone
    points: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"- {point}" for point in self.points)])


@dataclass(frozen=True)
class Plot:
    """A figure with its title and caption."""

    title: str
    caption: str
    svg: bytes


@dataclass(frozen=True)
class Table:
    """Rows of text. A table without rows is left out, and a `folded` one opens on a click."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    folded: bool = False
    highlight: int | None = None


@dataclass(frozen=True)
class Page:
    """Everything that the report's template shows."""

    command: str
    subtitle: str
    verdict: Verdict
    plots: Sequence[Plot]
    tables: Sequence[Table]
    methods: str
    settings: str
    note: str = ""
    pictures: Sequence[tuple[str, bytes]] = field(default_factory=list)
    pictures_note: str = ""


@dataclass(frozen=True)
class Result:
    """The result of `audit` or `compare`.

    Attributes:
        summary: The content of summary.json.
        verdict: The finding and its evidence, as plain text.
    """

    summary: dict[str, Any]
    verdict: str


def summarize(
    command: str, verdict: Verdict, figures: Mapping[str, Any], packages: Iterable[tuple[str, str]] = ()
) -> dict[str, Any]:
    """The content of summary.json: plain values only, and None for what could not be computed."""
    head = {"format": SUMMARY_FORMAT, "command": command, "verdict": str(verdict)}
    versions = {name: metadata.version(name) for name in _LIBRARIES} | dict(packages)
    return _json_ready({**head, **figures, "versions": versions})


def _json_ready(value: Any) -> Any:
    """Convert NumPy values to Python's, keys to text, and NaN and infinity to None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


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


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step. A file name that is not valid Unicode may be part of `text`."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def write_report(output: Path, page: Page, summary: Mapping[str, Any]) -> None:
    """Write report.html and summary.json into the folder `output`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("radharm.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["ticks"] = _code_in_ticks
    environment.tests["figure"] = lambda cell: bool(_FIGURE.fullmatch(str(cell)))
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    html = environment.get_template("report.html").render(page=page, versions=summary["versions"])
    write_text(output / "report.html", html)
    write_text(output / "summary.json", json.dumps(summary, indent=2, allow_nan=False) + "\n")
