"""Manifests: tables with the columns Image and Mask, as pyradiomics' batch mode takes them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radharm.columns import BOOKKEEPING, patient_columns
from radharm.errors import InputError, Problem
from radharm.imaging.dicom.reader import no_preset
from radharm.imaging.image_file import default_ids
from radharm.modality import MODALITIES, find_modality, modality_names

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_KNOWN_COLUMNS = ("study_uid", "series_uid", "modality", "sequence", "study_date", "series_description")
_OTHER_MODALITIES = ("PT", "PET", "NM", "SPECT", "US", "CR", "DX", "MG", "RTDOSE")


@dataclass(frozen=True)
class Listing:
    """One row. `columns` go into the feature table; `fallback_id` serves if nothing names the patient."""

    source: str
    image: Path
    mask: Path | None
    label: int | None
    layer: int | None
    columns: dict[str, Any]
    fallback_id: str


def is_manifest(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def read_manifest(path: Path) -> tuple[list[Listing], list[Problem]]:
    """The rows that name an image, and a problem for each other row. Paths are relative to the manifest."""
    from radharm.tables import read_table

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
    listings, problems = [], []
    for count, (row, image, fallback_id) in enumerate(zip(rows, images, default_ids(images), strict=True), 1):
        source, columns = f"{path}, row {count}", _columns(row, id_column)
        patient_id = columns.get("patient_id") or ""
        mask, label, layer = (_text(row.get(names.get(name))) for name in ("mask", "label", "label_channel"))
        if not image:
            problems.append(Problem(source, "it names no image", patient_id))
        elif (modality := columns.get("modality")) in _OTHER_MODALITIES:
            problems.append(Problem(source, no_preset(modality), patient_id, failed=False))
        elif modality not in (None, *MODALITIES):
            reason = f"its modality {modality!r} is not {modality_names('or')}. Names such as T1 go in a column `sequence`"
            problems.append(Problem(source, reason, patient_id))
        elif wrong := [one for one in (label, layer) if one and not one.isdecimal()]:
            problems.append(Problem(source, f"its label {wrong[0]!r} is not a whole number", patient_id))
        else:
            paths = (_resolved(image, path), _resolved(mask, path) if mask else None)
            numbers = (int(label) if label else None, int(layer) if layer else None)
            listings.append(Listing(source, *paths, *numbers, columns, fallback_id))
    return listings, problems


def _id_column(names: list[str], rows: list[dict[Any, Any]]) -> str | None:
    """The column of patient IDs. A patient's real name is never one, as IDs are logged."""
    for name in patient_columns(names):
        ids = {row[name] for row in rows} - {None}
        is_real_name = re.fullmatch(r"pat.*name", name, re.IGNORECASE)
        is_case_or_control = name.casefold() == "case" and len(ids) <= 2 < len(rows) / 2
        if not is_real_name and not is_case_or_control:
            return name
    return None


def _resolved(written: str, manifest: Path) -> Path:
    """A path as written, or as Windows copies it: with backslashes, and in quotes."""
    path = manifest.parent / Path(written).expanduser()
    if path.exists():
        return path
    return manifest.parent / Path(written.strip('"').replace("\\", "/")).expanduser()


def _columns(row: dict[Any, Any], id_column: str | None) -> dict[str, Any]:
    columns = {}
    for name, value in row.items():
        if str(name).casefold() in _KNOWN_COLUMNS:
            columns[str(name).casefold()] = _text(value)
        else:
            columns[f"manifest_{name}" if name in BOOKKEEPING and name != id_column else str(name)] = value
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
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
