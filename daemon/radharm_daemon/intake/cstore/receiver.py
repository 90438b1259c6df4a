"""The DICOM receiver: who may connect, and what they may send."""

import logging
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from socketserver import BaseServer
from typing import Any

from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AssociationSocket, RequestHandler, ThreadedAssociationServer

from radharm_daemon.config import Dicom
from radharm_daemon.intake.associations import Associations, Transfer
from radharm_daemon.intake.cstore.messages import P_DATA, PDU_HEADER, Messages, Status, is_private
from radharm_daemon.network import bind_alone, tls_context
from radharm_daemon.state.spool import MEGABYTE, Spool

log = logging.getLogger(__name__)

MAX_PDU_BYTES = MEGABYTE
MAX_SILENT_CONNECTIONS = 256
VERIFICATION = "1.2.840.10008.1.1"
KNOWN_CLASSES = {VERIFICATION, *(context.abstract_syntax for context in AllStoragePresentationContexts)}
# Storage classes that are retired, or newer than pynetdicom, are known by the start of their UID.
STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."

# States and events of the upper layer's state machine (PS3.8 section 9.2).
AWAITING_REQUEST, AWAITING_ANSWER, DATA_TRANSFER, INVALID_PDU = "Sta2", "Sta3", "Sta6", "Evt19"
RELEASE_REQUESTED = "Evt12"

# The reasons of an A-ASSOCIATE-RJ, as (result, source, diagnostic).
UNKNOWN_CALLER, TOO_MANY = (1, 1, 3), (2, 3, 2)

# The first that a sender offers wins. Explicit VR keeps private elements readable, and a sender
# that has the choice must never be made to compress with loss.
_PREFERRED = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
]
TRANSFER_SYNTAXES = list(dict.fromkeys([*_PREFERRED, *ALL_TRANSFER_SYNTAXES]))


@lru_cache(maxsize=512)
def _context(sop_class: str) -> PresentationContext:
    return build_context(sop_class, TRANSFER_SYNTAXES)


def _supported_contexts(proposed: list[PresentationContext]) -> list[PresentationContext]:
    """The contexts to support for a sender. Refusing a private class would end many senders' transfer."""
    asked = {str(context.abstract_syntax) for context in proposed}
    return [
        _context(sop_class)
        for sop_class in asked
        if sop_class in KNOWN_CLASSES or sop_class.startswith(STORAGE_ROOT) or is_private(sop_class)
    ]


class _Socket(AssociationSocket):
    """Handles P-DATA with blocking reads, and leaves every other PDU to pynetdicom."""

    def __init__(self, assoc: Association, connection: socket.socket, messages: Messages) -> None:
        super().__init__(assoc, client_socket=connection)
        self._connection, self.messages = connection, messages
        self._buffer = memoryview(bytearray())
        self._header = b""
        self.ended = threading.Event()

    @property
    def ready(self) -> bool:
        if self.assoc.dul.state_machine.current_state != DATA_TRANSFER:
            return super().ready
        try:
            while True:
                header = bytes(self._read(PDU_HEADER.size))
                kind, length = PDU_HEADER.unpack(header)
                if kind != P_DATA:
                    self._header = header
                    return True
                answer = self.messages.take(self._read(length))
                if answer:
                    self._connection.sendall(answer)
        except ValueError as error:
            log.warning("%s broke the DICOM protocol: %s", self.messages.origin, error)
            self.event_queue.put(INVALID_PDU)
        except OSError as error:
            log.warning("Lost %s: %s", self.messages.origin, error)
            self.close()
        return False

    def recv(self, nr_bytes: int) -> bytearray:
        header, self._header = self._header, b""
        return bytearray(header or self._read(nr_bytes))

    def _read(self, count: int) -> memoryview:
        """The next bytes, valid until the next call."""
        if count > 16 * MAX_PDU_BYTES:
            raise ConnectionError(f"it announced a PDU of {count} bytes")
        if count > len(self._buffer):
            self._buffer = memoryview(bytearray(count))
        missing = self._buffer[:count]
        while missing:
            if hasattr(socket, "TCP_QUICKACK"):
                # A sender that leaves Nagle's algorithm on would wait 40 ms an object for a delayed ACK.
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            received = self._connection.recv_into(missing)
            if not received:
                raise ConnectionError("it closed the connection")
            missing = missing[received:]
        return self._buffer[:count]


