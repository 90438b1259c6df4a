"""Reading the table of patient IDs, accession numbers or study UIDs that `radharm fetch` takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from radharm_daemon.core import InputError, label_texts, listed, read_table, squeezed_name
from radharm_daemon.pacs.client import why_not_exact

_ISSUER = "IssuerOfPatientID"
# The DICOM keyword for each column name, which is compared in lower case and without separators.
_KEYWORDS = {
    "patientid": "PatientID",
    "issuer": _ISSUER,
    "issuerofpatientid": _ISSUER,
    "accession": "AccessionNumber",
    "accessionnumber": "AccessionNumber",
    "studyuid": "StudyInstanceUID",
    "studyinstanceuid": "StudyInstanceUID",
}


@dataclass(frozen=True)
class Request:
    """One row of a list: the values that a study must all have, by keyword, or why it is not asked for."""

    keys: Mapping[str, str]
    refusal: str = ""

    def __str__(self) -> str:
        return ", ".join(f"{keyword} {value}" for keyword, value in self.keys.items()) or "A row"


def _ids(keys: Mapping[str, str]) -> list[str]:
    """List the keywords that name a patient or a study. An issuer alone would match all its patients."""
    return [keyword for keyword in keys if keyword != _ISSUER]


def _id_columns(path: Path) -> dict[str, str]:
    """Find the column for each keyword that the list gives."""
    names = [str(name) for name in read_table(path).columns]
    columns: dict[str, str] = {}
    for name in names:
        keyword = _KEYWORDS.get(squeezed_name(name))
        if keyword in columns:
            raise InputError(f"{path}: both {columns[keyword]!r} and {name!r} give the {keyword}. Keep one.")
        if keyword:
            columns[keyword] = name
    if not _ids(columns):
        raise InputError(
            f"{path} needs a first row that names a column patient_id, accession_number or study_uid. "
            f"It has {listed(names)}."
        )
    return columns


def _refusal(keys: Mapping[str, str], patients_are_narrowed: bool) -> str:
    if not _ids(keys):
        return "its ID is empty"
    if patients_are_narrowed and _ids(keys) == ["PatientID"]:
        return "other rows name a study, and this one's empty cell would fetch all the patient's studies"
    for keyword, value in keys.items():
        obstacle = why_not_exact(keyword, value)
        if obstacle:
            return obstacle
    return ""


def read_id_list(path: Path) -> list[Request]:
    """Read a list's distinct rows. IDs stay text, so `007` is not `7`."""
    columns = _id_columns(path)
    table = read_table(path, text_columns=list(columns.values()))
    rows = []
    for cells in zip(*(label_texts(table[name]) for name in columns.values()), strict=True):
        values = [cell.strip() for cell in cells]
        rows.append({keyword: value for keyword, value in zip(columns, values, strict=True) if value})
    if not any(rows):
        raise InputError(f"{path} lists no ID.")
    patients_are_narrowed = any("PatientID" in keys and len(_ids(keys)) > 1 for keys in rows)
    distinct = {tuple(keys.items()): keys for keys in rows}
    return [Request(keys, _refusal(keys, patients_are_narrowed)) for keys in distinct.values()]
