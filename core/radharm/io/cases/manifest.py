"""Manifests: tables with the columns Image and Mask, as pyradiomics' batch mode takes them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radharm.data.columns import BOOKKEEPING, HARMONIZED_BY, patient_columns
from radharm.data.modality import MODALITIES, find_modality
from radharm.errors import InputError, Problem, joined
from radharm.io.dicom.reader import no_preset
from radharm.io.images.reading import default_ids

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_KNOWN_COLUMNS = ("study_uid", "series_uid", "modality", "sequence", "study_date", "series_description")
_OTHER_MODALITIES = ("NM", "SPECT", "US", "CR", "DX", "MG", "RTDOSE")


@dataclass(frozen=True)
class ManifestRow:
    """One row of a manifest.

    Attributes:
        columns: The values that are copied to the feature table.
        fallback_id: The patient ID to use if neither the row nor the image names one.
    """

    source: str
    image: Path
    mask: Path | None
    label: int | None
    layer: int | None
    columns: dict[str, Any]
    fallback_id: str

    @property
    def roi_name(self) -> str | None:
        """The name of the row's ROI, in a manifest that `radharm match` wrote."""
        if not self.columns.get(f"manifest_{HARMONIZED_BY}"):
            return None
        return _text(self.columns.get("manifest_roi_name"))


def is_manifest(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def read_manifest(path: Path) -> tuple[list[ManifestRow], list[Problem]]:
    """A manifest's usable rows, and a problem for each other. Paths are relative to its own folder."""
    from radharm.io.tables import read_table  # Imported late, because it loads pandas.

    # Any column may become a batch later, so a version such as 5.10 must reach the feature table as written.
    table = read_table(path, label_columns=["*"])
    names = {str(name).casefold(): name for name in table.columns}
    if "image" not in names:
        raise InputError(
            f"{path} is not a manifest: it needs the columns Image and Mask, and has {list(table)[:8]}."
        )
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    id_column = _id_column(list(table.columns), rows)
    images = [_text(row[names["image"]]) or "" for row in rows]
    usable_rows, problems = [], []
    for count, (row, image, fallback_id) in enumerate(zip(rows, images, default_ids(images), strict=True), 1):
        source, columns = f"{path}, row {count}", _columns(row, id_column)
        mask, label, layer = (_text(row.get(names.get(name))) for name in ("mask", "label", "label_channel"))
        problem = _row_problem(source, image, columns, (label, layer))
        if problem:
            problems.append(problem)
            continue
        mask_path = _resolved(mask, path) if mask else None
        numbers = (_integer(label), _integer(layer))
        usable_rows.append(
            ManifestRow(source, _resolved(image, path), mask_path, *numbers, columns, fallback_id)
        )
    return usable_rows, problems


def _row_problem(
    source: str, image: str, columns: dict[str, Any], labels: tuple[str | None, ...]
) -> Problem | None:
    """Say why a row cannot be used, if it cannot."""
    patient_id, modality = columns.get("patient_id") or "", columns.get("modality")
    if not image:
        return Problem(source, "it names no image", patient_id)
    if modality is not None and modality not in MODALITIES:
        if modality in _OTHER_MODALITIES:
            return Problem(source, no_preset(modality), patient_id, failed=False)
        reason = f"its modality {modality!r} is not {joined(MODALITIES, conjunction='or')}"
        return Problem(source, f"{reason}. Names such as T1 go in a column `sequence`", patient_id)
    for label in labels:
        if label and not label.isdecimal():
            return Problem(source, f"its label {label!r} is not a whole number", patient_id)
    return None


def _integer(written: str | None) -> int | None:
    return int(written) if written else None


def _id_column(names: list[str], rows: list[dict[Any, Any]]) -> str | None:
    """Find the column of patient IDs. A column of real names is never chosen, because IDs are logged."""
    for name in patient_columns(names):
        ids = {row[name] for row in rows} - {None}
        is_real_name = re.fullmatch(r"pat.*name", name, re.IGNORECASE)
        is_case_or_control = name.casefold() == "case" and len(ids) <= 2 < len(rows) / 2
        if not is_real_name and not is_case_or_control:
            return name
    return None


def _resolved(written: str, manifest: Path) -> Path:
    """Resolve a path from a manifest. One copied in Windows may have backslashes and quotes."""
    path = manifest.parent / Path(written).expanduser()
    if path.exists():
        return path
    return manifest.parent / Path(written.strip('"').replace("\\", "/")).expanduser()


def _columns(row: dict[Any, Any], id_column: str | None) -> dict[str, Any]:
    columns = {}
    for name, value in row.items():
        if str(name).casefold() in _KNOWN_COLUMNS:
            columns[str(name).casefold()] = _text(value)
        elif name in BOOKKEEPING and name != id_column:
            columns[f"manifest_{name}"] = value
        else:
            columns[str(name)] = value
    if id_column is not None:
        columns["patient_id"] = _text(row[id_column])
    written = columns.get("modality")
    if written:
        modality = find_modality(written)
        columns["modality"] = modality.name if modality else written.upper()
    return columns


def _text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
