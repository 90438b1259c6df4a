"""From the page's notice of an unseen protocol to a model that corrects it."""

import dataclasses
import html
import re
import shlex
from itertools import accumulate

from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.simulation import SCANNERS
from radharm.testing import example_table
from radharm_daemon.monitor.attention import shell_word
from radharm_daemon.monitor.unseen import adoption_notices
from tests.node.page import page_of
from tests.node.studies import renamed, under_a_new_uid
from tests.node.support import model_route, patients

BONE = dataclasses.replace(SCANNERS[1], kernel="BONE")


def commands_in(notice):
    # shlex would take the backslashes of a Windows path for escapes.
    commands = re.findall("<code>(.*?)</code>", notice.replace("\\", "/"))
    return [shlex.split(command)[1:] for command in commands]


def test_the_page_counts_unseen_rows_and_its_commands_adopt_them(bench, cohort, monkeypatch):
    bench.start(routes=[model_route(cohort)])
    bench.receive(patients(30, 31, 32, 33, 34, protocol=BONE) + patients(35, protocol=SCANNERS[0]))
    with page_of(bench) as client:
        page = html.unescape(client.get("/").text.replace("<wbr>", ""))
    [notice] = re.findall(r"The route 'lung' has gathered .*", page)
    export, adopt, retry = commands_in(notice)

    monkeypatch.chdir(bench.folder)
    assert CliRunner().invoke(build_app(), export).exit_code == 0
    assert CliRunner().invoke(build_app(), adopt).exit_code == 0
    model = radharm.load_model("model-adopted-1.rhm")
    rows = model.steps[0].adopted_["BONE"].rows
    assert f"gathered {rows} rows whose acq_kernel 'BONE' was not seen" in notice
    assert set(model.apply("raw.csv")["status"]) == {"ok"}

    bench.start(routes=[model_route(cohort, model=str(bench.folder / "model-adopted-1.rhm"))])
    with page_of(bench) as client:
        assert "has gathered" not in client.get("/").text
    assert "Queued 6 cases" in CliRunner().invoke(build_app(), retry).stdout

    # A second adoption must not write over the model that the route uses.
    bench.receive(patients(40, 41, 42, 43, 44, protocol=dataclasses.replace(BONE, kernel="EDGE")))
    [second] = adoption_notices(bench.database)
    assert "model-adopted-1.rhm raw.csv -o model-adopted-2.rhm`" in second


def test_no_command_is_offered_until_the_model_has_enough_patients(bench, cohort, tmp_path):
    config = {"correctors": {"use": "combat", "batch": "acq_kernel", "min_batch_size": 3}}
    radharm.fit(example_table(), config).save(tmp_path / "three.rhm")
    bench.start(routes=[model_route(cohort, model=str(tmp_path / "three.rhm"))])
    bench.receive(patients(30, 31, protocol=BONE))
    [notice] = adoption_notices(bench.database)
    assert notice.endswith(
        "'BONE' was not seen in the fit. It can be adopted once it has 3 patients; it has 2."
    )
    with page_of(bench) as client:
        assert "`" not in client.get("/").text

    bench.receive(patients(32, protocol=BONE))
    config_file = str(bench.folder / "node.yaml")
    printed = CliRunner().invoke(build_app(), ["status", "-c", config_file]).stdout
    assert f"-o raw.csv -c {shell_word(config_file)}`" in printed


def test_one_patients_rois_are_not_enough_to_adopt_from(bench, cohort):
    bench.start(routes=[model_route(cohort, rois="GTV*")])
    *images, mask = patients(30, protocol=BONE)
    masks = accumulate(
        range(4), lambda last, number: under_a_new_uid(renamed(last, f"GTV{number}")), initial=mask
    )
    bench.receive([*images, *masks])
    [notice] = adoption_notices(bench.database)
    assert "gathered 5 rows" in notice
    assert notice.endswith("once it has 5 patients; it has 1.")


def test_a_batch_that_was_too_small_in_the_fit_is_offered_once_it_has_grown(bench, cohort, tmp_path):
    table = example_table()
    table.loc[:7, "acq_kernel"] = "BONE"
    radharm.fit(table, {"correctors": {"use": "combat", "batch": "acq_kernel"}}).save(tmp_path / "two.rhm")
    bench.start(routes=[model_route(cohort, model=str(tmp_path / "two.rhm"))])
    bench.receive(patients(30, 31, 32, 33, 34, protocol=BONE))
    [notice] = adoption_notices(bench.database)
    assert "fewer than 5 subjects in the fit. To adopt it, run" in notice
