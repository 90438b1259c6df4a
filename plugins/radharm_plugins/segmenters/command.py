"""The `command` segmenter."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationInfo

from radharm import CaseError, Roi, Scan, Segmenter
from radharm.toolkit import Grid, listed, open_image, same_grid, write_image
from radharm_plugins.segmenters.program import run_program

_MASK_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
_MOST_LABELS = 1000
# nnU-Net reads CASE_0000.nii.gz, where the number is the channel, and writes CASE.nii.gz.
_CASE = "case"


def _checked_command(run: Any) -> Any:
    if not isinstance(run, list | tuple):
        raise ValueError('write the command as a list, such as [my-segmenter, "{image}", "{mask}"]')
    if any(isinstance(argument, Mapping) for argument in run):
        raise ValueError('put "{image}" and "{mask}" in quotes')
    for file, folder in (("{image}", "{image_folder}"), ("{mask}", "{mask_folder}")):
        if not _uses(run[1:], file) and not _uses(run[1:], folder):
            raise ValueError(
                f'the command needs "{file}" or "{folder}" among its arguments, each an item of the list'
            )
    return run


def _uses(run: Sequence[object], placeholder: str) -> bool:
    return any(placeholder in str(argument) for argument in run)


def _with_files_found(run: Sequence[str | Path], info: ValidationInfo) -> list[str | Path]:
    """Take the arguments that name files from the config's folder. Editing one then redoes the results."""
    folder = (info.context or {}).get("folder", Path.cwd())
    arguments: list[str | Path] = []
    for argument in run:
        looks_like_path = Path(argument).suffix or "/" in str(argument)
        path = folder / argument
        # Unlike `Path`, `os.path` takes an argument that is too long for a file's name.
        if looks_like_path and os.path.isfile(path):  # noqa: PTH113
            arguments.append(path)
        elif looks_like_path and os.path.isdir(path):  # noqa: PTH112
            arguments.append(str(path))
        else:
            arguments.append(argument)
    return arguments


