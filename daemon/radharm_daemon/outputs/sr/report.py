"""A result as a DICOM Structured Report, after template TID 1500."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any

from pydicom import Dataset, FileMetaDataset
from pydicom.filereader import read_dataset
from pydicom.sr.coding import Code
from pydicom.uid import UID, ExplicitVRLittleEndian

from radharm_daemon.core import (
    EXTRACTION,
    MODALITIES,
    NOT_CORRECTED,
    NOTES,
    PATH_START,
    STATUS,
    Result,
    __version__,
    is_refused,
)
from radharm_daemon.outputs.sr.codes import (
    NO_UNITS,
    PRIVATE,
    feature_code,
    feature_unit,
    harmonized_code,
    suv_prefixes,
)
from radharm_daemon.outputs.sr.content import CONTAINS, CONTEXT, MODIFIER, Encoder, container_attributes
from radharm_daemon.outputs.sr.document import derived_uid, document_attributes, read_attributes
from radharm_daemon.state.results import is_augmented

RAW = Code("RAW", PRIVATE, "Raw, as extracted")
HARMONIZED = Code("HARMONIZED", PRIVATE, "Harmonized")

_REPORT = Code("126000", "DCM", "Imaging Measurement Report")
_LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
_ENGLISH = Code("en-US", "RFC5646", "English (United States)")
_OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
_DEVICE = Code("121007", "DCM", "Device")
_DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
_DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
_PROCEDURE = Code("121058", "DCM", "Procedure reported")
_ANY_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
_PROCEDURES = {name: Code(*modality.procedure_code) for name, modality in MODALITIES.items()}
_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
_GROUP = Code("125007", "DCM", "Measurement Group")
_TRACKING_NAME = Code("112039", "DCM", "Tracking Identifier")
_TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
_ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
_ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
_ALGORITHM_PARAMETERS = Code("111002", "DCM", "Algorithm Parameters")
_COMMENT = Code("121106", "DCM", "Comment")

# A path, up to a closing quote.
_PATH = re.compile(PATH_START + '[^"]*')
_WITHHELD = "see the node's status page"

# A feature's column, its code and its unit.
Concepts = Sequence[tuple[str, Code, Code]]


def _measured(table: Any) -> list[dict[str, Any]]:
    """Leave out the rows that augmenters made, which do not belong in the patient's record."""
    return [row for row in table.to_dict("records") if not is_augmented(row)]


def _remark(text: object) -> str:
    """Return a status or note. Withhold one that names a file: it may quote other patients' rows."""
    if not isinstance(text, str):
        return ""
    if _PATH.search(text):
        return NOT_CORRECTED + _WITHHELD if is_refused(text) else _WITHHELD
    return text


def _is_number(value: Any) -> bool:
    return value is not None and math.isfinite(value)


def _group(
    encoder: Encoder,
    row: Mapping[str, Any],
    kind: Code,
    concepts: Concepts,
    comments: Sequence[str],
    tracking_uid: str,
) -> bytes:
    content = [
        encoder.text(CONTEXT, _TRACKING_NAME, f"{row['roi_name']} ({kind.value.lower()})"),
        encoder.uid(CONTEXT, _TRACKING_UID, tracking_uid),
        encoder.text(MODIFIER, _ALGORITHM_NAME, "radharm"),
        encoder.text(MODIFIER, _ALGORITHM_VERSION, __version__),
    ]
    settings = row.get(EXTRACTION)
    if isinstance(settings, str) and settings:
        content.append(encoder.text(MODIFIER, _ALGORITHM_PARAMETERS, _PATH.sub("(a path)", settings)))
    for column, code, unit in concepts:
        if _is_number(row.get(column)):
            content.append(encoder.number(code, unit, kind, float(row[column])))
    content += [encoder.text(CONTAINS, _COMMENT, comment) for comment in comments if comment]
    return encoder.container(_GROUP, content, template="1501")


def _groups(encoder: Encoder, result: Result) -> Iterator[bytes]:
    in_suv = suv_prefixes(result)
    raw_concepts = [
        (column, feature_code(column), feature_unit(column, in_suv)) for column in result.features
    ]
    # A model may rescale a feature in any way, to a z-score for one, so its values claim no unit.
    model_concepts = [(column, harmonized_code(column), NO_UNITS) for column in result.harmonized]
    for position, (raw, final) in enumerate(zip(_measured(result.raw), _measured(result.table), strict=True)):
        tracking_uid = derived_uid(result.uid, str(position))
        outcome = f"Model {result.model_id}: {_remark(final[STATUS])}" if result.model_id else ""
        notes = _remark(raw.get(NOTES))
        # A row that is refused for one of its sequences still has the others' harmonized values.
        has_values = any(_is_number(final.get(column)) for column in result.harmonized)
        if result.model_id and (has_values or not is_refused(final[STATUS])):
            yield _group(encoder, raw, RAW, raw_concepts, [notes], tracking_uid)
            yield _group(encoder, final, HARMONIZED, model_concepts, [outcome], tracking_uid)
        else:
            yield _group(encoder, raw, RAW, raw_concepts, [notes, outcome], tracking_uid)


def measurement_report(result: Result, syntax: UID = ExplicitVRLittleEndian) -> Dataset:
    """Build a report with, for each ROI, a group of raw values and one of harmonized values.

    The same result always gives the same report. Writing it in another syntax than `syntax`, which is
    Explicit or Implicit VR Little Endian, is slow.
    """
    attributes = document_attributes(result)
    attributes.update(container_attributes(_REPORT, template="1500"))
    modality = read_attributes(result.files[0], ["Modality"]).get("Modality")
    encoder = Encoder(implicit_vr=syntax.is_implicit_VR)
    content = [
        encoder.code(MODIFIER, _LANGUAGE, _ENGLISH),
        encoder.code(CONTEXT, _OBSERVER_TYPE, _DEVICE),
        encoder.uid(CONTEXT, _DEVICE_UID, derived_uid("device")),
        encoder.text(CONTEXT, _DEVICE_NAME, "radharm"),
        encoder.code(MODIFIER, _PROCEDURE, _PROCEDURES.get(modality, _ANY_PROCEDURE)),
        encoder.container(_MEASUREMENTS, _groups(encoder, result)),
    ]
    # pydicom parses a sequence only when it is asked for, and otherwise writes its bytes as they are.
    report = read_dataset(BytesIO(encoder.with_content(attributes, content)), syntax.is_implicit_VR, True)
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = syntax
    return report
