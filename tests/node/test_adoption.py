"""From the page's notice of an unseen protocol to a model that corrects it."""

import dataclasses
import html
import re
import shlex
import shutil
from itertools import accumulate

import pytest
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.simulation import SCANNERS
from radharm.testing import example_table
from radharm_daemon.core import shell_word
from radharm_daemon.monitor.unseen import adoption_notices
from tests.node.page import page_of
from tests.node.studies import MEAN, extracted, renamed, under_a_new_uid
from tests.node.support import model_route, patients

BONE = dataclasses.replace(SCANNERS[1], kernel="BONE")


def commands_in(notice):
    # shlex would take the backslashes of a Windows path for escapes.
    commands = re.findall("<code>(.*?)</code>", notice.replace("\\", "/"))
    return [shlex.split(command)[1:] for command in commands]


def test_the_page_counts_unseen_rows_and_its_commands_adopt_them(bench, cohort, monkeypatch):
    shutil.copy(cohort / "model.rhm", bench.folder)
    bench.start(routes=[model_route(bench.folder)])
    bench.receive(patients(30, 31, 32, 33, 34, protocol=BONE) + patients(35, protocol=SCANNERS[0]))
    with page_of(bench) as client:
        page = html.unescape(client.get("/").text.replace("<wbr>", ""))
    [notice] = re.findall(r"The route 'lung' has gathered .*", page)
    export, adopt, retry = commands_in(notice)

    (bench.folder / "elsewhere").mkdir()
    monkeypatch.chdir(bench.folder / "elsewhere")
    assert CliRunner().invoke(build_app(), export).exit_code == 0
    assert CliRunner().invoke(build_app(), adopt).exit_code == 0
    model = radharm.load_model(bench.folder / "model-adopted-1.rhm")
    rows = model.steps[0].adopted_["BONE"].rows
    assert f"gathered {rows} rows whose acq_kernel 'BONE' was not seen" in notice
    assert set(model.apply("raw.csv")["status"]) == {"ok"}

    bench.start(routes=[model_route(cohort, model=str(bench.folder / "model-adopted-1.rhm"))])
    with page_of(bench) as client:
        assert "has gathered" not in client.get("/").text
    assert "Queued 6 cases" in CliRunner().invoke(build_app(), retry).stdout
    bench.run(3)
    # The result of the known protocol has the same values as before, so it is not delivered again.
    versions = bench.database.execute("SELECT count(*) FROM results GROUP BY case_id ORDER BY patient_id")
    assert ([row[0] for row in versions], bench.status()["notices"]) == ([2, 2, 2, 2, 2, 1], [])

    # A second adoption must not write over the model that the route uses.
    bench.receive(patients(40, 41, 42, 43, 44, protocol=dataclasses.replace(BONE, kernel="EDGE")))
    [second] = adoption_notices(bench.database)
    assert f"raw.csv -o {shell_word(bench.folder / 'model-adopted-2.rhm')}`" in second


@pytest.mark.parametrize("in_config", [True, False], ids=["the node's join", "the model's join"])
def test_the_commands_adopt_with_pseudonyms_and_a_joined_covariate(bench, cohort, monkeypatch, in_config):
    ages = [f"SIM-{number:03},{40 + number * 7 % 31}" for number in range(1, 40)]
    (bench.folder / "ages.csv").write_text("patient_id,age\n" + "\n".join(ages))
    (bench.folder / "key").write_text("0123456789abcdef")
    join = {"join": {"table": str(bench.folder / "ages.csv")}}
    combat = {"use": "combat", "batch": "acq_kernel", "covariates": ["age"]}
    model = radharm.fit(cohort / "raw.csv", {"correctors": combat, **join})
    model.save(bench.folder / "model.rhm")
    bench.start(
        {"pseudonym_key_file": "key"}, routes=[model_route(bench.folder)], **join if in_config else {}
    )
    datasets = patients(30, 31, 32, 33, 34, protocol=BONE)
    bench.receive(datasets)
    monkeypatch.chdir(bench.folder)
    with page_of(bench) as client:
        page = html.unescape(client.get("/").text.replace("<wbr>", ""))
    for command in commands_in(re.search(r"The route 'lung' has gathered .*", page)[0])[:2]:
        assert CliRunner().invoke(build_app(), command).exit_code == 0
    assert "SIM-" not in (bench.folder / "raw.csv").read_text()
    raw = extracted(bench.folder, datasets)
    expected = model.adopt(raw).apply(raw)[MEAN].tolist()
    assert radharm.apply("model-adopted-1.rhm", raw)[MEAN].tolist() == pytest.approx(expected, rel=1e-9)


def test_an_roi_with_a_comma_in_its_name_counts_once(bench, cohort):
    *images, mask = patients(30, protocol=BONE)
    bench.start(routes=[model_route(cohort, rois="GTV*")]).receive([*images, renamed(mask, "GTV, primary")])
    assert "gathered 1 row " in adoption_notices(bench.database)[0]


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
