"""The half of a recipe that needs the scan, and digests that tell whether its rows would change."""

from __future__ import annotations

import hashlib
import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel

from radharm.data import columns
from radharm.io.cases import Case, OpenCase
from radharm.options.imaging import ImagingOptions
from radharm.plugin.augmenter import ImageAugmenter
from radharm.plugin.base import Plugin
from radharm.plugin.extractor import Extractor
from radharm.plugin.registry import package_of
from radharm.plugin.segmenter import Segmenter
from radharm.plugin.step import build
from radharm.recipe.segmenting import SegmentedCase, build_segmenters, open_and_segment

if TYPE_CHECKING:
    from radharm.config import Config
    from radharm.model.images import ImageChain


@dataclass(frozen=True)
class Extraction:
    """Which ROIs to measure, and how. It is sent to workers with each case, so it holds no config."""

    extractor: Extractor
    rois: Sequence[str] | None = None
    augmenters: Sequence[ImageAugmenter] = ()
    pictures: bool = False
    sequence_extractors: Mapping[str, Extractor] = field(default_factory=dict)
    #: With image correctors, each ROI is measured twice, and each case needs its `columns`.
    images: ImageChain | None = None
    segmenters: Sequence[Segmenter] = ()

    @classmethod
    def from_config(cls, config: Config, pictures: bool = False) -> Self:
        """Build the config's extractors, image augmenters and segmenters."""
        augmenters = []
        for step in config.augmenters:
            if issubclass(step.plugin, ImageAugmenter):
                augmenters.append(build("augmenter", step))
        own = {}
        for name, sequence in config.sequences.items():
            if sequence.extractor is not None:
                own[name] = build("extractor", sequence.extractor)
        extractor = build("extractor", config.extractor)
        return cls(extractor, config.rois, augmenters, pictures, own, segmenters=build_segmenters(config))

    @property
    def extractors(self) -> list[Extractor]:
        """The config's extractor, and those of the sequences that have their own."""
        return [self.extractor, *self.sequence_extractors.values()]

    def for_case(self, case: Case) -> Self:
        """Give the extraction whose `extractor` is the one for this case's sequence."""
        sequence = str(case.identity.get(columns.SEQUENCE))
        return replace(self, extractor=self.sequence_extractors.get(sequence, self.extractor))

    def open(self, case: Case) -> OpenCase | SegmentedCase:
        """Open a case's scan with the chosen ROIs, drawn or made by the segmenters."""
        label = self.for_case(case).extractor.wanted_mask_label()
        return open_and_segment(case, self.segmenters, self.rois, label)

    def prepare(self) -> None:
        """Let every extractor import and compile what it needs."""
        for extractor in self.extractors:
            extractor.prepare()

    def fingerprint(self, options: ImagingOptions) -> str:
        """Digest all that decides a case's rows besides its own files: options, their files, and the code."""
        plugins = [*self.extractors, *self.augmenters, *self.segmenters]
        steps = [(plugin.name, package_of(type(plugin)), plugin.options()) for plugin in plugins]
        imaging = options.imaging_values()
        if self.images:
            imaging["image correctors"] = self.images.id
            plugins += self.images.steps
        return fingerprint(steps, _source_digest(plugins), self.rois, self.pictures, imaging)


def fingerprint(*values: object) -> str:
    """Digest settings, nested to any depth, together with the content of the files that they name."""
    return hashlib.sha256(repr(_stable_form(values)).encode()).hexdigest()[:16]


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


def _source_digest(plugins: Iterable[Plugin]) -> str:
    """Digest the source of the plugins' packages, since code can change without a new version number."""
    packages = {base.__module__.partition(".")[0] for plugin in plugins for base in type(plugin).__mro__}
    digest = hashlib.sha256()
    for name in sorted(packages):
        for file in _source_files(sys.modules.get(name)):
            with suppress(OSError), io.FileIO(file) as source:
                digest.update(source.read() + b"\0")
    return digest.hexdigest()


def _source_files(module: ModuleType | None) -> list[str]:
    """List a package's files as plain strings: making a `Path` of each takes longer than reading it."""
    folders, file = getattr(module, "__path__", None), getattr(module, "__file__", None)
    if not folders:
        return [file] if file else []
    files = []
    for top in folders:
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            files += [f"{folder}/{name}" for name in sorted(names) if name.endswith(".py")]
    return files
