"""What a report and its summary are made of."""

import math
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Literal

import numpy as np
import pandas as pd

from radharm.report.citations import cited_in
from radharm.report.folders import without_folders

SUMMARY_FORMAT = 1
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
class Drawing:
    """One figure as SVG, laid out for a page and for a phone."""

    wide: bytes
    narrow: bytes


@dataclass(frozen=True)
class Paragraph:
    """A part of the methods text.

    `citations` has each full reference by the name that the text gives it. `details` are the lists and
    settings that go into the table below the text, each as an item and its value.
    """

    title: str
    text: str
    citations: Mapping[str, str] = field(default_factory=dict)
    details: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Plot:
    """A figure with its title and caption."""

    title: str
    caption: str
    drawing: Drawing


@dataclass(frozen=True)
class Outline:
    """An ROI's picture as PNG, under its row's name and remarks. `scattered` marks one of several parts."""

    name: str
    png: bytes
    remarks: Sequence[str] = ()
    scattered: bool = False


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
    """Everything that the report's template shows, and the per-feature table that is written beside it."""

    command: str
    subtitle: str
    verdict: Verdict
    plots: Sequence[Plot]
    tables: Sequence[Table]
    methods: Sequence[Paragraph]
    settings: str
    note: str = ""
    pictures: Sequence[Outline] = field(default_factory=list)
    pictures_note: str = ""
    feature_effects: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def methods_table(self) -> Table:
        """The lists and settings that the methods text leaves out."""
        rows = [[paragraph.title, *detail] for paragraph in self.methods for detail in paragraph.details]
        return Table("Details of the methods", ["Part", "Item", "Value"], rows, folded=True)

    @property
    def references(self) -> list[str]:
        """The works that the methods text cites, by their authors."""
        works: dict[str, str] = {}
        for paragraph in self.methods:
            works.update(cited_in(paragraph.text))
            works.update(paragraph.citations)
        return sorted(works.values(), key=str.casefold)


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
    """The content of summary.json: plain values only, no folders, and None for what could not be computed."""
    head = {"format": SUMMARY_FORMAT, "command": command, "verdict": str(verdict)}
    versions = {name: metadata.version(name) for name in _LIBRARIES} | dict(packages)
    versions["Python"] = platform.python_version()
    return without_folders(_json_ready({**head, **figures, "versions": versions}))


def _json_ready(value: Any) -> Any:
    """Convert NumPy values to Python's, keys to text, and NaN and infinity to None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
