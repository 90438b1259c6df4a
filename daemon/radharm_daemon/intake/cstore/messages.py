"""C-STORE and C-ECHO on an established association.

pynetdicom's own provider holds each object in memory, and hands it between two threads that poll. This one
streams it to the spool. Commands and file meta information are packed directly, since a pydicom `Dataset`
for each would take as long as storing the image.
"""

import logging
import struct
from collections.abc import Callable
from functools import cached_property
from io import BytesIO

from pydicom.filereader import data_element_generator
from pydicom.uid import UID
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID
from pynetdicom.association import Association

from radharm_daemon.intake.associations import Transfer
from radharm_daemon.intake.identity import HEAD_BYTES, Status, identify_data_set, is_usable_uid
from radharm_daemon.state.spool import Origin, Spool, Upload

log = logging.getLogger(__name__)

# Elements of the command group (PS3.7 annex E), and the bits of a fragment's first byte (PS3.8 annex E).
SOP_CLASS, FIELD, MESSAGE_ID, RESPONDS_TO = 0x0002, 0x0100, 0x0110, 0x0120
DATA_SET_TYPE, STATUS, SOP_INSTANCE = 0x0800, 0x0900, 0x1000
C_STORE, C_ECHO, RESPONSE, NO_DATA_SET = 0x0001, 0x0030, 0x8000, 0x0101
IS_COMMAND, IS_LAST = 1, 2
# A PDU starts with its type and length, and an item with its length, context and those bits (PS3.8 9.3.5).
PDU_HEADER, P_DATA, _ITEM = struct.Struct(">BxL"), 0x04, struct.Struct(">LBB")

MAX_COMMAND_BYTES = 2**16


def _short(number: int) -> bytes:
    return number.to_bytes(2, "little")


def _command_set(elements: dict[int, bytes]) -> bytes:
    body = b"".join(
        struct.pack("<HHL", 0, tag, len(value)) + value for tag, value in sorted(elements.items())
    )
    return struct.pack("<HHLL", 0, 0, 4, len(body)) + body


def file_start(sop_class: bytes, sop_instance: bytes, transfer_syntax: bytes) -> bytes:
    """The preamble and file meta information (PS3.10 section 7.1) that make a data set a DICOM file."""
    body = struct.pack("<HH2sHL2s", 2, 0x01, b"OB", 0, 2, b"\x00\x01")
    uids = (sop_class, sop_instance, transfer_syntax, PYNETDICOM_IMPLEMENTATION_UID.encode())
    for tag, uid in zip((0x02, 0x03, 0x10, 0x12), uids, strict=True):
        even = uid + b"\0" * (len(uid) % 2)
        body += struct.pack("<HH2sH", 2, tag, b"UI", len(even)) + even
    return bytes(128) + b"DICM" + struct.pack("<HH2sHL", 2, 0, b"UL", 4, len(body)) + body


def is_private(sop_class: str) -> bool:
    """Whether a SOP class is a manufacturer's own, and not one of the standard."""
    return not sop_class.startswith("1.2.840.10008.")


