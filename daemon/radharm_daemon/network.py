"""Binding a port, DICOM TLS, and opening an association as a sender."""

import errno
import socket
import ssl
import sys
from contextlib import suppress
from typing import Any

from pynetdicom import AE
from pynetdicom.association import Association

from radharm_daemon.config import Tls
from radharm_daemon.core import InputError


def bind_alone(listener: socket.socket, address: tuple[str, int]) -> None:
    """Bind a socket that is going to listen. Raises `OSError` if another one listens there."""
    if sys.platform == "win32":
        # There, SO_REUSEADDR would let a second node bind the same port and take some of the senders.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
    else:
        # Elsewhere it only lets a restarted node ignore its closed connections.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(address)


def is_port_taken(error: OSError) -> bool:
    """Tell whether binding failed because of another program. Windows also reports that as a refusal."""
    return error.errno == errno.EADDRINUSE or (sys.platform == "win32" and isinstance(error, PermissionError))


def tls_context(files: Tls, *, server: bool) -> ssl.SSLContext:
    """TLS 1.2 or later, trusting only the configured authority."""
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    try:
        context = ssl.create_default_context(purpose, cafile=files.ca)
        context.load_cert_chain(files.certificate, files.key, password="")
    except OSError as error:
        raise InputError(
            f"TLS needs three readable PEM files, the key without a password: {files.certificate}, "
            f"{files.key} and {files.ca} ({error})."
        ) from error
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def associate(entity: AE, host: str, port: int, **options: Any) -> Association:
    """As `AE.associate`, without a delay and a race that pynetdicom's senders otherwise have."""
    assoc: Any = entity.associate(host, port, **options)
    # Nagle's algorithm would hold each object back for 40 ms.
    with suppress(OSError, AttributeError):  # the connection is already closed
        assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # On a busy machine, the thread that polls for requests can take a response and drop it.
    # A sender gets no requests, so only blocking calls may read messages.
    read = assoc.dimse.get_msg
    assoc.dimse.get_msg = lambda block=False: read(block) if block else (None, None)
    return assoc


def connect(
    entity: AE, host: str, port: int, ae_title: str, tls: ssl.SSLContext | None, timeout_seconds: float
) -> Association:
    """Associate with a peer, or raise `ConnectionError` with the cause. Check `rejected_contexts` next."""
    peer = f"{ae_title} at {host}:{port}"
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = timeout_seconds
    try:
        assoc = associate(entity, host, port, ae_title=ae_title, tls_args=(tls, host) if tls else None)
    except OSError as error:  # a host name that does not resolve
        raise ConnectionError(f"{peer} cannot be reached: {error.strerror}") from error
    if assoc.is_rejected:
        answer: Any = assoc.acceptor.primitive
        raise ConnectionError(f"{peer} rejected the association from {entity.ae_title}: {answer.reason_str}")
    if not assoc.is_established and not assoc.rejected_contexts:
        raise ConnectionError(f"{peer} cannot be reached{', or TLS with it fails' if tls else ''}")
    return assoc
