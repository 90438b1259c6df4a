"""How a result shows in a notebook."""

import base64
from html import escape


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


def summary_repr(title: str, text: str) -> str:
    """Show a title and the first line of a text."""
    return f"<{title}: {text.partition(chr(10))[0]}>"


def _block(lines: list[str]) -> str:
    return '<div style="white-space:pre-wrap;margin:.5em 0">' + escape("\n".join(lines)) + "</div>"
