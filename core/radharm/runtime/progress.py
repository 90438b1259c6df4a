"""Progress bars, drawn only on a terminal and only for work that lasts."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 0.5


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, with a bar on stderr once they have taken half a second."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    remaining = iter(items)
    started = time.monotonic()
    for done, item in enumerate(remaining, start=1):
        yield item
        if done != total and time.monotonic() - started > _QUIET_SECONDS and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
                yield from bar.track(remaining, total=total, completed=done, description=description)
