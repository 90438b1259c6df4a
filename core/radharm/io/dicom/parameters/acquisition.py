"""The `acq_*` columns: scan parameters over the slices of an ROI. What a file does not say stays None.

Each column also has a line in the registry, `radharm.data.parameters`.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from radharm.data.modality import CT, MR, PT
from radharm.data.scan import Grid
from radharm.io.dicom.header import Tags, as_text, distinct_tags, number, positive, text
from radharm.io.dicom.parameters import ct
from radharm.io.dicom.parameters.contrast import has_contrast
from radharm.io.dicom.parameters.diffusion import b_value
from radharm.io.dicom.pet import parameters as pet

Cell = float | str | None
Columns = dict[str, Cell]

_CT_NUMBERS = {
    "acq_kvp": "KVP",
    "acq_exposure_tag_mas": "Exposure",
    "acq_tube_current_ma": "XRayTubeCurrent",
    "acq_exposure_time_ms": "ExposureTime",
}
_MR_NUMBERS = {
    "acq_tr_ms": "RepetitionTime",
    "acq_te_ms": "EchoTime",
    "acq_ti_ms": "InversionTime",
    "acq_flip_angle_deg": "FlipAngle",
    "acq_averages": "NumberOfAverages",
    "acq_echo_train_length": "EchoTrainLength",
    "acq_pixel_bandwidth_hz": "PixelBandwidth",
}
_GAUSS_PER_TESLA = 10_000


def _mean(values: Iterable[float | None]) -> float | None:
    """Return the mean, or None if any value is unknown. Equal values give that value exactly."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    if not known or len(known) < len(listed):
        return None
    if len(set(known)) == 1:
        return known[0]
    return math.fsum(known) / len(known)


def _label(values: Iterable[str]) -> str | None:
    """Join the distinct texts with ` | `; None if all are empty."""
    return " | ".join(sorted(set(values) - {""})) or None


def _means(slices: Sequence[Tags], keywords: dict[str, str]) -> Columns:
    return {name: _mean(positive(tags, keyword) for tags in slices) for name, keyword in keywords.items()}


def _texts(slices: Sequence[Tags], keyword: str) -> str | None:
    return _label(text(tags, keyword) for tags in slices)


def _vendor_kernel(tags: Tags) -> str:
    manufacturer, kernel = text(tags, "Manufacturer").upper().split(), text(tags, "ConvolutionKernel")
    return f"{manufacturer[0]} {kernel}" if manufacturer and kernel else ""


def _ct_columns(slices: Sequence[Tags], b_values: Sequence[float]) -> Columns:
    values, sources = zip(*map(ct.exposure, slices), strict=True)
    return {
        "acq_kernel": _texts(slices, "ConvolutionKernel"),
        "acq_vendor_kernel": _label(map(_vendor_kernel, slices)),
        "acq_iterative": _label(map(ct.iterative, slices)),
        "acq_spectral": _label(map(ct.spectral_kind, slices)),
        "acq_kev": _mean(map(ct.kev, slices)),
        "acq_exposure_mas": _mean(values),
        "acq_exposure_source": _label(sources) if all(sources) else None,
        **_means(slices, _CT_NUMBERS),
        "acq_revolution_time_s": _mean(map(ct.revolution_time, slices)),
        "acq_pitch": _mean(map(ct.pitch, slices)),
        "acq_ctdivol_mgy": _mean(positive(tags, "CTDIvol") for tags in slices),
        "acq_units": _label(map(ct.units, slices)),
    }


def _tesla(tags: Tags) -> float | None:
    strength = positive(tags, "MagneticFieldStrength")
    if strength and strength > 100:  # Some scanners write gauss.
        return strength / _GAUSS_PER_TESLA
    return strength


def _phase_direction(tags: Tags) -> str:
    direction = text(tags, "InPlanePhaseEncodingDirection").upper()
    return "COLUMN" if direction == "COL" else direction


def mr_columns(slices: Sequence[Tags], b_values: Sequence[float]) -> Columns:
    """Read the MR parameters of some slices. `b_values` are those of their whole series."""
    stack_b_value = None
    if b_values and len(set(map(b_value, slices))) == 1:
        stack_b_value = b_value(slices[0])
    return {
        "acq_field_strength_t": _mean(map(_tesla, slices)),
        **_means(slices, _MR_NUMBERS),
        "acq_phase_direction": _label(map(_phase_direction, slices)),
        "acq_b_value": stack_b_value,
        "acq_b_values": " | ".join(map(as_text, b_values)) or None,
        "acq_b_max": max(b_values, default=None),
        "acq_b_count": len(b_values) or None,
    }


