"""`radharm extract` and `radharm inspect`: the features of a cohort, and what its headers say."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from radharm.config import ConfigSource, load_config
from radharm.errors import InputError
from radharm.recipe.arguments import (
    Inputs,
    OnProblem,
    Params,
    PathArgument,
    Patterns,
    input_paths,
    log_problem,
    model_for,
)
from radharm.recipe.cohort import CohortRunner
from radharm.recipe.recipe import Recipe, config_for

if TYPE_CHECKING:
    from radharm.model import Model


def extract(
    inputs: Inputs,
    config: ConfigSource = None,
    *,
    mask: PathArgument | None = None,
    rois: Patterns = None,
    params: Params = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    cache: PathArgument | None = None,
    model: Model | PathArgument | None = None,
    on_problem: OnProblem = log_problem,
) -> pd.DataFrame:
    """Compute raw features from images and their masks.

    Unusual images and masks are handled as follows:

    - Missing or damaged slice: refused for any ROI whose features read it. MR normalisation reads every
      slice.
    - Slice spacing changes: each even run is a stack. An ROI that crosses a change is refused.
    - Slabs that share up to five slices: one volume, unless they are in different contrast phases.
    - No rescale: the real world value mapping is applied, or else Philips' private rescale.
    - MONOCHROME1: inverted, as in ITK and pyradiomics.
    - Gantry tilt: each slice is shifted onto an upright grid: in DICOM by linear interpolation, in an image
      file by whole voxels.
    - Contours on only every second or third slice: refused: they are not interpolated. A skipped slice
      stays empty.
    - A mask that may be in the wrong place, such as one that was saved from a plain array: refused. The
      reason says what to change.
    - Binary SEG with padding after each frame, segment or row: read as written. If its length also fits the
      standard, it is read by the standard, or refused if its frames then slide sideways.
    - ROI partly outside the image: cut, or refused above `max_outside`.
    - `PixelPaddingValue` in the ROI: those voxels are left out.
    - NaN in the ROI; a Siemens mosaic: refused.
    - Lossy compression, CT values that are not HU: extracted as stored.

    Args:
        inputs: One or more DICOM folders, files or zip archives, image files or manifests.
        config: A YAML file or a mapping. By default, every ROI gets the built-in extractor's features.
        mask: A mask file, for images that do not come with theirs.
        rois: Patterns of the ROI names to measure. They replace the config's.
        params: A pyradiomics parameter file, its content, or a preset's name. It replaces the config's,
            but not that of a sequence with its own extractor.
        jobs: The number of worker processes. By default, one for each core.
        scheduler: The address of a Dask scheduler to run on instead.
        cache: A folder that keeps finished cases, so that a later call extracts only what changed.
        model: A model or its file. It supplies the ROI, sequence and extractor keys that the config
            lacks, and its image correctors are applied. That gives the table that its `apply` takes.
        on_problem: Called for each file, series or ROI that gave no row. By default it is logged.

    Returns:
        One row for each series and ROI, or with `wide` for each study or patient and ROI.

    Raises:
        InputError: The config is wrong, or no case gave a row.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> table = radharm.extract(example_dicom("scans"), rois="GTV", jobs=1)
        >>> table["patient_id"].tolist(), "original_glcm_Contrast" in table
        (['SIM-001', 'SIM-002'], True)
    """
    inputs = input_paths(inputs)
    model = None if model is None else model_for(model, inputs)
    recipe = Recipe.from_config(config_for(config, model, rois, params), model)
    runner = CohortRunner(jobs, scheduler, None if cache is None else Path(cache), on_problem)
    return recipe.table(runner.find_and_extract(inputs, recipe, mask), matched=bool(recipe.images))


def inspect(
    inputs: Inputs, config: ConfigSource = None, *, on_problem: OnProblem = log_problem
) -> pd.DataFrame:
    """List a cohort's series with their scan parameters, masks and problems, from headers alone.

    `acq_exposure_mas` depends on the scanner:

    - GE, helical: mA x revolution time / pitch (effective mAs), from the standard tags or GE's private
      ones.
    - GE, axial or without those tags: mA x time, since its Exposure tag holds other quantities.
    - Siemens, Philips: The Exposure tag (effective mAs), or mA x time without it.
    - Others: The same, but empty if the tag is more than 10% from both mA x time and mA x time / pitch.
    - Values are not HU: Empty, so that no exposure correction is applied.

    `acq_contrast` is about contrast in the blood, so it is `no` for oral contrast alone. `acq_iterative` is
    the level of iterative reconstruction for Canon, GE, Philips and Siemens, such as `SS40` or `AIDR 3D
    STD`. b-values come from the standard tag, or else from Siemens', GE's or Philips' private one.

    `acq_spectral` is `none` for conventional CT, and otherwise ImageType's term: `VMI` (monoenergetic, at
    `acq_kev`), `MAT_REMOVED` (such as virtual non-contrast), `MAT_SPECIFIC` and so on. Without such a term,
    `70 keV` or `VNC` in the series' description counts.

    PET's columns:

    - `acq_tracer`, `acq_radionuclide`: As the file names them. Every spelling of FDG becomes `FDG`.
    - `acq_dose_mbq`, `acq_weight_kg`: The injected activity and the patient's weight.
    - `acq_uptake_time_min`: From the injection to the start of the acquisition of the ROI's slices.
    - `acq_frame_duration_s`: For how long those slices were acquired.
    - `acq_reconstruction`: The vendor's name for the method, such as `PSF+TOF 2i21s`.
    - `acq_iterations`, `acq_subsets`, `acq_time_of_flight`, `acq_psf`: Mostly read from that name, and
      empty if the file does not tell.
    - `acq_filter`: The smoothing after the reconstruction, such as `XYZ Gauss5.50`.

    Args:
        inputs: One or more DICOM folders, files or zip archives, image files or manifests.
        config: A YAML file or a mapping. Its keys on how images are read count.
        on_problem: Called for each file or series that would give no row. By default it is logged.

    Returns:
        One row for each series.

    Raises:
        InputError: The config is wrong, or no image was found.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> radharm.inspect(example_dicom("scans"))["acq_kernel"].tolist()
        ['SOFT', 'SHARP']
    """
    runner = CohortRunner(on_problem=on_problem)
    catalog = runner.find(inputs, load_config(config))
    runner.tell(catalog.problems)
    rows = catalog.inspect()
    if not rows:
        raise InputError("No image series was found.")
    return pd.DataFrame(rows)
