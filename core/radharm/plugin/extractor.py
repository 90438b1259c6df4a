"""The extractor contract: scan and ROI in, named numbers out."""

from collections.abc import Mapping, Sequence
from typing import Any

from radharm.options.roles import Role
from radharm.plugin.base import Plugin
from radharm.scan import Roi, Scan


class Extractor(Plugin):
    """Computes features. One instance serves many scans, and the ROIs of a scan come one after another."""

    kind = "extractor"

    def extract(self, scan: Scan, roi: Roi) -> Mapping[str, float]:
        """The ROI's features by name. Raise `CaseError` with the reason where they cannot be computed."""
        raise NotImplementedError

    def review(self, scan: Scan, roi: Roi) -> Sequence[str]:
        """Notes for the ROI's row, asked for before `extract`. Raise `CaseError` to refuse the ROI."""
        return ()

    def settings(self, modality: str) -> dict[str, Any]:
        """All that decides a feature's value on this modality, as plain JSON data.

        It is stored beside each row, and a model refuses rows whose settings differ from its own.
        """
        return {"extractor": self.name, **{key: str(value) for key, value in self.options().items()}}

    def is_local(self, modality: str) -> bool:
        """Whether slices outside the ROI cannot change the result, so that a node need not wait for them."""
        return False

    def wanted_mask_label(self) -> int | None:
        """The one label of a mask file to read, or None for all. By default, the `Role.MASK_LABEL` option."""
        return next(iter(self.role_values(Role.MASK_LABEL)), None)

    def prepare(self) -> None:
        """Do one-time work, such as compiling, in one process before any of them gets a scan."""
