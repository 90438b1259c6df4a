"""The page, its downloads, the metrics and `export` tell the same, whatever has changed."""

import copy
import io
import re

import pandas as pd
import pytest

import radharm
from radharm_daemon.launch import launch
from radharm_daemon.monitor.overview import status
from radharm_daemon.outputs.export import export
from radharm_daemon.outputs.pseudonyms import pseudonymised
from radharm_daemon.web.token import page_token
from tests.node.page import page_of
from tests.node.support import model_route, patients, write_config

FEATURE = "original_glcm_Contrast"
JOIN = {"table": "clinical.csv", "key": "patient_id"}


def downloaded(client, query=""):
    return pd.read_csv(io.StringIO(client.get(f"/export.csv?{query}").raise_for_status().text))


def write_ages(folder, ages):
    rows = "".join(f"SIM-{number + 1:03d},{age}\n" for number, age in ages.items())
    (folder / "clinical.csv").write_text(f"patient_id,age\n{rows}")


@pytest.fixture
def by_age(bench, cohort):
    """The config of a node whose model needs each patient's age from clinical.csv."""
    write_ages(bench.folder, {number: 40 + number * 7 % 30 for number in range(12)})
    corrector = {"use": "combat", "batch": ["acq_kernel"], "covariates": ["age"]}
    join = JOIN | {"table": str(bench.folder / "clinical.csv")}
    model = radharm.fit(
        cohort / "raw.csv", {"join": join, "exclude": ["*_shape_*"], "correctors": [corrector]}
    )
    model.save(bench.folder / "model.rhm")
    return {"join": JOIN, "routes": [model_route(bench.folder)]}


def agreed(bench, client):
    """The export, after checking every other view against it."""
    table = export(bench.folder / "node.yaml")
    for row in table.to_dict("records"):
        refused = row["status"].startswith("not corrected")
        page = client.get(f"/results/{row['result_id']}").text.replace("<wbr>", "")
        shown = re.search(rf'{FEATURE}</td><td class="figure">[^<]*</td><td class="figure">([^<]*)', page)[1]
        assert shown == ("" if refused else f"{row[FEATURE]:.6g}")
        assert (">harmonized<" in page) == (row["status"] == "ok")
        own = downloaded(client, f"result={row['result_id']}").iloc[0]
        assert (own["status"], own[FEATURE]) == (row["status"], pytest.approx(row[FEATURE], nan_ok=True))
    refused = table["status"].str.startswith("not corrected").sum()
    assert f"radharm_results_uncorrected {refused}.0" in client.get("/metrics").text
    assert client.get("/").text.count(">harmonized<") == (table["status"] == "ok").sum()
    assert bench.status()["uncorrected"] == refused
    return table


def test_all_views_follow_the_clinical_table_the_model_and_the_config(bench, cohort, by_age):
    bench.start(**by_age).receive(patients(1, 20))
    with page_of(bench) as client:
        first = agreed(bench, client)
        assert first["status"].tolist() == ["ok", "not corrected: age is missing"]
        assert 'id="changed"' not in client.get("/results/1").text + client.get("/results/2").text
        assert "Outside the calibration" not in client.get("/").text

        (bench.folder / "clinical.csv").write_text("patient_id,age\nSIM-002,47\nSIM-021,50\nSIM-021,60\n")
        assert agreed(bench, client)["status"].tolist() == first["status"].tolist()

        (bench.folder / "clinical.csv").unlink()
        assert agreed(bench, client)["status"].str.startswith("not corrected").all()

        write_ages(bench.folder, {1: 65, 20: 50})
        second = agreed(bench, client)
        assert second["status"].tolist() == ["ok", "ok"]
        assert second[FEATURE][0] != first[FEATURE][0]
        assert 'id="changed"' in client.get("/results/1").text

        (bench.folder / "model.rhm").write_bytes((cohort / "model.rhm").read_bytes())
        assert agreed(bench, client)[FEATURE][0] != second[FEATURE][0]

        write_config(bench.folder, routes=[{"name": "lung"}])
        assert "Harmonized" not in client.get("/results/1").text
        assert "harmonized_by" not in downloaded(client, "result=1")

        (bench.folder / "node.yaml").write_text("routes: [")
        assert "cannot be brought up to date" in client.get("/").text
        assert client.get("/export.csv").status_code == 500