class Command(Segmenter):
    """Run your own program on a NIfTI copy of the scan, and read its label map or folder of masks.

    An argument that names a file beside the config is found there. Labels of one name make one ROI; for a
    folder of masks, the names in `labels` choose the files. With Dask, every worker needs the program.

    Args:
        run: The program and its arguments, as a list. `{image}` stands for the scan's file, and `{mask}`
            for the file or folder that the program must write. For nnU-Net, `{image_folder}` holds the
            scan as `case_0000.nii.gz`, and `{mask_folder}` is an empty folder for the result.
        labels: The labels to take from a label map, each with its ROI's name. By default all, with the names
            in the map's header or in nnU-Net's `dataset.json`, or else as `label_1`.
        timeout_seconds: The time after which the program and all that it started are killed.

    Example:
        >>> from radharm_plugins.segmenters.command import Command
        >>> Command(run=["my-segmenter", "{image}", "{mask}"], labels={5: "liver"}).timeout_seconds
        1200
    """

    name = "command"

    run: Annotated[Sequence[str | Path], BeforeValidator(_checked_command), AfterValidator(_with_files_found)]
    labels: dict[PositiveInt, Annotated[str, Field(min_length=1)]] | None = None
    timeout_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1200

    def __post_init__(self) -> None:
        _checked_command(self.run)

    def segment(self, scan: Scan, rois: Sequence[Roi]) -> Iterator[Roi]:
        voxels = scan.read()
        with tempfile.TemporaryDirectory(prefix="radharm-", ignore_cleanup_errors=True) as folder:
            try:
                yield from self._run_in(Path(folder), voxels, scan.grid)
            except CaseError as error:
                raise CaseError(str(error).replace(folder + os.sep, "")) from error

    def _run_in(self, folder: Path, voxels: np.ndarray, grid: Grid) -> Iterable[Roi]:
        image, mask = folder / "image.nii.gz", folder / "mask.nii.gz"
        images, masks = folder / "images", folder / "masks"
        if _uses(self.run, "{image_folder}"):
            images.mkdir()
            image = images / f"{_CASE}_0000.nii.gz"
        masks.mkdir()
        write_image(voxels, grid, image)
        paths = {"{image}": image, "{mask}": mask, "{image_folder}": images, "{mask_folder}": masks}
        arguments = list(map(str, self.run))
        for placeholder, path in paths.items():
            arguments = [argument.replace(placeholder, str(path)) for argument in arguments]
        error_output = run_program(arguments, folder, self.timeout_seconds)
        if mask.is_file():
            return self._label_map_rois(mask, grid)
        written = mask if mask.is_dir() else masks
        files = sorted(path for path in written.iterdir() if path.name.endswith(_MASK_SUFFIXES))
        if not files:
            raise CaseError(f"the program wrote no mask{error_output}")
        name = _stem(files[0])
        is_unnamed = name in (_CASE, f"{_CASE}_0000") or (self.labels and name not in self.labels.values())
        if len(files) == 1 and is_unnamed:
            return self._label_map_rois(files[0], grid)
        return self._folder_rois(files, grid)

    def _label_map_rois(self, file: Path, grid: Grid) -> Iterator[Roi]:
        label_map = _read_labels(file, grid)
        present = np.unique(label_map[label_map > 0]).astype(int).tolist()
        if len(present) > _MOST_LABELS:
            raise CaseError(f"the program's mask has {len(present):,} values, so it is no label map")
        labels_by_name: dict[str, list[int]] = {}
        if self.labels:
            for label in present:
                if label in self.labels:
                    labels_by_name.setdefault(self.labels[label], []).append(label)
        elif present:
            labels_by_name = _names_by_nnunet(file, present) or _names_in_header(file, label_map)
        if present and not labels_by_name:
            raise CaseError(
                f"the program's mask has none of the `labels`, only {listed(list(map(str, present)))}"
            )
        return (Roi.from_mask(name, np.isin(label_map, labels)) for name, labels in labels_by_name.items())

    def _folder_rois(self, files: Sequence[Path], grid: Grid) -> Iterator[Roi]:
        for file in files:
            if self.labels and _stem(file) not in self.labels.values():
                continue
            voxels = _read_labels(file, grid)
            inside = voxels > 0
            if not inside.any():  # Programs write an empty mask for an organ that the scan does not show.
                continue
            if voxels[inside].min() != voxels.max():
                raise CaseError(f"{file.name} has several labels: name them with `labels`")
            yield Roi.from_mask(_stem(file), inside)


def _names_by_nnunet(file: Path, present: Sequence[int]) -> dict[str, list[int]]:
    """The present labels of each name in the dataset.json that nnU-Net puts beside its result."""
    try:
        declared = json.loads(file.with_name("dataset.json").read_bytes())["labels"]
        # A name may stand for a region of several labels.
        named = {name: np.ravel(labels).astype(int).tolist() for name, labels in declared.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
    unnamed = set(present).difference(*named.values())
    named |= {f"label_{label}": [label] for label in sorted(unnamed)}
    found = {name: [label for label in labels if label in present] for name, labels in named.items()}
    return {name: labels for name, labels in found.items() if labels}


def _names_in_header(file: Path, label_map: np.ndarray) -> dict[str, list[int]]:
    """Each label under the name that it would have if the file were given as a mask."""
    _, rois = open_image(file, file)
    return {roi.name: [int(label_map[roi.box][roi.mask][0])] for roi in rois}


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _read_labels(file: Path, grid: Grid) -> np.ndarray:
    mask, _ = open_image(file)
    if not same_grid(mask.grid, grid):
        raise CaseError(
            f"the program's {file.name} is on another grid than the scan: {_describe(mask.grid)}, for "
            f"{_describe(grid)}. It must keep the image's size, spacing, origin and directions"
        )
    voxels = mask.read()
    if voxels.min() < 0 or (voxels.dtype.kind == "f" and not np.array_equal(voxels, np.rint(voxels))):
        raise CaseError(f"the program's {file.name} holds fractions or negative numbers, and not labels")
    return voxels


def _describe(grid: Grid) -> str:
    size = " x ".join(map(str, grid.shape[::-1]))
    spacing = " x ".join(f"{step:.3g}" for step in grid.spacing[::-1])
    origin = ", ".join(f"{place:.1f}" for place in grid.origin)
    return f"{size} voxels of {spacing} mm from ({origin})"
