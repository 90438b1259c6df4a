"""Writing to the demo's folder without ever replacing a user's file."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from radharm_daemon.core import InputError, replace_file

# The digests of the files that the demo wrote, so that a second run replaces those and no others.
_RECORD = ".radharm-demo.json"


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _recorded(output: Path) -> set[str]:
    try:
        return set(json.loads((output / _RECORD).read_bytes())["digests"])
    except (FileNotFoundError, ValueError):
        return set()


def refuse_to_overwrite(output: Path, names: Sequence[str | Path]) -> None:
    """Raise `InputError` if one of these files exists, unless the demo wrote it and it is unchanged."""
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Give a folder with -o.")
    ours = _recorded(output)
    for name in names:
        path = output / name
        if path.exists() and (path.is_dir() or _digest(path) not in ours):
            raise InputError(
                f"The demo would replace {path}, which is yours or which you have changed. "
                "Move it away, or give another folder with -o."
            )


@contextmanager
def staged(output: Path) -> Iterator[Path]:
    """Yield an empty folder, and then move what was written there into `output`."""
    output.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output, prefix=".") as name:
        stage = Path(name)
        yield stage
        files = [path.relative_to(stage) for path in stage.rglob("*") if path.is_file()]
        refuse_to_overwrite(output, files)
        digests = _recorded(output) | {_digest(stage / file) for file in files}
        (stage / _RECORD).write_text(
            json.dumps({"format_version": 1, "digests": sorted(digests)}), encoding="utf-8"
        )
        for file in (Path(_RECORD), *files):
            (output / file).parent.mkdir(parents=True, exist_ok=True)
            replace_file(stage / file, output / file)
