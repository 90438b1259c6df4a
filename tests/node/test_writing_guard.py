"""What every request that may change the node must pass."""

import httpx
import pytest
from starlette.responses import PlainTextResponse

from radharm_daemon.config import Node
from radharm_daemon.web.server import serving

TOKEN = "a token of some length"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def test_writing_needs_the_token_and_the_pages_own_origin():
    options = Node(web={"port": 0, "token": TOKEN, "writable": True})
    with (
        serving(PlainTextResponse(""), options) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert [client.post(path).status_code for path in ("/", "/healthz", "/?token=no")] == [401] * 3
        assert client.post("/", headers=BEARER).status_code == 200
        client.get("/", params={"token": TOKEN}, headers={"Accept": "text/html"})
        for headers, status in (
            ({"Origin": url.rstrip("/")}, 200),
            ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Sec-Fetch-Site": "cross-site", **BEARER}, 403),
        ):
            assert client.post("/", headers=headers).status_code == status, headers


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_a_page_is_read_only_by_default(method):
    with serving(PlainTextResponse(""), Node(web={"port": 0, "token": TOKEN})) as url:
        refused = httpx.request(method, url, headers=BEARER, trust_env=False)
    assert (refused.status_code, "node.web.writable" in refused.text) == (403, True)