def test_a_running_node_follows_the_clinical_table_and_logs_no_patient(bench, by_age):
    bench.start(**by_age).receive(patients(1, 20))
    bench.close()
    config, log = bench.folder / "node.yaml", bench.folder / "log"
    with log.open("w") as stream, launch(config, stream) as node:
        assert (node.address.url.count("?"), status(config)["uncorrected"]) == (0, 1)
        write_ages(bench.folder, {1: 65, 20: 50, 30: 60})
        node.wait_for(lambda: status(config)["uncorrected"] == 0)
    assert "SIM-" not in log.read_text()
    assert page_token(bench.config.node) not in log.read_text()


def test_a_superseded_result_downloads_marked(bench):
    *images, mask = patients(0)
    bench.start().receive([*images, mask])
    edited = copy.deepcopy(mask)
    del edited.ROIContourSequence[0].ContourSequence[0]
    bench.receive([edited])
    with page_of(bench) as client:
        for query in ("result=1", "result=1&raw"):
            old = downloaded(client, query).iloc[0]
            assert (old["status"].partition(":")[0], old["why_ended"]) == ("superseded", "superseded")
            assert "radharm-1-superseded" in client.get(f"/export.csv?{query}").headers["content-disposition"]
        assert downloaded(client, "result=2")["status"].tolist() == ["ok"]


def test_a_mistyped_result_downloads_nothing(bench):
    bench.start().receive(patients(0))
    with page_of(bench) as client:
        for text, code in {
            "abc": 400,
            "": 400,
            "-1": 400,
            "1.0": 400,
            "0": 404,
            "2": 404,
            "9" * 40: 404,
        }.items():
            assert client.get("/export.csv", params={"result": text}).status_code == code


@pytest.mark.parametrize("clinical", ["SIM-002,50\n", "SIM-002,50\nSIM-021,50\nSIM-021,60\n"])
def test_pseudonymised_tables_hold_no_id_path_date_or_description(bench, by_age, clinical):
    (bench.folder / "key").write_text("a secret of some length")
    (bench.folder / "clinical.csv").write_text(f"patient_id,age\nOTHER-7,44\n{clinical}")
    bench.start({"pseudonym_key_file": "key"}, **by_age).receive(patients(20))
    with page_of(bench) as client:
        for table in (bench.export(), downloaded(client), downloaded(client, "result=1")):
            assert table["status"][0].startswith("not corrected")
            assert not re.search("SIM-|OTHER-|study_date|series_description", table.to_csv())
            assert str(bench.folder) not in table.to_csv()


@pytest.mark.parametrize(
    ("text", "cleared"),
    [
        (
            "not corrected: patient_id 'ab-1' was not seen",
            "not corrected: patient_id '(withheld)' was not seen",
        ),
        ("not corrected: /srv/Jane Doe/a.csv: it has CD-2", "not corrected: (withheld)"),
        ("drawn in Doe Jane on 1.2.840.5", "drawn in (withheld) on (withheld)"),
        ("acq_kernel/acq_kvp 'B30f / 120' is 1.5 mm off", "acq_kernel/acq_kvp 'B30f / 120' is 1.5 mm off"),
    ],
)
def test_whatever_a_plugin_quotes_in_a_status_or_note_is_withheld(text, cleared):
    row = {"patient_id": "AB-1", "roi_name": "GTV [Doe Jane]", "T2_series_description": "Doe"}
    row["T2_study_date"] = "2000-01-01"
    table = pseudonymised(pd.DataFrame([row | {"status": text, "notes": text}]), b"k" * 16)
    assert table.columns.tolist() == ["patient_id", "roi_name", "status", "notes"]
    assert (table["status"][0], table["notes"][0]) == (cleared, cleared)


def test_pseudonymised_wide_tables_hold_no_date_or_description_of_a_sequence(bench):
    datasets = patients(0)
    for dataset in datasets:
        dataset.SeriesDescription = "Jane Doe"
    wide = {"wide": True, "sequences": {"T2": {"match": {"Modality": "CT"}}}}
    bench.start(**wide).receive(datasets)
    bench.outwait()
    assert bench.export()["T2_series_description"].tolist() == ["Jane Doe"]
    (bench.folder / "key").write_text("a secret of some length")
    with page_of(bench.start({"pseudonym_key_file": "key"}, **wide)) as client:
        for table in (bench.export(), bench.export(history=True), downloaded(client)):
            assert f"T2_{FEATURE}" in table
            assert not re.search("Jane Doe|2000-01-01|study_date|series_description", table.to_csv())
