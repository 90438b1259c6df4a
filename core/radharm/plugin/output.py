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
    """An earlier result that a new one replaces.

    Args:
        uid: The earlier result's `uid`.
        study_uid: The study that it was filed under. This differs from the new result's study after a
            patient's or study's ID was corrected.

    Example:
        >>> from radharm.toolkit import Predecessor
        >>> Predecessor(uid="2.25.1", study_uid="2.25.7").uid
        '2.25.1'
    """

    uid: str
    study_uid: str


@dataclass(frozen=True, eq=False)
class Result:
    """The features of one case from one route of a node, as an output receives them.

    Args:
        uid: The result's DICOM UID. It stays the same when a delivery is repeated.
        created: When the result was stored, with the time zone.
        route: The route's name.
        raw: The extracted rows, before any correction.
        table: What `radharm export` writes: those rows, harmonized if the route has a model, and then the
            rows of table augmenters. A row that the model refused has empty features and the reason
            in `status`.
        features: The names of the feature columns in `raw`.
        files: The DICOM files that were read, images first. They belong to the node: only read them.
        model_id: The ID of the route's model, or None if `table` holds raw features.
        harmonized: The features that the model corrects.
        predecessors: Every result that this one replaces, the latest first, each with its study.

    Example:
        >>> from radharm.testing import example_result
        >>> result = example_result("case")
        >>> result.table[["patient_id", "roi_name"]].to_dict("records")
        [{'patient_id': 'SIM-001', 'roi_name': 'GTV'}]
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
    predecessors: Sequence[Predecessor] = ()


class Output(Plugin):
    """The base class of plugins that deliver a node's results. Write `deliver`.

    The node makes each output in a process of its own, and keeps it for all its deliveries.

    Example:
        >>> from pathlib import Path
        >>> import radharm
        >>> from radharm.testing import check_plugin
        >>> class Folder(radharm.Output):
        ...     name = "folder"
        ...     path: Path
        ...     def deliver(self, result):
        ...         radharm.write_table(result.table, self.path / f"{result.uid}.csv")
        >>> check_plugin(Folder(path=Path("results")))
    """

    kind = "output"

    def deliver(self, result: Result) -> None:
        """Deliver one result. After a crash, a result can come a second time with the same `uid`.

        Args:
            result: The features of one case.

        Raises:
            CaseError: This result can never be delivered. After any other error the node tries again later.

        Example:
            >>> from radharm import Output
            >>> from radharm.testing import example_result
            >>> class Print(Output):
            ...     def deliver(self, result):
            ...         print(result.route, len(result.table))
            >>> Print().deliver(example_result("case"))
            ct 1
        """
        raise NotImplementedError
