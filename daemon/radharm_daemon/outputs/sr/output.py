"""Sending each result back to a PACS."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from radharm_daemon.config import AeTitle, Tls
from radharm_daemon.core import CaseError, Output, Result
from radharm_daemon.network import tls_context

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.uid import UID

# At most this many unsent reports are kept in memory, so that a retry need not build them again.
KEPT_REPORTS = 8


class DicomSr(Output):
    """A DICOM Structured Report (TID 1500), sent by C-STORE.

    Args:
        host: The name or address of the PACS.
        port: Its DICOM port.
        ae_title: Its AE title.
        calling_ae_title: The AE title under which the node sends.
        tls: The PEM files `certificate`, `key` and `ca`, if the PACS needs TLS.
        timeout_seconds: How long to wait for the connection, and for each answer.

    Example:
        >>> from radharm_daemon.outputs.sr.output import DicomSr
        >>> DicomSr(host="127.0.0.1", port=104, ae_title="PACS").calling_ae_title
        'RADHARM'
    """

    name = "dicom_sr"

    host: str
    port: Annotated[int, Field(ge=1, le=65535)]
    ae_title: AeTitle
    calling_ae_title: AeTitle = "RADHARM"
    tls: Tls | None = None
    timeout_seconds: Annotated[float, Field(gt=0)] = 30

    def __post_init__(self) -> None:
        self._tls = tls_context(self.tls, server=False) if self.tls else None
        self._unsent: dict[tuple[str, UID], Dataset] = {}

    def _report(self, result: Result, syntax: "UID") -> "Dataset":
        from radharm_daemon.outputs.sr.report import measurement_report

        if (result.uid, syntax) not in self._unsent:
            if len(self._unsent) == KEPT_REPORTS:
                del self._unsent[next(iter(self._unsent))]
            self._unsent[result.uid, syntax] = measurement_report(result, syntax)
        return self._unsent[result.uid, syntax]

    def deliver(self, result: Result) -> None:
        """Send a result's report in an association of its own. Only a `ConnectionError` is worth retrying."""
        from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
        from pynetdicom import AE
        from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

        from radharm_daemon.network import connect

        peer = f"{self.ae_title} at {self.host}:{self.port}"
        entity = AE(self.calling_ae_title)
        entity.add_requested_context(ComprehensiveSRStorage, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        assoc = connect(entity, self.host, self.port, self.ae_title, self._tls, self.timeout_seconds)
        if assoc.rejected_contexts:
            raise CaseError(f"{peer} does not accept Comprehensive SR")
        # The report is built only now, so that a PACS that is down costs nothing.
        syntax = assoc.accepted_contexts[0].transfer_syntax[0]
        try:
            status = assoc.send_c_store(self._report(result, syntax)).get("Status")
        finally:
            assoc.release()
        if status is None:
            raise ConnectionError(f"{peer} gave no answer")
        if code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
            message = f"{peer} answered with status 0x{status:04X}"
            if status >> 8 == 0xA9:  # the data set does not match its SOP class
                raise CaseError(message)
            raise ConnectionError(message)
        del self._unsent[result.uid, syntax]
