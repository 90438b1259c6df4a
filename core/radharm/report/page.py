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
    """What `audit` and `compare` return: the content of summary.json, and the verdict as plain text."""

    summary: dict[str, Any]
    verdict: str


def summarize(
    command: str, verdict: Verdict, figures: Mapping[str, Any], packages: Iterable[tuple[str, str]] = ()
) -> dict[str, Any]:
    """The content of summary.json: plain values only, and None for what could not be computed."""
    head = {"format": SUMMARY_FORMAT, "command": command, "verdict": str(verdict)}
    versions = {name: metadata.version(name) for name in _LIBRARIES} | dict(packages)
    return _plain({**head, **figures, "versions": versions})


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _code_in_ticks(text: object) -> Markup:
    parts = re.split(r"`([^`]+)`", str(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if odd % 2 else part for odd, part in enumerate(parts)
    )


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step. A file name that is not valid Unicode may be part of `text`."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def write(output: Path, page: Page, summary: Mapping[str, Any]) -> None:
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
