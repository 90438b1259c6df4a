"""The style that all plots share, and their conversion to SVG."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure

from radharm.report.page import Drawing

P = ParamSpec("P")

# In inches. The first leaves text of over 6 pt on A4, and the second of over 10 px on a phone.
_WIDTH, _PHONE_WIDTH = 9, 3.7
_LINE_HEIGHT = 0.17
_MAX_LABEL = 160
_for_phone: ContextVar[bool] = ContextVar("for_phone", default=False)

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

_LINE_STYLES = ("-", "--", ":", "-.")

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


class _Canvas(FigureCanvasSVG):
    """Draws a figure once, where `savefig` draws it twice."""

    _measurer = RendererSVG(0, 0, io.StringIO())

    def get_renderer(self) -> RendererSVG:
        """Measures text for the layout. matplotlib remembers sizes by renderer, so figures share one."""
        return self._measurer

    def svg(self) -> bytes:
        content = io.BytesIO()
        self.print_svg(content, metadata=dict.fromkeys(("Date", "Creator")))
        return content.getvalue()


def as_svg(draw: Callable[P, Figure]) -> Callable[P, Drawing]:
    """Draw in the reports' style, whatever the user's own matplotlib settings, for a page and for a phone."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> Drawing:
        versions = []
        with matplotlib.rc_context(), warnings.catch_warnings():
            # The browser sets the text, with fonts that matplotlib does not have.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
            for for_phone in (False, True):
                _for_phone.set(for_phone)
                versions.append(_Canvas(draw(*args, **kwargs)).svg())
        return Drawing(*versions)

    return render


def panels(
    count: int, height: float, phone_columns: int = 1, **options: Any
) -> tuple[Figure, Sequence[Axes]]:
    """Make a figure as wide as the page. Its panels stand side by side, and on a phone below each other."""
    width, rows, columns = float(_WIDTH), 1, count
    if _for_phone.get():
        width, rows, columns = _PHONE_WIDTH, math.ceil(count / phone_columns), phone_columns
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def label(text: str, width: int = 32) -> str:
    """Wrap a user's text into lines, without the characters that XML forbids."""
    text = "".join(character if character.isprintable() else " " for character in text)
    if len(text) > _MAX_LABEL:
        text = f"{text[: _MAX_LABEL // 2]}…{text[-(_MAX_LABEL // 2) :]}"
    return textwrap.fill(text, min(width, 32) if _for_phone.get() else width)


def name_rows(figure: Figure, names: Iterable[str]) -> None:
    """Name the rows of panels that share their y-axis, from the top, and make room for long names."""
    labels = [label(name, 17 if _for_phone.get() else 30) for name in names]
    figure.axes[0].set_yticks(range(len(labels)), labels)
    figure.axes[0].set_ylim(len(labels) - 0.5, -0.5)
    lines = max(text.count("\n") + 1 for text in labels)
    height = 1.1 + len(labels) * (lines * _LINE_HEIGHT + 0.05)
    if _for_phone.get():
        height *= len(figure.axes)
    figure.set_figheight(max(height, figure.get_figheight()))
    if not _for_phone.get() and len(figure.axes) < 3:
        return
    for ax in figure.axes:
        ax.set_xlabel(label(ax.get_xlabel(), 30))
        ax.set_title(label(ax.get_title("left"), 21 if _for_phone.get() else 28))


def legend(figure: Figure, handles: Iterable[Any], names: Iterable[str], **options: Any) -> None:
    """Put a legend with every name in full below the panels, and make the figure taller by its height."""
    entries = (list(handles), [label(name, 48) for name in names])
    one_column = figure.legend(*entries, **options)
    column_width = one_column.get_window_extent().width / figure.dpi + 0.1
    one_column.remove()
    columns = max(1, int(figure.get_figwidth() / column_width))
    drawn = figure.legend(*entries, loc="outside lower center", ncols=columns, columnspacing=1.2, **options)
    figure.set_figheight(figure.get_figheight() + drawn.get_window_extent().height / figure.dpi)


def line_style(position: int) -> dict[str, Any]:
    """Give each of many curves a colour and a dash of its own."""
    lap, colour = divmod(position, len(GROUP_COLOURS))
    return {"color": GROUP_COLOURS[colour], "linestyle": _LINE_STYLES[lap % len(_LINE_STYLES)]}
