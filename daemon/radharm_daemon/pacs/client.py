"""Hierarchical queries and retrieves in the Study Root model (PS3.4, annex C).

A PACS may match loosely, ignore letter case, or ignore a key. So each answer is checked against the question.
"""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import STATUS_PENDING, STATUS_SUCCESS, STATUS_WARNING, code_to_category

from radharm_daemon.config import Node
from radharm_daemon.core import TRAIT_KEYWORDS, Traits, traits_from
from radharm_daemon.network import connect, tls_context

FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")
# The keys of a route's `match` that belong to a series, and so may be asked for at that level.
SERIES_KEYS = ("Modality", "SeriesDescription", "BodyPartExamined", "ProtocolName")
MOST_ANSWERS = 10_000
DESTINATION_UNKNOWN = 0xA801
_LONGEST_VALUE = 64
_COUNT = "NumberOfSeriesRelatedInstances"


class PacsError(Exception):
    """The PACS did not do what it was asked. The message names no patient."""


class PacsUnavailableError(PacsError):
    """No association can be made, so any other request would fail too."""


@dataclass(frozen=True)
class Study:
    """A study that the PACS holds."""

    uid: str
    patient_id: str
    traits: Traits


@dataclass(frozen=True)
class RemoteSeries:
    """A series that the PACS holds. `tags` has the `SERIES_KEYS` that it told, and `count` is 0 if untold."""

    uid: str
    study: Study
    tags: Mapping[str, str]
    count: int

    @property
    def modality(self) -> str:
        return self.tags.get("Modality", "")


@dataclass(frozen=True)
class Moved:
    """How a C-MOVE ended: how many objects the PACS meant to send, and what went wrong, if anything.

    It is `finished` if the PACS went through all objects, even if some failed.
    """

    count: int
    finished: bool
    trouble: str = ""


def why_not_exact(keyword: str, value: str) -> str:
    """Say why a value cannot be asked for without matching others too. Empty if it can."""
    if not value.strip(' "'):
        return "it is empty"
    for character in "*?\\":
        if character in value:
            return f"it holds {character}, which would match other values too"
    if not value.isprintable():
        return "it holds a character that cannot be printed"
    if len(value) > _LONGEST_VALUE:
        return f"it is longer than {_LONGEST_VALUE} characters"
    if keyword.endswith("UID") and not re.fullmatch(r"[\w.-]+", value, re.ASCII):
        return "it is not a UID"
    return ""


def _identifier(level: str, keys: Mapping[str, str], returned: tuple[str, ...] = ()) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    for keyword in returned:
        setattr(identifier, keyword, None)
    for keyword, value in keys.items():
        obstacle = why_not_exact(keyword, value)
        if obstacle:
            raise PacsError(f"the PACS is not asked for this {keyword}, since {obstacle}")
        if not value.isascii():
            identifier.SpecificCharacterSet = "ISO_IR 192"
        # Real accession numbers and UIDs break the standard's rules for length and form.
        identifier.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))
    return identifier


def _text(answer: Dataset, keyword: str) -> str:
    value = answer.get(keyword)
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def _objects_counted(status: Dataset) -> int:
    kinds = ("Remaining", "Completed", "Failed", "Warning")
    return sum(status.get(f"NumberOf{kind}Suboperations") or 0 for kind in kinds)


