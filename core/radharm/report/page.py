"""What a report and its summary are made of, and the works that it cites."""

import math
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Literal

import numpy as np
import pandas as pd

from radharm.plugin.fitting.agreement import EXPOSURE_PAPER
from radharm.report.folders import without_folders
from radharm.runtime.notebook import summary_html, summary_repr

# Each full reference, by its name in the text.
_WORKS = {
    "Beer et al. 2020": "Beer JC, Tustison NJ, Cook PA, et al. Longitudinal ComBat: A method for harmonizing "
    "longitudinal multi-scanner imaging data. NeuroImage 2020;220:117129. "
    "doi:10.1016/j.neuroimage.2020.117129",
    "Benjamini-Hochberg": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. J R Stat Soc Series B 1995;57(1):289-300. "
    "doi:10.1111/j.2517-6161.1995.tb02031.x",
    "Hanley and McNeil": "Hanley JA, McNeil BJ. The meaning and use of the area under a receiver operating "
    "characteristic (ROC) curve. Radiology 1982;143(1):29-36. doi:10.1148/radiology.143.1.7063747",
    "Lin's CCC": "Lin LI. A concordance correlation coefficient to evaluate reproducibility. Biometrics "
    "1989;45(1):255-268. doi:10.2307/2532051",
    "Nadeau and Bengio": "Nadeau C, Bengio Y. Inference for the generalization error. Mach Learn "
    "2003;52(3):239-281. doi:10.1023/A:1024068626366",
    "Vácha et al.": "Vácha M, Hofheinz F, Braune A, Löck S, Zwanenburg A. Comprehensive Manual for SUV "
    "Computation and Digital Reference Objects for its Verification. 2026. "
    "https://oncoray.github.io/suv_computation/suv.html",
    **EXPOSURE_PAPER,
}


def cited_in(text: str) -> dict[str, str]:
    """Give the full reference of each work that the text names."""
    return {name: reference for name, reference in _WORKS.items() if name in text}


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
    #: Lines in everyday words that come before the verdict, by their heading.
    overview: Mapping[str, Sequence[str]] = field(default_factory=dict)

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


@dataclass(frozen=True, repr=False)
class Result:
    """The result of `audit` or `compare`. A notebook shows its verdict and its main figure.

    Attributes:
        summary: The content of summary.json.
        verdict: The finding and its evidence, as plain text.
    """

    summary: dict[str, Any]
    verdict: str
    # A function, since drawing takes time that a script should not spend.
    _page: Callable[[], Page] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return summary_repr(f"radharm {self.summary['command']}", self.verdict)

    def _repr_html_(self) -> str:
        plots = self._page().plots if self._page else ()
        return verdict_html(f"radharm {self.summary['command']}", self.verdict, plots)


def verdict_html(title: str, verdict: str, plots: Sequence[Plot]) -> str:
    """Show a verdict and the first of a report's plots in a notebook."""
    if not plots:
        return summary_html(title, verdict, shown=4)
    return summary_html(
        title, verdict, plots[0].drawing.wide, f"{plots[0].title}. {plots[0].caption}", shown=4
    )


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
