"""What a fitted chain of correctors holds, and what follows from that alone."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from radharm.data.columns import DRAWN
from radharm.model.adoption import Adoption
from radharm.model.file import archive as file
from radharm.model.file.steps import step_content
from radharm.model.groups.layouts import Parts
from radharm.model.images import (
    ImageChain,
)
from radharm.model.protocols import Protocols
from radharm.options.batch import label_columns_of
from radharm.options.roles import LABEL_ROLES
from radharm.plugin.correctors.corrector import Corrector


@dataclass(frozen=True, eq=False)
class FittedChain:
    """The content of a `Model`, which describes the attributes."""

    steps: list[Corrector]
    features: list[str]
    extraction: dict[str, str]
    builds_on: str
    reading: dict[str, Any]
    typical: dict[str, list[float]]
    training_rows: np.ndarray | None = None
    rows_of_tables: dict[str, np.ndarray] = field(default_factory=dict)
    protocols: Protocols = field(default_factory=dict)
    exposure_sources: list[str] | None = None
    adoptions: list[Adoption] = field(default_factory=list)
    images: ImageChain = field(default_factory=ImageChain)
    parts: Parts | None = None
    roi_origins: list[str] = field(default_factory=lambda: [DRAWN])
    typical_by_roi: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    typical_volumes: dict[str, float] = field(default_factory=dict)
    rules: dict[str, Any] = field(default_factory=dict)
    # Where the tables of the fit's joins are looked for. No model file holds these.
    folder: Path | None = None
    input_folders: tuple[Path, ...] = ()

    @cached_property
    def id(self) -> str:
        """A digest of what was learned, kept by saving. Harmonized rows have it in `harmonized_by`."""
        steps = [step_content(step) for step in (*self.images.steps, *self.steps)]
        adoptions = [asdict(adoption) for adoption in self.adoptions]
        protocols = self.parts.identity() if self.parts else self.protocols
        return file.model_id(steps, self.extraction, protocols, adoptions=adoptions)

    @property
    def parent(self) -> str | None:
        """The ID of the model that `adopt` made this one from; None for a fitted one."""
        return self.adoptions[-1].parent if self.adoptions else None

    def columns_needed(self) -> list[str]:
        """Name the columns, other than features, that a table must have.

        Returns:
            Their names, each once.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> config = radharm.load_config({"correctors": {"use": "combat", "batch": "acq_kernel"}})
            >>> model = radharm.fit(example_table(), config)
            >>> model.columns_needed()
            ['acq_kernel']
        """
        names = []
        for step in self.steps:
            names += step.columns_needed()
        return list(dict.fromkeys(names))

    @cached_property
    def columns_read(self) -> set[str]:
        """The features and the other columns that the chain reads."""
        return {*self.features, *self.columns_needed()}

    @cached_property
    def label_columns(self) -> set[str]:
        """The columns whose cells are labels, even where they look like numbers."""
        values = []
        for step in self.steps:
            if step.keeps_codes_:
                values += step.role_values(*LABEL_ROLES)
        return label_columns_of(values)


Chain = TypeVar("Chain", bound=FittedChain)
