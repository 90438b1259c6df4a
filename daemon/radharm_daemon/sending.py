"""Opening an association as a sender."""

import socket
import ssl
from contextlib import suppress
from typing import Any

from pynetdicom import AE
from pynetdicom.association import Association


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
