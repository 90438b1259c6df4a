"""How a result shows in a notebook."""

import base64
from collections.abc import Mapping
from html import escape

_COLOURS = ("#0f766e", "#2563eb", "#b45309", "#7c3aed", "#be185d", "#475569")
# In pixels.
_WIDTH, _ROW_HEIGHT, _LETTER_WIDTH = 720, 46, 7


def summary_html(title: str, text: str, svg: bytes | None = None, caption: str = "", shown: int = 8) -> str:
    """Show a title, the first lines of a text with the rest folded, and a figure. All text is escaped."""
    lines = text.splitlines()
    parts = [f"<b>{escape(title)}</b>", _block(lines[:shown])]
    if rest := lines[shown:]:
        parts.append(f"<details><summary>More</summary>{_block(rest)}</details>")
    if svg:
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
        parts.append(f'<img alt="Figure" style="max-width:100%;background:white" src="{source}">')
        parts.append(f"<div><small>{escape(caption)}</small></div>")
    # The classes keep MathJax from reading a label between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:56em">{"".join(parts)}</div>'


def shares_svg(bars: Mapping[str, Mapping[str, int]]) -> bytes | None:
    """Draw a bar for each title, divided by its labels' counts. A label that does not fit is shortened."""
    parts = []
    for row, (title, counts) in enumerate(bars.items()):
        top, left = row * _ROW_HEIGHT, 0.0
        parts.append(_text(title, 0, top + 14, "#1d2733"))
        for position, (label, count) in enumerate(counts.items()):
            width, colour = _WIDTH * count / max(sum(counts.values()), 1), _COLOURS[position % len(_COLOURS)]
            box = f'x="{left:.1f}" y="{top + 19}" width="{width:.1f}" height="22"'
            parts.append(f'<rect {box} fill="{colour}" stroke="white"/>')
            room = int(width - 8) // _LETTER_WIDTH
            shortened = f"{label[: max(room - len(str(count)) - 4, 0)]}\N{HORIZONTAL ELLIPSIS} ({count})"
            fitting = (text for text in (f"{label} ({count})", label, shortened) if len(text) <= room)
            parts.append(_text(next(fitting, ""), left + 5, top + 34, "white"))
            left += width
    size = f'width="{_WIDTH}" height="{len(bars) * _ROW_HEIGHT}" font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(parts)}</svg>'.encode() if bars else None


def _text(text: str, x: float, y: int, colour: str) -> str:
    printable = "".join(filter(str.isprintable, text))
    return f'<text x="{x:.1f}" y="{y}" fill="{colour}">{escape(printable)}</text>'


def summary_repr(title: str, text: str) -> str:
    """Show a title and the first line of a text."""
    first_line = text.partition("\n")[0]
    return f"<{title}: {first_line}>"


def _block(lines: list[str]) -> str:
    return '<div style="white-space:pre-wrap;margin:.5em 0">' + escape("\n".join(lines)) + "</div>"
