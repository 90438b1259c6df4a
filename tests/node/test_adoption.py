"""From the page's notice of an unseen protocol to a model that corrects it."""

import dataclasses
import html
import re
import shlex

from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.simulation import SCANNERS
from tests.node.page import page_of
from tests.node.support import model_route, patients

BONE = dataclasses.replace(SCANNERS[1], kernel="BONE")


def test_the_page_counts_unseen_rows_and_its_commands_adopt_them(bench, cohort, monkeypatch):
    bench.start(routes=[model_route(cohort)])
    bench.receive(patients(30, 31, 32, 33, 34, protocol=BONE) + patients(35, protocol=SCANNERS[0]))
    with page_of(bench) as client:
        page = html.unescape(client.get("/").text)
    [notice] = re.findall(r"The route 'lung' has gathered .*", page)
    export, adopt = (shlex.split(command)[1:] for command in re.findall("<code>(.*?)</code>", notice))

    monkeypatch.chdir(bench.folder)
    (bench.folder / "now.yaml").write_text(bench.config.to_yaml())
    assert CliRunner().invoke(build_app(), [*export, "-c", "now.yaml"]).exit_code == 0
    assert CliRunner().invoke(build_app(), adopt).exit_code == 0
    model = radharm.load_model("adopted.rhm")
    rows = model.steps[0].adopted_["BONE"].rows
    assert f"gathered {rows} rows whose acq_kernel 'BONE' was not seen" in notice
    assert set(model.apply("raw.csv")["status"]) == {"ok"}

    bench.start(routes=[model_route(cohort, model=str(bench.folder / "adopted.rhm"))])
    with page_of(bench) as client:
        assert "has gathered" not in client.get("/").text
