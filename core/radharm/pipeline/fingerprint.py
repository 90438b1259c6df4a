"""One answer to "would this give the same rows again?", for the resume cache and for a node."""

import hashlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from radharm.options.imaging import ImagingOptions
from radharm.pipeline.case import Plan
from radharm.plugin.base import Plugin
from radharm.plugin.registry import package_of


def _content(path: Path) -> object:
    """What a file or folder holds, wherever it lies and whatever its times."""
    try:
        if path.is_dir():
            return [(child.name, _content(child)) for child in sorted(path.iterdir())]
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _spelled_out(value: object) -> object:
    """A value in a form that prints alike in every process, with each path replaced by its content."""
    if isinstance(value, Path):
        return _content(value)
    if isinstance(value, BaseModel | Mapping):
        return [(key, _spelled_out(item)) for key, item in dict(value).items()]
    if isinstance(value, set | frozenset):
        return sorted(repr(_spelled_out(item)) for item in value)
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    return value


def _source_files(plugins: Iterable[Plugin]) -> list[Path]:
    """The code that makes the rows. An edit, or an install from a later commit, changes no version number."""
    found: list[Path] = []
    for name in sorted({base.__module__.partition(".")[0] for one in plugins for base in type(one).__mro__}):
        module = sys.modules.get(name)
        folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
        if folders:
            found += sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
        elif file:
            found.append(Path(file))
    return found


def fingerprint(*values: object) -> str:
    """Digest settings together with the content of the files that they name.

    Args:
        *values: Plain values, config sections and paths, nested to any depth.

    Returns:
        Sixteen hexadecimal digits.

    Example:
        >>> fingerprint({"binWidth": 25}) == fingerprint({"binWidth": 50})
        False
    """
    return hashlib.sha256(repr(_spelled_out(values)).encode()).hexdigest()[:16]


def plan_fingerprint(plan: Plan, options: ImagingOptions) -> str:
    """Digest all that decides a case's rows besides its own files: options, their files, and the code.

    Args:
        plan: The extractor, ROIs and image augmenters.
        options: The config, of which the imaging keys count.

    Returns:
        A digest that changes whenever the rows might.

    Example:
        >>> from radharm.config import load_config
        >>> config = load_config()
        >>> len(plan_fingerprint(Plan.from_config(config), config))
        16
    """
    plugins = [plan.extractor, *plan.augmenters]
    steps = [(plugin.name, package_of(type(plugin)), plugin.options()) for plugin in plugins]
    imaging = {name: getattr(options, name) for name in ImagingOptions.model_fields}
    return fingerprint(steps, _source_files(plugins), plan.rois, plan.pictures, imaging)
