"""The style that all plots share, and their conversion to SVG."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

P = ParamSpec("P")

GREY, TEAL, ORANGE, INK = "#8592a3", "#0f8a7e", "#d9730d", "#1d2733"
STAGE_COLOURS = {"before": ORANGE, "after": TEAL, "between": INK}
GROUP_COLOURS = (
    "#2563eb",
    "#e0457b",
    "#e6a100",
    "#009e73",
    "#7c3aed",
    "#56b4e9",
    "#8c510a",
    "#1d2733",
    "#a3b800",
)

_STYLE = {
    # Labels come from users' tables, and `$` in them is not TeX.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "radharm",
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "text.color": INK,
    "xtick.color": "#5b6877",
    "ytick.color": "#5b6877",
    "legend.frameon": False,
}


def as_svg(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    """Draw in the reports' style, whatever the user's own matplotlib settings, and return the SVG."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> bytes:
        with matplotlib.rc_context(), warnings.catch_warnings():
            # The browser sets the text, with fonts that matplotlib does not have.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
            content = io.BytesIO()
            draw(*args, **kwargs).savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
        return content.getvalue()

    return render


def panels(count: int, height: float, **options: Any) -> tuple[Figure, Sequence[Axes]]:
    """A figure as wide as the page, with panels side by side."""
    figure = Figure(figsize=(10, height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False, **options)[0]


def label(text: str, width: int = 32) -> str:
    """A user's text, short enough for an axis and free of the characters that XML forbids."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-(width // 2) :]}"
