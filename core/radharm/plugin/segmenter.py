"""The segmenter contract: a scan in, named ROIs out."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from radharm.data.modality import ModalityName
from radharm.data.scan import Roi, Scan
from radharm.plugin.base import Plugin


class Segmenter(Plugin):
    """The base class of plugins that make ROIs. Write `segment`.

    Set the class attribute `needs_rois` if it works inside other ROIs. It then runs wherever there are some.

    It sees the scan as acquired, before any image corrector. Only a node limits the time that it may take.

    Args:
        beside_drawn: Also run on scans that have a drawn mask.
        modality: Run only on scans of this modality.

    Example:
        >>> from radharm import Roi, Segmenter
        >>> from radharm.testing import check_plugin
        >>> class Body(Segmenter):
        ...     name = "body"
        ...     def segment(self, scan, rois):
        ...         yield Roi.from_mask("body", scan.read() > -500)
        >>> check_plugin(Body())
    """

    kind = "segmenter"
    needs_rois: ClassVar[bool] = False

    beside_drawn: bool = False
    modality: ModalityName | None = None

    def segment(self, scan: Scan, rois: Sequence[Roi]) -> Iterable[Roi]:
        """Find regions in a scan. Each becomes a row of the feature table.

        Args:
            scan: The scan as it was acquired, before any image corrector.
            rois: The ROIs that it has so far: the drawn ones, and those of earlier segmenters.

        Yields:
            The new ROIs, on the scan's grid, each with a name of its own.

        Raises:
            CaseError: Some or all ROIs cannot be made. Raise it after yielding the others.

        Example:
            >>> from radharm.testing import example_scan
            >>> from radharm_plugins.segmenters.threshold import Threshold
            >>> example = example_scan()
            >>> len(list(Threshold(share=0.4).segment(example.scan, [example.roi])))
            1
        """
        raise NotImplementedError

    def runs_on(self, modality: str, has_mask: bool) -> bool:
        """Tell whether this segmenter is meant for a scan.

        Args:
            modality: The scan's modality, or empty if that is not known.
            has_mask: Whether the scan has a drawn mask.

        Returns:
            True if `segment` should be called.

        Example:
            >>> from radharm import Segmenter
            >>> Segmenter().runs_on("CT", has_mask=False), Segmenter().runs_on("CT", has_mask=True)
            (True, False)
        """
        if self.modality is not None and modality != self.modality:
            return False
        return self.needs_rois or self.beside_drawn or not has_mask
