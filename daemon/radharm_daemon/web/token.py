"""The token that guards the status page, and the link that signs in with it."""

import secrets
from urllib.parse import urlencode

from radharm_daemon.config import Node
from radharm_daemon.core import InputError, atomic

TOKEN_FILE = "token"
SHORTEST_TOKEN = 16


def page_token(options: Node) -> str:
    """Give the configured token, or else the state folder's, which is made on first use. Never log it."""
    if options.web.token is not None:
        return options.web.token.get_secret_value()
    path = options.state / TOKEN_FILE
    if not path.exists():
        with atomic(path) as draft:
            draft.touch(mode=0o600)
            draft.write_text(secrets.token_hex(24) + "\n", encoding="utf-8")
    token = path.read_text(encoding="utf-8", errors="replace").strip()
    if len(token) < SHORTEST_TOKEN:
        raise InputError(
            f"{path} holds no token of at least {SHORTEST_TOKEN} characters. "
            "Delete it, and the node makes a new one when it starts."
        )
    return token


def sign_in_link(options: Node, url: str) -> str:
    """Give the link that opens a running node's page. A configured token is its owner's, and is left out."""
    if options.web.token is not None or not (options.state / TOKEN_FILE).exists():
        return url
    return f"{url}?{urlencode({'token': page_token(options)})}"