class Messages:
    """Takes a sender's P-DATA and returns the answers. `report` is called with each C-STORE's status."""

    def __init__(
        self,
        assoc: Association,
        spool: Spool,
        transfer: Transfer,
        max_bytes: float,
        report: Callable[[Status], None],
    ) -> None:
        self._assoc, self._spool, self._max_bytes, self._report = assoc, spool, max_bytes, report
        self._transfer = transfer
        self._refused_instances: set[bytes] = set()
        self._private_classes: set[bytes] = set()
        self._fragments = self._answer = b""
        self._head: list[bytes] = []
        self._command: dict[int, bytes] = {}
        self._upload: Upload | None = None
        self._size = 0
        self._status = Status.SUCCESS

    @cached_property
    def origin(self) -> Origin:
        return Origin(self._assoc.requestor.ae_title, self._assoc.requestor.address)

    @cached_property
    def _syntaxes(self) -> dict[int | None, UID]:
        return {one.context_id: one.transfer_syntax[0] for one in self._assoc.accepted_contexts}

    def take(self, items: memoryview) -> bytes:
        """Take the body of a P-DATA-TF PDU, and return the PDUs to answer with, if any.

        Raises:
            ValueError: The sender broke the protocol.
        """
        self._answer = b""
        try:
            while items:
                length, context_id, flags = _ITEM.unpack_from(items)
                if not 2 <= length <= len(items) - 4 or context_id not in self._syntaxes:
                    raise ValueError("an item has a wrong length or presentation context")
                take = self._take_command if flags & IS_COMMAND else self._take_data
                take(context_id, items[_ITEM.size : 4 + length], bool(flags & IS_LAST))
                items = items[4 + length :]
        except (KeyError, EOFError, struct.error) as error:
            raise ValueError("a command or item is incomplete") from error
        return self._answer

    def end(self, *, released: bool) -> None:
        """Close the record of what the association has delivered."""
        self._transfer.end(whole=released and not self._refused_instances and not self._command)
        self._drop_upload()

    def _drop_upload(self) -> None:
        if self._upload:
            self._upload.discard()
            self._upload = None

    def _take_command(self, context_id: int, fragment: memoryview, last: bool) -> None:
        self._fragments += fragment
        if self._command or len(self._fragments) > MAX_COMMAND_BYTES:
            raise ValueError("a command is too long or out of turn")
        if not last:
            return
        elements = data_element_generator(BytesIO(self._fragments), True, True)
        self._command = {int(element.tag): element.value or b"" for element in elements}
        self._fragments, self._size, self._status = b"", 0, Status.SUCCESS
        if self._command[FIELD] == _short(C_ECHO):
            self._respond(context_id, C_ECHO)
        elif self._command[FIELD] == _short(C_STORE) and self._command[DATA_SET_TYPE] != _short(NO_DATA_SET):
            self._begin(context_id)
        else:
            raise ValueError("a command is neither C-STORE nor C-ECHO")

    def _begin(self, context_id: int) -> None:
        uids = [self._command[tag].rstrip(b"\0 ") for tag in (SOP_CLASS, SOP_INSTANCE)]
        if not all(is_usable_uid(uid.decode("latin-1")) for uid in uids):
            self._refuse(Status.INVALID_INSTANCE, "its SOP class or instance UID is not a UID")
            return
        if is_private(uids[0].decode()) and uids[0] not in self._private_classes:
            self._private_classes.add(uids[0])
            log.info(
                "Accepting the private SOP class %s from %s. What is no CT, MR or PET slice is skipped.",
                uids[0].decode(),
                self.origin,
            )
        self._head = []
        start = file_start(uids[0], uids[1], self._syntaxes[context_id].encode())
        try:
            self._upload = Upload(self._spool, self.origin)
            self._upload.write(start)
        except OSError as error:
            self._refuse(Status.OUT_OF_RESOURCES, error.strerror)

    def _take_data(self, context_id: int, fragment: memoryview, last: bool) -> None:
        if not self._command:
            raise ValueError("a data set came without a command")
        if self._upload and self._size < HEAD_BYTES:
            self._head.append(bytes(fragment))
        self._size += len(fragment)
        if self._upload and self._size > self._max_bytes:
            self._refuse(Status.TOO_LARGE, "it is larger than `max_object_mb`")
        if self._upload:
            try:
                self._upload.write(fragment)
                if last:
                    self._commit(self._upload, self._syntaxes[context_id])
            except OSError as error:
                self._refuse(Status.OUT_OF_RESOURCES, error.strerror)
        if last:
            self._report(self._status)
            self._respond(context_id, C_STORE)

    def _commit(self, upload: Upload, syntax: UID) -> None:
        series_uid = identify_data_set(b"".join(self._head), syntax).series
        if series_uid:
            self._transfer.add_series(series_uid)
        upload.commit()
        self._upload = None
        self._refused_instances.discard(self._command[SOP_INSTANCE])

    def _refuse(self, status: Status, reason: str | None) -> None:
        """The rest of the object is read and dropped, so that the sender gets its answer."""
        log.warning("Refused an object from %s with 0x%04X: %s", self.origin, status, reason)
        self._status = status
        self._refused_instances.add(self._command[SOP_INSTANCE])
        self._drop_upload()

    def _respond(self, context_id: int, request: int) -> None:
        command, self._command = self._command, {}
        encoded = _command_set(
            {tag: command[tag] for tag in (SOP_CLASS, SOP_INSTANCE) if tag in command}
            | {
                FIELD: _short(request | RESPONSE),
                RESPONDS_TO: command[MESSAGE_ID],
                DATA_SET_TYPE: _short(NO_DATA_SET),
                STATUS: _short(self._status),
            }
        )
        longest = self._assoc.requestor.maximum_length
        step = max(longest - _ITEM.size, 1) if longest else len(encoded)
        for start in range(0, len(encoded), step):
            part = encoded[start : start + step]
            flags = IS_COMMAND | (IS_LAST if start + step >= len(encoded) else 0)
            item = _ITEM.pack(len(part) + 2, context_id, flags) + part
            self._answer += PDU_HEADER.pack(P_DATA, len(item)) + item
