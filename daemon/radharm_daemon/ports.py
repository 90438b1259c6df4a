"""Binding a port so that no other program shares it."""

import errno
import socket
import sys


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
