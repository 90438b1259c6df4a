"""The extractor contract: scan and ROI in, named numbers out."""

from collections.abc import Mapping, Sequence
from typing import Any

from radharm.data.scan import Roi, Scan
from radharm.options.roles import Role
from radharm.plugin.base import Plugin


class Extractor(Plugin):
    """The base class of plugins that compute features. Write `extract`; the other methods have defaults.

    One instance serves many scans, and the ROIs of a scan come one after another.

    Example:
        >>> from radharm import Extractor
        >>> from radharm.testing import check_plugin
        >>> class Mean(Extractor):
        ...     name = "mean"
        ...     def extract(self, scan, roi):
        ...         return {"original_firstorder_Mean": scan.read(roi.box)[roi.mask].mean()}
        >>> check_plugin(Mean())
    """

    kind = "extractor"

    def extract(self, scan: Scan, roi: Roi) -> Mapping[str, float]:
        """Compute the features of one ROI.

        Args:
            scan: The image. `scan.read(roi.box)` gives the voxels that `roi.mask` covers.
            roi: The region to measure.

        Returns:
            The features by name.

        Raises:
            CaseError: The features cannot be computed, for the reason in the message.

        Example:
            >>> from radharm.testing import example_scan
            >>> from radharm_plugins.extractors.native import Native
            >>> example = example_scan()
            >>> extractor = Native(params={"featureClass": {"firstorder": ["Mean"]}})
            >>> list(extractor.extract(example.scan, example.roi))
            ['original_firstorder_Mean']
        """
        raise NotImplementedError

    def review(self, scan: Scan, roi: Roi) -> Sequence[str]:
        """Look at an ROI before `extract`, to refuse it or to add notes to its row.

        Args:
            scan: The image.
            roi: The region that is about to be measured.

        Returns:
            The notes. By default there are none.

        Raises:
            CaseError: The ROI is refused, for the reason in the message.

        Example:
            >>> from radharm import Extractor
            >>> from radharm.testing import example_scan
            >>> example = example_scan()
            >>> Extractor().review(example.scan, example.roi)
            ()
        """
        return ()

    def settings(self, modality: str) -> dict[str, Any]:
        """State everything that affects a feature's value.

        The settings are stored beside each row. A model refuses rows whose settings differ from its own.

        Args:
            modality: The scan's DICOM modality, such as `CT`.

        Returns:
            Plain JSON data. By default, the extractor's name and its options as text.

        Example:
            >>> from radharm import Extractor
            >>> class Histogram(Extractor):
            ...     name = "histogram"
            ...     bins: int = 16
            >>> Histogram().settings("CT")
            {'extractor': 'histogram', 'bins': '16'}
        """
        options = {name: str(value) for name, value in self.options().items()}
        return {"extractor": self.name, **options}

    def methods_text(self, modality: str) -> str:
        """Describe the extraction for the methods text of a report.

        Args:
            modality: The scans' DICOM modality, such as `CT`; empty if it is not known.

        Returns:
            A few sentences. The report lists those of the `citations` whose short names they hold.
            What follows an empty line goes into the table below the text, as suits a list of settings.

        Example:
            >>> from radharm import Extractor
            >>> class Histogram(Extractor):
            ...     name = "histogram"
            >>> Histogram().methods_text("CT").splitlines()
            ['Features were computed by the extractor `histogram`.', '', 'Settings: extractor: histogram.']
        """
        sources = f" ({'; '.join(self.citations)})" if self.citations else ""
        settings = "; ".join(f"{name}: {value}" for name, value in self.settings(modality).items())
        return f"Features were computed by the extractor `{self.name}`{sources}.\n\nSettings: {settings}."

    @classmethod
    def options_for_table(cls, settings: dict[str, Any], features: Sequence[str]) -> dict[str, Any] | None:
        """Work out the options that gave a table, so that a model fitted on it can measure new scans.

        Args:
            settings: The table's `extraction_settings`, which may be those of another extractor.
            features: The names of its features.

        Returns:
            The options as plain data, or None if the table is not this extractor's. By default None.

        Example:
            >>> from radharm_plugins.extractors.native import Native
            >>> Native.options_for_table({"setting": {"binWidth": 5}}, ["original_glcm_Contrast"])
            {'params': {'setting': {'binWidth': 5}, 'featureClass': {'glcm': ['Contrast']}}}
        """
        return None

    def for_common_scale(self, width: float) -> "Extractor":
        """Give the extractor for scans that an image corrector, such as `nyul`, has put on one scale.

        Override this if your defaults would rescale each scan again, or assume another unit.

        Args:
            width: The width of the range that most voxels lie in.

        Returns:
            An extractor with the same features. By default, this one.

        Example:
            >>> from radharm_plugins.extractors.native import Native
            >>> Native().for_common_scale(100).settings("MR")
            {'setting': {'binWidth': 2}}
        """
        return self

    def is_local(self, modality: str) -> bool:
        """Tell whether the features of this modality depend only on the ROI's slices.

        A node then waits for no others. By default False.
        """
        return False

    def wanted_mask_label(self) -> int | None:
        """Give the mask label that is the ROI, or None for all. By default, the `Role.MASK_LABEL` option."""
        return next(iter(self.role_values(Role.MASK_LABEL)), None)

    def prepare(self) -> None:
        """Do one-time work, such as compiling. One worker calls this before any worker gets a scan."""