class _Connection(RequestHandler):
    """Runs in a thread of its own. An association is set up only once the peer has sent something."""

    server: "Receiver"

    def handle(self) -> None:
        try:
            if self._wait_for_data():
                self._associate()
        finally:
            self.server.silent.pop(self.request, None)
            self.request.close()

    def _wait_for_data(self) -> bool:
        try:
            self.request.settimeout(self.server.options.timeout_seconds)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not isinstance(self.request, ssl.SSLSocket):
                return bool(self.request.recv(1, socket.MSG_PEEK))
            self.request.do_handshake()
        except OSError as error:
            if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
                log.warning("TLS with %s failed: %s", self.client_address[0], error.reason)
            return False
        return True

    def _associate(self) -> None:
        assoc = self._create_association()
        assoc.dul.event_queue.get()  # pynetdicom's socket reported the connection, and ours will too
        messages = self.server.messages(assoc)
        assoc.dul.socket = _Socket(assoc, self.request, messages)
        assoc.network_timeout = None  # the socket has the timeout
        assoc.start()
        assoc.join()
        assoc.dul.join()
        messages.end(released=False)
        self.server.admitted.discard(assoc)


class Receiver(ThreadedAssociationServer):
    """The DICOM server. Call `serve_forever` to accept senders. `report` gets each C-STORE's status."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, options: Dicom, spool: Spool, report: Callable[[Status], None]) -> None:
        self.options, self._spool, self._report = options, spool, report
        self.tls = tls_context(options.tls, server=True) if options.tls else None
        self.admitted: set[Association] = set()
        # The connections that have not asked for an association yet, oldest first.
        self.silent: dict[socket.socket, None] = {}
        self._admission = threading.Lock()
        self._associations = Associations(spool)
        self._associations.recover()
        entity = AE(options.ae_title)
        entity.maximum_pdu_size = MAX_PDU_BYTES
        entity.maximum_associations = 2**31  # `_admit` keeps the limit, and leaves silent connections out
        entity.acse_timeout = entity.network_timeout = options.timeout_seconds
        handlers: list[Any] = [
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_ESTABLISHED, self._sleep_until_ended),
            (evt.EVT_FSM_TRANSITION, self._on_state_change),
        ]
        # No contexts here: pynetdicom would deep-copy all of them for each association.
        address = (options.host, options.port)
        super().__init__(entity, address, options.ae_title, [], None, handlers, _Connection)

    def messages(self, assoc: Association) -> Messages:
        transfer = Transfer(self._associations)
        return Messages(assoc, self._spool, transfer, self.options.max_object_mb * MEGABYTE, self._report)

    def server_bind(self) -> None:
        assert self.socket is not None
        self.socket.settimeout(self.options.timeout_seconds)
        bind_alone(self.socket, (self.options.host, self.options.port))
        self.server_address = self.socket.getsockname()

    def shutdown(self) -> None:
        BaseServer.shutdown(self)
        self.server_close()

    def get_request(self) -> tuple[socket.socket, Any]:
        """Accept a connection, and drop the oldest silent ones so that they cannot keep senders out.

        The TLS handshake is left to the connection's own thread.
        """
        connection, address = super().get_request()
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.silent[connection] = None
        for oldest in list(self.silent)[:-MAX_SILENT_CONNECTIONS]:
            self.silent.pop(oldest, None)
            with suppress(OSError):
                socket.socket.shutdown(oldest, socket.SHUT_RDWR)
        return connection, address

    def _allows(self, ae_title: str, host: str) -> bool:
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return not self.options.allowed_senders or any(
            sender.ae_title in (None, ae_title) and (sender.host is None or address in sender.host)
            for sender in self.options.allowed_senders
        )

    def _admit(self, event: Any) -> None:
        """Accept or reject a request. Contexts are offered last, so after an error nothing can be sent."""
        assoc = event.assoc
        request = assoc.requestor.primitive
        caller, host = request.calling_ae_title, assoc.requestor.address
        self.silent.pop(assoc.dul.socket.socket, None)
        with self._admission:
            if not self._allows(caller, host):
                refusal, why = UNKNOWN_CALLER, "it is not in `allowed_senders`"
            elif len(self.admitted) >= self.options.max_associations:
                refusal, why = TOO_MANY, "`max_associations` are open"
            else:
                self.admitted.add(assoc)
                assoc.acceptor.supported_contexts = _supported_contexts(
                    request.presentation_context_definition_list
                )
                return
        log.warning("Rejected %r at %s: %s", caller, host, why)
        assoc.acse.send_reject(*refusal)
        assoc.kill()

    @staticmethod
    def _sleep_until_ended(event: Any) -> None:
        """Keep the association's own thread from polling until there is a release or an abort to handle."""
        while event.assoc.dul.is_alive() and not event.assoc.dul.socket.ended.wait(1):
            pass

    def _on_state_change(self, event: Any) -> None:
        if event.current_state == DATA_TRANSFER != event.next_state:
            self.admitted.discard(event.assoc)
            event.assoc.dul.socket.messages.end(released=event.fsm_event == RELEASE_REQUESTED)
            event.assoc.dul.socket.ended.set()
        elif event.current_state == AWAITING_REQUEST and event.next_state != AWAITING_ANSWER:
            event.assoc.dul.to_user_queue.put(None)  # or its thread would wait out the timeout
