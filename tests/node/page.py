"""The status page of a bench's node."""

import html
import re
from contextlib import contextmanager

import httpx

from radharm_daemon.web.live_config import LiveConfig
from radharm_daemon.web.pages import Pages
from radharm_daemon.web.server import serving
from radharm_daemon.web.token import page_token, sign_in_link
from radharm_daemon.web.uploads import Uploads


@contextmanager
def page_of(bench, signed_in=True):
    """Yield a client for the page. `client.link` signs a browser in."""
    options = bench.config.node
    live, uploaded = LiveConfig(bench.config, bench.routes, bench.folder / "node.yaml"), [0, 0]
    pages = Pages(live, bench.engine.troubles, [7, 1], uploaded)
    uploads = Uploads(live, pages.render, bench.spool, bench.engine._wakeup, uploaded)
    headers = {"Authorization": f"Bearer {page_token(options)}"} if signed_in else {}
    with (
        serving(pages.app(*uploads.routes()), options) as url,
        httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client,
    ):
        client.link = sign_in_link(options, url)
        yield client


def buttons(response):
    """The address that each button of a page posts to, by its label."""
    found = re.findall(r'formaction="(.*?)">(.*?)<', response.text)
    return {label: html.unescape(address) for address, label in found}
