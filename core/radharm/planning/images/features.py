"""What is left after the image correctors: voxel sizes, and batches for a feature corrector."""

from collections.abc import Collection, Sequence
from typing import Any

from radharm.data.parameters import PARAMETERS, PROTOCOL, Kind, scan_parameters
from radharm.errors import listed
from radharm.planning.images.survey import Surveyed, batches, differing, few, grouped, patients, site_columns
from radharm.planning.plan import Choice
from radharm.plugin.fitting.batches import columns_of

#: Voxel sizes within this factor count as the same.
_SAME_SIZE = 1.05
#: With fewer patients in a batch, its estimate adds more error than it removes.
_FEWEST_PATIENTS = 15
_MOST_RARE_SHARE = 0.2
#: What image correctors make alike, by their name.
_COVERED = {
    "kernel_match": {
        *("acq_manufacturer", "acq_model", "acq_kernel", "acq_iterative"),
        *(
            "acq_reconstruction",
            "acq_iterations",
            "acq_subsets",
            "acq_time_of_flight",
            "acq_psf",
            "acq_filter",
        ),
    },
    "thickness_match": {"acq_slice_thickness_mm"},
}
#: Another tracer shows other biology, which must not be made alike.
_NEVER_CORRECTED = {"acq_tracer", "acq_radionuclide"}


def common_spacing(scans: Sequence[Surveyed]) -> list[float] | None:
    """The voxel size that nearly all scans are as fine as: x, y and z, with 0 where all agree."""
    sizes = []
    for own in ([max(scan.spacing[1:]) for scan in scans], [scan.spacing[0] for scan in scans]):
        own.sort()
        # With fewer digits, the scans of that very size would be resampled too.
        sizes.append(float(f"{own[-1 - few(scans)]:.6g}") if own[-1] > _SAME_SIZE * own[0] else 0)
    pixel_mm, slice_mm = scans[0].matched_pixel_mm or sizes[0], sizes[1]
    return [pixel_mm, pixel_mm, slice_mm] if any(sizes) else None


def plan_feature_corrector(
    scans: Sequence[Surveyed], steps: Collection[dict[str, Any]], features: str | None
) -> list[Choice]:
    """Propose `adaptive` for what these `steps` leave, or say why not.

    `features` is the prefix of these scans' columns, or None if a step cannot be confined to them.
    """
    covered = set(_NEVER_CORRECTED)
    for step in steps:
        covered.update(_COVERED.get(step["use"], ()), columns_of(step.get("batch", ())))
    parameters = scan_parameters(Kind.SCANNER, *PROTOCOL)
    columns = [*site_columns(scans), *(one.column for one in parameters)]
    left = [name for name in dict.fromkeys(columns) if name not in covered and _differs(scans, name)]
    if not left:
        return []
    batch: list[Any] = []
    count = 1
    for column in left:
        variable = _with_rare_labels_merged(scans, column)
        groups = batches(scans, [*batch, variable]) if variable else {}
        if len(groups) > count and min(map(patients, groups.values())) >= _FEWEST_PATIENTS:
            batch, count = [*batch, variable], len(groups)
    subject = f"{scans[0].kind or 'The'} scans still differ in {listed(map(_words, left))}"
    if not batch:
        return [
            Choice(f"{subject}. Correcting the features for that takes {_FEWEST_PATIENTS} patients a group.")
        ]
    step = {"use": "adaptive", "batch": batch, "reference": next(iter(batches(scans, batch)))}
    if features:
        step["features"] = f"{features}*"
    reason = f"{subject}. Move the features of each group to those of the largest, where they differ."
    if any(isinstance(variable, dict) for variable in batch):
        reason += " Rare protocols count as the commonest, so their patients keep their rows."
    reason += (
        " If the groups' patients differ too, as in stage, join that column and name it in `covariates`."
    )
    is_one_structure = len({name for scan in scans for name in scan.rois}) == 1
    if features is None or not is_one_structure:
        reason += " This is switched off, since it needs the rows of one structure and kind of scan."
    return [Choice(reason, "correctors", [step], active=features is not None and is_one_structure)]


def _differs(scans: Sequence[Surveyed], column: str) -> bool:
    """Whether the scans that state a column differ in it: as labels, or by more than its factor."""
    stated = [scan for scan in scans if scan.label(column)]
    factor = PARAMETERS[column].factor if column in PARAMETERS else None
    if stated and factor:
        numbers = [scan.number(column) for scan in stated]
        return max(numbers) > factor * min(numbers)
    key = PARAMETERS[column].key if column in PARAMETERS else str.casefold
    return len({key(scan.label(column)) for scan in stated}) > 1


def _with_rare_labels_merged(scans: Sequence[Surveyed], column: str) -> str | dict[str, Any] | None:
    """A batch variable in which rare labels join the commonest; None if too many are rare or missing."""
    if not differing(scans, [column]):
        return None
    groups = grouped(scans, [scan.label(column) for scan in scans])
    rare = [label for label, members in groups.items() if patients(members) < _FEWEST_PATIENTS]
    if sum(len(groups[label]) for label in rare) > _MOST_RARE_SHARE * len(scans):
        return None
    return {"column": column, "groups": {next(iter(groups)): rare}} if rare else column


def _words(column: str) -> str:
    return PARAMETERS[column].label if column in PARAMETERS else column
