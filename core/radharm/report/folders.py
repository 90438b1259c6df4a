"""Taking this computer's folders out of a report, which gets passed on."""

import os
import re
from dataclasses import fields, is_dataclass, replace
from typing import Any

from radharm.runtime.system import PATH_START

_PATH_START = re.compile(PATH_START)
# Where a folder's name may end. It may hold any of these characters itself, so the disk decides.
_NAME_END = re.compile(r"""[\\/\s,;:)'"`]|\.(?!\w)|$""")
# Folders that are not on this disk. Only between backslashes can a space be told to be part of a name.
_OTHER_FOLDERS = re.compile(r'(?:[A-Za-z]?:)?(?:[^\\/:"\n]*\\|[^\s/]*/)*')
_LONGEST_PATH = 1000


def without_folders(value: Any) -> Any:
    """Copy a text, or all texts within a value, with a file's name for its path and `…` for a folder."""
    if isinstance(value, str):
        return _text_without_folders(value)
    if isinstance(value, list | tuple):
        return [without_folders(item) for item in value]
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{one.name: without_folders(getattr(value, one.name)) for one in fields(value)}
        )
    return value


def _text_without_folders(text: str) -> str:
    kept, position = [], 0
    while start := _PATH_START.search(text, position):
        kept.append(text[position : start.start()])
        position = start.start() + _length_of_folders(text[start.start() :][:_LONGEST_PATH])
        if position <= start.end():
            kept.append(start[0])
            position = start.end()
        elif text[position - 1] not in "/\\":
            kept.append("…")
    return "".join(kept) + text[position:]


def _length_of_folders(text: str) -> int:
    """Count the characters that name folders, in a text that starts with a path."""
    length = 0
    # Looking up a network path would contact its host.
    if not text.startswith(("\\\\", "//")):
        ends = (found.start() for found in _NAME_END.finditer(text))
        length = max((end for end in ends if os.path.isdir(text[:end])), default=0)  # noqa: PTH112
    if length > 2 and not text.startswith(("/", "\\"), length):
        return length
    others = _OTHER_FOLDERS.match(text, length)
    assert others is not None
    return others.end()
