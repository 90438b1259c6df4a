"""The output contract: deliver a node's result somewhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from radharm.plugin.base import Plugin

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Predecessor:
    """An earlier result that a new one replaces, and the study that it was filed under."""

    uid: str
    study_uid: str


@dataclass(frozen=True, eq=False)
class Result:
    """What one route made of one case.

    `raw` holds the extracted rows. `table` is what `radharm export` writes: the same rows harmonized
    where the route has a model, then the rows of table augmenters. `harmonized` names those of the
    `features` that the model corrects. `files` are the DICOM objects read, images first. `supersedes` is
    the `uid` of the result that this one replaces. `predecessors` are all that it replaces, each with its
    study, which is another one after a patient's or study's ID was corrected.
    """

    uid: str
    created: datetime
    route: str
    raw: pd.DataFrame
    table: pd.DataFrame
    features: Sequence[str]
    files: Sequence[Path]
    model_id: str | None = None
    harmonized: Sequence[str] = ()
    supersedes: str | None = None
    predecessors: Sequence[Predecessor] = ()


class Output(Plugin):
    """Delivers each result that a route has stored."""

    kind = "output"

    def deliver(self, result: Result) -> None:
        """Raise `CaseError` where this result can never be delivered; any other error is retried later.

        After a crash a result can come a second time, with the same `uid`.
        """
        raise NotImplementedError
