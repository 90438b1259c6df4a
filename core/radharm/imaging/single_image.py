"""Opening one image that a plugin's options name, with its ROIs."""

from pathlib import Path

from radharm.errors import CaseError, InputError
from radharm.imaging.inputs import index
from radharm.imaging.opening import open_case, open_scan
from radharm.scan import Roi, Scan


def open_image(image: Path, mask: Path | None = None) -> tuple[Scan, list[Roi]]:
    """Open one scan and its ROIs, as `extract` would.

    Args:
        image: A NIfTI, NRRD or MHA file, or a folder with one DICOM series.
        mask: A mask file of any kind. By default, the RTSTRUCT or SEG in the folder, if there is one.

    Returns:
        The scan, and its ROIs.

    Raises:
        CaseError: There is not exactly one scan, or the image or an ROI cannot be read.

    Example:
        >>> from radharm.testing import example_dicom
        >>> from radharm.toolkit import open_image
        >>> scan, rois = open_image(example_dicom("scan", patients=1))
        >>> scan.modality, [roi.name for roi in rois]
        ('CT', ['GTV'])
    """
    try:
        catalog = index(image, mask)
    except InputError as error:
        raise CaseError(str(error)) from error
    cases = catalog.cases
    if not cases and mask is None:
        cases = catalog.unmasked
    if not cases:
        reasons = [problem.reason for problem in catalog.problems] or ["no image was found"]
        raise CaseError(f"{image}: {reasons[0]}")
    if len(cases) > 1:
        raise CaseError(f"{image} holds {len(cases)} scans: name the folder of one series")
    if not cases[0].masks:
        return open_scan(cases[0]), []
    opened = open_case(cases[0])
    for problem in opened.problems:
        if problem.failed:
            raise CaseError(str(problem))
    return opened.scan, list(opened.rois)
