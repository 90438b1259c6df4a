"""The token that a node makes for itself."""

import logging
import sys

import pytest

import radharm
from radharm_daemon.web.token import page_token
from tests.node.page import page_of
from tests.node.support import patients
from tests.support import assert_private


def test_by_default_only_the_health_check_and_the_metrics_are_open(bench):
    bench.start().receive(patients(0))
    with page_of(bench, signed_in=False) as client:
        for path in ("/", "/results/1", "/results/1/0.png", "/cases/done", "/export.csv", "/?token=wröng"):
            refused = client.get(path)
            assert (refused.status_code, "radharm status" in refused.text) == (401, True)
        for path in ("/healthz", "/metrics"):
            answer = client.get(path)
            assert (answer.status_code, "SIM-" in answer.text) == (200, False)
        assert "SIM-001" in client.get(client.link).text
        signed_in = client.get(f"{client.link}&patient=a+b", headers={"Accept": "text/html"})
        assert signed_in.headers["location"] == "/?patient=a+b"
        assert page_token(bench.config.node) not in signed_in.headers["set-cookie"]
        assert client.get("/results/1/0.png").status_code == 200


def test_the_token_is_private_lasts_and_is_never_empty(bench):
    token, file = page_token(bench.start().config.node), bench.state / "token"
    assert_private(file)
    assert page_token(bench.start().config.node) == token
    file.write_text("\n")
    with pytest.raises(radharm.InputError, match="Delete it"):
        page_token(bench.config.node)
    file.unlink()
    assert page_token(bench.config.node) != token


@pytest.mark.parametrize("terminal", [True, False])
def test_the_link_is_printed_to_a_terminal_only(bench, terminal, capsys, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "uvicorn")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    with page_of(bench.start()) as client:
        client.get(client.link)
    printed, token = capsys.readouterr(), page_token(bench.config.node)
    assert (client.link in printed.out, token in printed.out) == (terminal, terminal)
    assert token not in printed.err + caplog.text
