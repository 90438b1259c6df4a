"""Serving the page from a thread, to those who may see it."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from radharm_daemon.config import Node, Web
from radharm_daemon.core import InputError, say
from radharm_daemon.network import bind_alone, is_port_taken
from radharm_daemon.web.access import AccessControl
from radharm_daemon.web.token import page_token, sign_in_link

log = logging.getLogger(__name__)

DEFAULT_PORT = 8080
SECURITY_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'none'; img-src 'self' data:; style-src 'self'; form-action 'self'; "
        "script-src 'self'; connect-src 'self'; frame-ancestors 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    # With `no-referrer`, a browser would give the origin of the page's own forms as `null`.
    ("Referrer-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
]


def _listen(options: Web) -> socket.socket:
    def bind(port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        # asyncio turns off Nagle's algorithm, which delays an answer by 40 ms, only if the protocol is named.
        listener = socket.socket(family, proto=socket.IPPROTO_TCP)
        try:
            if family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            bind_alone(listener, (options.host, port))
            listener.listen()
        except OSError:
            listener.close()
            raise
        return listener

    port = DEFAULT_PORT if options.port is None else options.port
    try:
        return bind(port)
    except OSError as error:
        if options.port is None and is_port_taken(error):
            log.warning(
                "Port %d is in use, so the status page takes another. `node.web.port` fixes one.", port
            )
            return bind(0)
        raise InputError(
            f"Cannot show the status page on {options.host}:{port}: {error.strerror}."
        ) from error


@contextmanager
def serving(app: ASGIApp, options: Node) -> Iterator[str]:
    """Serve for the length of the block, which gets the page's address.

    The link that signs in is printed only to a terminal: any other output may be a log or a journal.
    """
    settings = uvicorn.Config(
        AccessControl(app, options.web, page_token(options)),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        headers=SECURITY_HEADERS,
        limit_concurrency=128,
        # httpx reuses a connection for 5 s and aiohttp for 15 s. Closing one just then would fail an upload.
        timeout_keep_alive=20,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(settings)
    with _listen(options.web) as listener:
        host, port = listener.getsockname()[:2]
        if ip_address(host).is_unspecified:
            host = socket.gethostname()
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        try:
            if sys.stdout and sys.stdout.isatty():
                say(f"Open the status page: {sign_in_link(options, url)}")
            yield url
        finally:
            server.should_exit = True
            thread.join(5)
