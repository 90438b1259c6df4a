"""Digests that tell the resume cache and a node whether extraction would give the same rows again."""

import hashlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel

from radharm.options.imaging import ImagingOptions
from radharm.plugin.base import Plugin
from radharm.plugin.registry import package_of
from radharm.recipe.case import Plan


def _content(path: Path) -> object:
    """Digest what a file or folder holds. Its location and its times do not count."""
    try:
        if path.is_dir():
            return [(child.name, _content(child)) for child in sorted(path.iterdir())]
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _stable_form(value: object) -> object:
    """Give a value in a form that prints alike in every process, with each path replaced by its content."""
    if isinstance(value, Path):
        return _content(value)
    if isinstance(value, BaseModel | Mapping):
        return [(key, _stable_form(item)) for key, item in dict(value).items()]
    if isinstance(value, set | frozenset):
        return sorted(repr(_stable_form(item)) for item in value)
    if isinstance(value, list | tuple):
        return [_stable_form(item) for item in value]
    return value


def _source_files(plugins: Iterable[Plugin]) -> list[Path]:
    """List the source files of the plugins' packages, since code can change without a new version number."""
    packages: set[str] = set()
    for plugin in plugins:
        packages.update(base.__module__.partition(".")[0] for base in type(plugin).__mro__)
    files: list[Path] = []
    for name in sorted(packages):
        module = sys.modules.get(name)
        folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
        if folders:
            files += sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
        elif file:
            files.append(Path(file))
    return files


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
    return hashlib.sha256(repr(_stable_form(values)).encode()).hexdigest()[:16]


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
    plugins = [*plan.extractors, *plan.augmenters, *plan.segmenters]
    steps = [(plugin.name, package_of(type(plugin)), plugin.options()) for plugin in plugins]
    imaging = {name: getattr(options, name) for name in ImagingOptions.model_fields}
    if plan.images:
        imaging["image correctors"] = plan.images.id
        plugins += plan.images.steps
    return fingerprint(steps, _source_files(plugins), plan.rois, plan.pictures, imaging)
