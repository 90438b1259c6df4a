"""`radharm match`: matched or resampled images, as files for other tools."""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import ConfigSource
from radharm.data.columns import HARMONIZED_BY, MATCHED_SCALE, STATUS
from radharm.data.status import NOT_CORRECTED
from radharm.errors import InputError, RadharmError, listed
from radharm.io.cases import Case
from radharm.io.images.itk import write_image
from radharm.io.images.nifti import UnwritableError, write_slabs
from radharm.io.resampling import cubic_grid, resampled_roi, resampled_voxels
from radharm.io.tables import write_table
from radharm.model import Model
from radharm.model.images import MATCHED, ImageChain
from radharm.plugin.registry import describe_failure
from radharm.recipe.arguments import Inputs, OnProblem, PathArgument, input_paths, log_problem, model_for
from radharm.recipe.case import Matcher
from radharm.recipe.cohort import CohortRunner
from radharm.recipe.extraction import Extraction
from radharm.recipe.recipe import Recipe, config_for
from radharm.recipe.scans import distinct_scans, open_with_rois
from radharm.runtime.files import refuse_to_overwrite, sole_writer
from radharm.runtime.parallel import run_tasks

_FILE_COLUMNS = ("image", "mask", "label", "label_channel")
# The names of a scan's files: its number, its patient, and for a mask the ROI.
_WRITTEN = re.compile(r"(?P<scan>\d+_[\w-]*?)(_mask\d+_[\w-]*)?\.nii\.gz")


@dataclass(frozen=True)
class _Task:
    case: Case
    name: str


def match(
    inputs: Inputs,
    config: ConfigSource = None,
    *,
    model: Model | PathArgument | None = None,
    output: PathArgument,
    spacing: float | None = None,
    mask: PathArgument | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_problem: OnProblem = log_problem,
) -> pd.DataFrame:
    """Write each scan as a model's image correctors leave it, with its masks, as NIfTI files.

    Args:
        inputs: DICOM folders, files or zip archives, image files or manifests. Masks are optional.
        config: A YAML file or a mapping. Its `rois`, its `join` and its keys on how images are read count.
            The model supplies those that it lacks.
        model: A fitted model with image correctors, or the path of its file. Optional with `spacing`.
        output: The folder for the images, the masks and manifest.csv.
        spacing: Resample all images and masks to cubic voxels of this many millimetres, after the correctors.
        mask: A mask file, for images that do not come with theirs.
        jobs: The number of worker processes. By default, one for each core.
        scheduler: The address of a Dask scheduler to run on instead. Its workers write the files.
        on_problem: Called for each file or series that cannot be used. By default it is logged.

    Returns:
        The content of manifest.csv: a row for each scan and ROI, with its `Image`, `Mask` and `status`.
        A scan that is not corrected has no files.

    Raises:
        InputError: There is neither an image corrector nor `spacing`, no image was found, or the folder holds
            the files of other scans from an earlier `match`.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> config = {"correctors": {"use": "kernel_match", "batch": "acq_kernel"}}
        >>> fitted = radharm.run(example_dicom("scans"), config, output="results", jobs=1)
        >>> radharm.match("scans", model=fitted.model, output="matched", jobs=1)["Image"][0]
        '1_SIM-001.nii.gz'
    """
    output, inputs = Path(output).absolute(), input_paths(inputs)
    model = None if model is None else model_for(model, inputs)
    config = config_for(config, model)
    if spacing is not None and not 0 < spacing < math.inf:
        raise InputError(f"The spacing must be a number of millimetres above 0, not {spacing}.")
    if model is None and config.image_correctors:
        raise InputError("Fit the config's image correctors with `radharm run`, and give `match` its model.")
    if model is None and spacing is None:
        raise InputError("Give a model with image correctors (--model), a voxel size (--spacing), or both.")
    if model and not model.images and spacing is None:
        raise InputError("The model has no image corrector, so it changes no image. Use `radharm run`.")
    refuse_to_overwrite(output / "manifest.csv", *inputs, *config.tables_named())
    recipe, runner = Recipe.from_config(config, model), CohortRunner(jobs, scheduler, on_problem=on_problem)
    catalog = runner.find(inputs, config, mask)
    lacking_masks = set(catalog.lacking_masks)
    runner.tell(problem for problem in catalog.problems if problem not in lacking_masks)
    cases = distinct_scans([*catalog.cases, *catalog.unmasked])
    if not cases:
        raise InputError("No image was found.")
    cases = recipe.with_scan_columns(cases)

    tasks = []
    for number, case in enumerate(cases, 1):
        tasks.append(_Task(case, f"{number:0{len(str(len(cases)))}}_{_safe(case.identity['patient_id'])}"))
    for case in cases:
        for path in (case.image, *(mask.source for mask in case.masks)):
            if isinstance(path, Path) and path.resolve().parent == output.resolve():
                raise InputError(
                    f"{output} holds the input {path.name}. Choose another folder for the output."
                )
    write = partial(_write_case, extraction=recipe.extraction, folder=output, spacing=spacing)
    with sole_writer(output):
        _clear_earlier_match(output, {task.name for task in tasks})
        rows = []
        for written in run_tasks(write, tasks, jobs, scheduler, "Matching"):
            rows += written
        manifest = pd.DataFrame(rows)
        write_table(manifest, output / "manifest.csv")
    return manifest


