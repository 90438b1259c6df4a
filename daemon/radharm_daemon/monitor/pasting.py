"""Commands in the node's advice, written so that they can be pasted into a shell."""

import re
import shlex
import subprocess
from pathlib import Path

from radharm.runtime.system import WINDOWS

_NEEDS_CONFIG = re.compile(r"`(radharm (?:dismiss|export|retry)\b[^`]*)`")


def shell_word(text: str | Path) -> str:
    """Quote a name or path as one word of a command."""
    if WINDOWS:
        return subprocess.list2cmdline([text])
    return shlex.quote(str(text))


def with_config(advice: str, config_file: Path | None) -> str:
    """Name the config in each command, between backticks, that finds the node by it."""
    if config_file is None:
        return advice
    return _NEEDS_CONFIG.sub(lambda command: f"`{command[1]} -c {shell_word(config_file)}`", advice)