def _pet_columns(slices: Sequence[Tags], b_values: Sequence[float]) -> Columns:
    return {
        "acq_tracer": _label(map(pet.tracer, slices)),
        "acq_radionuclide": _label(map(pet.radionuclide_name, slices)),
        "acq_dose_mbq": _mean(map(pet.dose_mbq, slices)),
        "acq_weight_kg": _mean(map(pet.patient_weight_kg, slices)),
        "acq_uptake_time_min": _mean(map(pet.uptake_time_min, slices)),
        "acq_frame_duration_s": _mean(map(pet.frame_seconds, slices)),
        "acq_reconstruction": _label(map(pet.reconstruction, slices)),
        "acq_iterations": _mean(map(pet.iterations, slices)),
        "acq_subsets": _mean(map(pet.subsets, slices)),
        "acq_time_of_flight": _label(map(pet.time_of_flight, slices)),
        "acq_psf": _label(map(pet.point_spread_modelling, slices)),
        "acq_filter": _label(map(pet.post_filter, slices)),
    }


# For each modality, the function that reads its own columns from some slices and their series' b-values.
COLUMN_READERS: dict[str, Callable[[Sequence[Tags], Sequence[float]], Columns]] = {
    CT.name: _ct_columns,
    MR.name: mr_columns,
    PT.name: _pet_columns,
}


def geometry_columns(grid: Grid, thickness: float | None) -> Columns:
    """Return the columns that describe a grid.

    For a pixel spacing h, the voxel volume is h² x thickness and the anisotropy is h / thickness. The field
    of view is the volume that the grid covers.
    """
    # Seven digits drop the noise of subtracting positions, which would split one protocol into several.
    slice_mm, row_mm, column_mm = (float(f"{value:.7g}") for value in grid.spacing)
    area, (slices, rows, columns) = row_mm * column_mm, grid.shape
    pixel_mm = row_mm if row_mm == column_mm else math.sqrt(area)
    return {
        "acq_pixel_spacing_mm": pixel_mm,
        "acq_slice_spacing_mm": slice_mm,
        "acq_rows": rows,
        "acq_columns": columns,
        "acq_slices": slices,
        "acq_voxel_volume_mm3": area * thickness if thickness else None,
        "acq_anisotropy": pixel_mm / thickness if thickness else None,
        "acq_fov_mm3": area * rows * columns * slice_mm * slices,
    }


def dicom_columns(
    slices: Sequence[Tags], grid: Grid | None, b_values: Sequence[float], keywords: Sequence[str]
) -> Columns:
    """Read the `acq_*` columns from some slices of a series.

    Args:
        slices: The attributes of each slice.
        grid: The grid of the whole stack, if it has one.
        b_values: The b-values of the whole series.
        keywords: Further DICOM attributes to report.
    """
    if len(distinct_tags(slices)) == 1:
        slices = slices[:1]
    columns: Columns = {
        "acq_manufacturer": _texts(slices, "Manufacturer"),
        "acq_model": _texts(slices, "ManufacturerModelName"),
        "acq_software": _texts(slices, "SoftwareVersions"),
    }
    read_columns = COLUMN_READERS.get(text(slices[0], "Modality"))
    if read_columns:
        columns |= read_columns(slices, b_values)
        columns["acq_contrast"] = _label(map(has_contrast, slices))
    else:
        columns["acq_contrast"] = None
    columns["acq_contrast_agent"] = _texts(slices, "ContrastBolusAgent")
    thickness = _mean(positive(tags, "SliceThickness") for tags in slices)
    columns["acq_slice_thickness_mm"] = thickness
    if grid is not None:
        # Adding 0.0 turns -0.0 into 0.0.
        columns["acq_slice_gap_mm"] = round(grid.spacing[0] - thickness, 4) + 0.0 if thickness else None
        columns |= geometry_columns(grid, thickness)
    for keyword in keywords:
        columns["acq_" + re.sub(r"\W+", "_", keyword)] = _mean_or_label(slices, keyword)
    return columns


def _mean_or_label(slices: Sequence[Tags], keyword: str) -> Cell:
    values = [number(tags, keyword) for tags in slices]
    if None in values:
        return _texts(slices, keyword)
    return _mean(values)