def _clear_earlier_match(folder: Path, scans: set[str]) -> None:
    """Remove the files that these scans had. Those of other scans may be the only copy, and are refused."""
    earlier = {path: name["scan"] for path in folder.iterdir() if (name := _WRITTEN.fullmatch(path.name))}
    others = sorted(path.name for path, scan in earlier.items() if scan not in scans)
    if others:
        raise InputError(
            f"{folder} holds other scans from an earlier `match`: {listed(others)}. "
            "Delete them, or choose another folder."
        )
    # The manifest goes first, so that an interrupted command leaves none over a mix of files.
    for path in (folder / "manifest.csv", *earlier):
        path.unlink(missing_ok=True)


def _safe(text: object) -> str:
    """A part of a file's name that is valid everywhere."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", str(text)).strip("_")[-60:]


def _write_case(
    task: _Task, extraction: Extraction, folder: Path, spacing: float | None
) -> list[dict[str, Any]]:
    """Write one scan and its masks, and give their rows of the manifest."""
    images = extraction.images or ImageChain()
    row: dict[str, Any] = {"Image": None, "Mask": None, "roi_name": None, "source": task.case.source}
    for name, cell in task.case.columns.items():
        if name.casefold() not in _FILE_COLUMNS:
            row.setdefault(name, cell)
    row[HARMONIZED_BY] = images.id if images else "resampling"
    try:
        scan, rois, problems = open_with_rois(task.case, extraction)
        matcher = Matcher(images, scan, task.case.columns)
        corrected = matcher.corrected
        grid = cubic_grid(corrected.scan.grid, spacing) if spacing else corrected.scan.grid
        read = resampled_voxels(corrected.scan, grid).__getitem__ if spacing else corrected.scan.read
        write_slabs(read, grid, folder / f"{task.name}.nii.gz")
    except MemoryError:
        return [{**row, STATUS: f"{NOT_CORRECTED}out of memory"}]
    except UnwritableError:
        raise
    except Exception as error:
        return [{**row, STATUS: NOT_CORRECTED + describe_failure(error)}]
    row |= {"Image": f"{task.name}.nii.gz", STATUS: corrected.status}
    row |= {MATCHED + name: value for name, value in corrected.acquisition.items()}
    if spacing:
        row |= {f"{MATCHED}acq_{name}_spacing_mm": spacing for name in ("pixel", "slice")}
    if matcher.common_scale is not None:
        row[MATCHED_SCALE] = matcher.common_scale

    rows = []
    for number, roi in enumerate(rois, 1):
        name = f"{task.name}_mask{number}_{_safe(roi.name)}.nii.gz"
        try:
            moved = corrected.follow(roi)
            if spacing:
                moved = resampled_roi(moved, corrected.scan.grid, grid)
            write_image(moved.full_mask(grid).view(np.uint8), grid, folder / name)
            rows.append({**row, "Mask": name, "roi_name": roi.name})
        except RadharmError as error:
            rows.append({**row, "roi_name": roi.name, STATUS: f"{NOT_CORRECTED}{error}"})
    for problem in problems:
        if problem.failed:
            rows.append({**row, "roi_name": problem.roi_name, STATUS: NOT_CORRECTED + problem.reason})
    return rows or [row]