class PacsClient:
    """Talks to the PACS of `node.pacs`, and to no other. Queries share an association until `close`."""

    def __init__(self, node: Node) -> None:
        assert node.pacs, "the config names no PACS"
        self._pacs, self._own_title = node.pacs, node.dicom.ae_title
        files = node.pacs.tls if "tls" in node.pacs.model_fields_set else node.dicom.tls
        self._tls = tls_context(files, server=False) if files else None
        self._queries: Association | None = None

    def close(self) -> None:
        if self._queries:
            self._queries.release()
        self._queries = None

    def studies(self, keys: Mapping[str, str]) -> list[Study]:
        """Find the studies that have exactly these values, by keyword."""
        if not keys:
            raise PacsError("the PACS is not asked for all its studies")
        found: dict[Study, None] = {}
        returned = ("StudyInstanceUID", "PatientID", *TRAIT_KEYWORDS)
        for answer in self._find(_identifier("STUDY", keys, returned)):
            uid = _text(answer, "StudyInstanceUID")
            is_asked_for = all(_text(answer, keyword) == value for keyword, value in keys.items())
            if is_asked_for and not why_not_exact("StudyInstanceUID", uid):
                traits = traits_from(*(_text(answer, keyword) for keyword in TRAIT_KEYWORDS))
                found[Study(uid, _text(answer, "PatientID"), traits)] = None
        return list(found)

    def series(self, study: Study) -> list[RemoteSeries]:
        """List a study's series."""
        returned = ("SeriesInstanceUID", _COUNT, *SERIES_KEYS)
        found = {}
        for answer in self._find(_identifier("SERIES", {"StudyInstanceUID": study.uid}, returned)):
            uid, count = _text(answer, "SeriesInstanceUID"), _text(answer, _COUNT)
            in_study = _text(answer, "StudyInstanceUID") in (study.uid, "")
            if in_study and not why_not_exact("SeriesInstanceUID", uid):
                tags = {keyword: _text(answer, keyword) for keyword in SERIES_KEYS if answer.get(keyword)}
                found[uid] = RemoteSeries(uid, study, tags, int(count) if count.isdecimal() else 0)
        return list(found.values())

    def move(self, study_uid: str, series_uid: str) -> Moved:
        """Have one series sent to the node, and wait until the PACS has finished or given up."""
        identifier = _identifier("SERIES", {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})
        assoc = self._associate(MOVE, "C-MOVE")
        assoc.dimse_timeout = self._pacs.move_timeout_seconds
        count, last = 0, Dataset()
        try:
            for last, _ in assoc.send_c_move(identifier, self._own_title, MOVE):
                count = max(count, _objects_counted(last))
        finally:
            assoc.release()
        code = last.get("Status")
        if code is None or code_to_category(code) == STATUS_PENDING:
            return Moved(count, False, f"{self._pacs} stopped answering before it had sent the series")
        finished = code_to_category(code) in (STATUS_SUCCESS, STATUS_WARNING)
        return Moved(count, finished, self._trouble(code, last.get("NumberOfFailedSuboperations") or 0))

    def _trouble(self, code: int, failed: int) -> str:
        # The PACS's ErrorComment is left out, since it may name the patient and this text is logged.
        status = f"(status 0x{code:04X})"
        if code == DESTINATION_UNKNOWN:
            return f"{self._pacs} refused the move, since it does not know {self._own_title} {status}"
        if failed:
            return f"{self._pacs} failed to send {failed} of the series' objects {status}"
        if code_to_category(code) == STATUS_WARNING:
            return f"{self._pacs} answered with a warning {status}"
        if code_to_category(code) != STATUS_SUCCESS:
            return f"{self._pacs} refused the move or gave it up {status}"
        return ""

    def _associate(self, sop_class: UID, service: str) -> Association:
        entity = AE(self._own_title)
        entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        entity.network_timeout = None  # A move may be silent for longer than pynetdicom's minute.
        pacs = self._pacs
        try:
            assoc = connect(entity, pacs.host, pacs.port, pacs.ae_title, self._tls, pacs.timeout_seconds)
        except ConnectionError as error:
            raise PacsUnavailableError(str(error)) from error
        if assoc.rejected_contexts:
            raise PacsUnavailableError(f"{pacs} does not offer Study Root {service} to {self._own_title}")
        return assoc

    def _find(self, identifier: Dataset) -> list[Dataset]:
        """Return all answers to a query. A list that was cut short is an error, not a shorter list."""
        if self._queries is None or not self._queries.is_established:
            self._queries = self._associate(FIND, "C-FIND")
        answers: list[Dataset] = []
        code = None
        with closing(self._queries.send_c_find(identifier, FIND)) as responses:  # type: ignore[type-var]
            for status, answer in responses:
                code = status.get("Status")
                if code is None or code_to_category(code) != STATUS_PENDING:
                    continue
                if answer is None or len(answers) == MOST_ANSWERS:
                    self._queries.abort()
                    raise PacsError(f"{self._pacs} gave an unreadable answer, or over {MOST_ANSWERS}")
                answers.append(answer)
        if code is None:
            raise PacsUnavailableError(f"{self._pacs} did not answer a query from {self._own_title}")
        if code_to_category(code) != STATUS_SUCCESS:
            raise PacsError(f"{self._pacs} refused a query or cut it short (status 0x{code:04X})")
        return answers
