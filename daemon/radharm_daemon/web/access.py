"""Deciding who may see the page, and who may change the node through it."""

import base64
import hmac
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import quote, urlencode, urlsplit

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from radharm_daemon.config import Web, is_loopback

READING_METHODS = {"GET", "HEAD"}


def _is_from_another_site(request: Request) -> bool:
    """Whether a browser sends this for another origin's page, to which it lends its cookie and password."""
    headers = request.headers
    if "sec-fetch-site" in headers:  # browsers send it only over TLS and to loopback
        return headers["sec-fetch-site"] != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]


class AccessControl:
    """Checks the Host header, so that another site's page cannot read this one, and then the token.

    The token may come as a bearer token, as a password, or as `?token=` in the address. A browser that
    brings it in the address gets a cookie, and is sent on to the address without it.
    Any method but GET and HEAD also needs `writable`, and must not come from another site's page.
    """

    def __init__(self, app: ASGIApp, options: Web, token: str) -> None:
        self._app, self._options, self._token = app, options, token.encode()
        own = [] if is_loopback(options.host) else [options.host, socket.gethostname()]
        self._names = {name.lower() for name in ("localhost", *own, *options.allowed_hosts)}
        # The metrics are open only without a configured token, which is allowed only on loopback.
        self._open_paths = {"/healthz"} if options.token else {"/healthz", "/metrics"}
        # A browser shares cookies between ports, so two nodes on one machine need different names.
        self._cookie_name = f"radharm-{self._derived('name')[:8]}"
        self._cookie_value = self._derived("value")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answer(Request(scope))(scope, receive, send)

    def _answer(self, request: Request) -> ASGIApp:
        if not self._known_host(request.headers.get("host", "")):
            return PlainTextResponse("This host name is not in `node.web.allowed_hosts`.\n", 400)
        if request.method not in READING_METHODS:
            return self._answer_writer(request)
        if self._has_token_in_address(request):
            is_browser = "text/html" in request.headers.get("accept", "")
            return self._sign_in(request) if is_browser else self._app
        if request.scope["path"] in self._open_paths or self._has_cookie(request) or self._has_token(request):
            return self._app
        return self._refusal()

    def _answer_writer(self, request: Request) -> ASGIApp:
        if _is_from_another_site(request):
            return PlainTextResponse("Another site's page may not change this node.\n", 403)
        if not (self._has_cookie(request) or self._has_token(request) or self._has_token_in_address(request)):
            return self._refusal()
        if not self._options.writable:
            advice = "This node's page is read-only. Set `node.web.writable: true` and restart the node.\n"
            return PlainTextResponse(advice, 403)
        return self._app

    def _derived(self, purpose: str) -> str:
        return hmac.digest(self._token, f"cookie {purpose}".encode(), "sha256").hex()

    def _known_host(self, header: str) -> bool:
        with suppress(ValueError):
            host = urlsplit(f"//{header}").hostname or ""
            return host in self._names or ip_address(host).is_loopback or not is_loopback(self._options.host)
        return False

    def _has_cookie(self, request: Request) -> bool:
        given = request.cookies.get(self._cookie_name, "")
        return hmac.compare_digest(given.encode(), self._cookie_value.encode())

    def _has_token_in_address(self, request: Request) -> bool:
        return hmac.compare_digest(request.query_params.get("token", "").encode(), self._token)

    def _has_token(self, request: Request) -> bool:
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        given = text.encode("latin-1")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(given).partition(b":")[2]
        return hmac.compare_digest(given, self._token)

    def _sign_in(self, request: Request) -> Response:
        address = "/" + quote(request.scope["path"].lstrip("/"))
        others = [(name, value) for name, value in request.query_params.multi_items() if name != "token"]
        if others:
            address += f"?{urlencode(others)}"
        response = RedirectResponse(address, 303)
        response.set_cookie(self._cookie_name, self._cookie_value, httponly=True, samesite="lax")
        return response

    def _refusal(self) -> Response:
        if self._options.token is None:
            advice = "To sign in, open the link that `radharm status` prints.\n"
            return PlainTextResponse(advice, 401, {"WWW-Authenticate": 'Bearer realm="radharm"'})
        challenge = {"WWW-Authenticate": 'Basic realm="radharm", charset="UTF-8"'}
        return PlainTextResponse("Give the token as the password, or as a bearer token.\n", 401, challenge)
