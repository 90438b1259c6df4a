"""Routes, models, augmenters, exports and retention."""

import copy
import dataclasses
import math
import sqlite3

import pytest

import radharm
from radharm.config import load_config
from radharm.simulation import SCANNERS
from radharm_daemon import cli as commands
from radharm_daemon.commands.retry import retry
from radharm_daemon.config import Dicom
from radharm_daemon.state import results
from radharm_daemon.work.routes import load_routes
from tests.node.support import assert_same_rows, free_port, model_route, patients, sr_output
from tests.support import run_cli

MEAN = "original_firstorder_Mean"
DAY = 86400


def command_line(cohort, count, config=None):
    return radharm.extract(
        [cohort / "study" / f"SIM-{number + 1:03d}" for number in range(count)], config, jobs=1
    )


def test_export_is_what_apply_gives_in_the_cohort(bench, cohort):
    bench.start(routes=[model_route(cohort)]).receive(patients(0, 1))
    raw = command_line(cohort, 12)
    assert_same_rows(bench.export(), radharm.apply(cohort / "model.rhm", raw)[:2])
    assert_same_rows(bench.export(raw=True), raw[:2])


def test_a_large_export_is_built_in_pieces_to_the_same_table(bench, monkeypatch):
    datasets = patients(0, 1, 2)
    for image in datasets[9:17]:
        image.CTDIvol = 4.5
        del image.ConvolutionKernel
    bench.start().receive(datasets)
    whole = bench.export()
    monkeypatch.setattr("radharm_daemon.outputs.export.RESULTS_PER_BATCH", 1)
    assert bench.export().to_csv() == whole.to_csv()
    assert bench.export()["acq_ctdivol_mgy"].dtype == float


def test_stored_rows_come_back_exactly():
    cells = [0.1 + 0.2, 5e-324, 1.7976931348623157e308, -0.0, 2.0, 2, math.nan, -math.inf, None, "Läsion"]
    assert repr(results.unpack(results.pack([*cells, "\udce4"]))) == repr([*cells, "?"])


def test_an_unseen_kernel_is_left_empty_with_its_reason(bench, cohort):
    bench.start(routes=[model_route(cohort)])
    bench.receive(patients(0, protocol=dataclasses.replace(SCANNERS[0], kernel="BONE")))
    row = bench.export().iloc[0]
    assert row["status"].startswith("not corrected: ")
    assert "BONE" in row["status"]
    assert bench.export()[MEAN].isna().all()
    assert bench.export(raw=True)[MEAN].notna().all()
    assert [item["reason"] for item in bench.status()["attention"]] == [row["status"]]


def test_routes_match_on_tags_and_sender_and_raw_rows_are_marked(bench, cohort):
    routes = [
        model_route(cohort, match={"ConvolutionKernel": "so*"}),
        {"name": "trial", "sender": ["TRIAL"], "match": {"ManufacturerModelName": ["*B", "*C"]}},
    ]
    bench.start(routes=routes).receive(patients(0, 1))
    bench.receive(patients(3), sender="TRIAL")
    table = bench.export()
    assert table[["patient_id", "route", "status"]].to_numpy().tolist() == [
        ["SIM-001", "lung", "ok"],
        ["SIM-004", "trial", "raw: the route has no model"],
    ]
    assert table["harmonized_by"].notna().tolist() == [True, False]
    assert [item["reason"] for item in bench.status()["skipped"]] == [
        f"no route matches it: 'lung' wants ConvolutionKernel so*, and it has {SCANNERS[1].kernel!r}; "
        "'trial' wants the sender TRIAL, and it came from 127.0.0.1, SCANNER"
    ]
    assert len(bench.export(route="trial")) == 1
    with pytest.raises(radharm.InputError, match="nearest is 'trial'"):
        bench.export(route="trail")

    bench.start(routes=[*routes, {"name": "rest", "match": {"PatientID": "SIM-002"}}]).run(2)
    assert bench.export()["route"].tolist() == ["lung", "rest", "trial"]


def test_a_new_model_is_applied_without_extracting_again(bench, cohort):
    bench.start({"keep_images_days": 1}, routes=[model_route(cohort, model=None)]).receive(patients(0, 1))
    bench.clock.sleep(2 * DAY)
    bench.run(1)
    assert bench.stored_files() == []
    bench.start(routes=[model_route(cohort)]).run(1)
    expected = radharm.apply(cohort / "model.rhm", command_line(cohort, 2))
    assert_same_rows(bench.export(), expected)
    assert "2 results were made with another config or model" in bench.status()["notices"][0]

    assert retry(bench.config, outdated=True).cases == 2
    bench.run(2)
    models = bench.database.execute("SELECT model_id FROM results ORDER BY id").fetchall()
    assert [row[0] for row in models] == [None, None, *expected["harmonized_by"]]
    assert_same_rows(bench.export(), expected)
    assert bench.status()["notices"] == []


def test_results_of_other_extraction_settings_are_refused_until_redone(bench, cohort):
    bench.start(routes=[model_route(cohort, model=None, extractor={"params": {"setting": {"binWidth": 10}}})])
    bench.receive(patients(0))
    bench.start(routes=[model_route(cohort)])
    assert bench.export()["status"][0].startswith("not corrected: ")
    assert bench.export()[MEAN].isna().all()
    retry(bench.config, outdated=True)
    bench.run(2)
    assert bench.export()["status"].tolist() == ["ok"]


@pytest.mark.parametrize(
    ("routes", "kept_by"),
    [([{"name": "renamed"}], "renamed"), ([{"name": "mr", "match": {"Modality": "MR"}}], "ct")],
)
def test_a_changed_config_neither_doubles_nor_drops_a_result(bench, routes, kept_by):
    bench.start().receive(patients(0))
    bench.start(routes=routes).outwait()
    assert bench.export()["route"].tolist() == ["ct"]
    bench.receive(patients(0))
    assert bench.export()["route"].tolist() == [kept_by]


def test_results_of_a_former_route_are_marked_raw_until_they_are_moved(bench, cohort):
    bench.start().receive(patients(0, 1))
    bench.start(routes=[model_route(cohort, match={"PatientID": "SIM-001"})]).run(1)
    assert bench.export()["status"].str.startswith("raw: ").all()
    assert bench.export(raw=True)["status"].tolist() == ["ok", "ok"]
    assert "'ct' is no longer in the config, so exports give its 2 results" in bench.status()["notices"][0]
    assert retry(bench.config, outdated=True).cases == 2
    bench.run(2)
    assert bench.export()[["patient_id", "route"]].to_numpy().tolist() == [
        ["SIM-002", "ct"],
        ["SIM-001", "lung"],
    ]
    assert_same_rows(bench.export(route="lung"), radharm.apply(cohort / "model.rhm", command_line(cohort, 1)))


def test_status_says_why_no_route_matches(bench):
    routes = [{"name": "a", "match": {"StationName": "CT1"}}]
    bench.start(routes=routes).receive(patients(0))
    shown = run_cli("status", "-c", bench.folder / "node.yaml").stdout
    assert "'a' wants StationName CT1, and it has none" in shown


def test_an_export_does_not_replace_a_table_that_the_config_joins(bench):
    (clinical := bench.folder / "clinical.csv").write_text("patient_id,age\nSIM-001,60\n")
    bench.start(join=[{"table": "clinical.csv"}])
    with pytest.raises(radharm.InputError, match=r"clinical\.csv"):
        commands.export(clinical, bench.folder / "node.yaml")
    assert "age" in clinical.read_text()


def test_a_bare_allowed_sender_is_an_address_if_it_looks_like_one():
    senders = Dicom(allowed_senders=["PACS", "104", "127.0.0.1", "127.0.0.0/24"]).allowed_senders
    assert [sender.ae_title for sender in senders] == ["PACS", "104", None, None]
    assert [str(sender.host) for sender in senders[2:]] == ["127.0.0.1/32", "127.0.0.0/24"]


def test_augmenters_run_in_the_route_with_their_rows_marked(bench, cohort):
    augmenters = [
        {"use": "poisson", "exposures": [50]},
        {"use": "dafit", "copies": 1, "side_study": str(cohort / "raw.csv"), "condition": "acq_kernel"},
    ]
    bench.start(routes=[model_route(cohort, model=None, augmenters=augmenters)]).receive(patients(0))
    bench.outwait()
    config = {"augmenters": augmenters}
    table = bench.export()
    assert [str(label).split()[0] for label in table["augmentation"].fillna("real")] == [
        "real",
        "poisson",
        "dafit",
    ]
    assert_same_rows(table, radharm.augment(command_line(cohort, 1, config), config))


def test_unfitted_correctors_are_explained(bench):
    bench.start(correctors=[{"use": "combat", "batch": ["acq_kernel"]}]).run(0.1)
    assert "RAW features: ct, mr" in bench.status()["notices"][0]


def test_a_model_of_other_settings_is_refused_at_start(cohort):
    routes = load_routes(load_config({"routes": [model_route(cohort, extractor={"params": "ct-1mm-50hu"})]}))
    with pytest.raises(radharm.InputError, match=r"Route 'lung', model .*model\.rhm.*settings"):
        routes["lung"].check()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"node": {"dicom": {"host": "192.0.2.1"}}}, "needs `allowed_senders`"),
        ({"node": {"web": {"host": "192.0.2.1"}}}, "needs a `token`"),
        ({"node": {"dicom": {"ae_title": "A" * 17}}}, "1 to 16"),
        ({"routes": [{"name": "a", "match": {"Modalty": "CT"}}]}, "nearest is 'Modality'"),
        ({"routes": [{"name": "a"}, {"name": "a"}]}, "Two routes are named"),
    ],
)
def test_an_unsafe_or_mistyped_config_is_refused(config, message):
    with pytest.raises(radharm.InputError, match=message):
        load_routes(load_config(config))


def test_pseudonyms_are_stable_keyed_and_leave_no_identifier(bench, tmp_path):
    bench.start({"pseudonym_key_file": "key"}).receive(datasets := patients(0, 1))
    with pytest.raises(radharm.InputError, match="at least 16 bytes"):
        bench.export()
    (tmp_path / "key").write_text("a secret of some length\n")
    table = bench.export()
    identifiers = {
        dataset.get(name)
        for dataset in datasets
        for name in ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")
    }
    assert [text for text in identifiers if text in table.to_csv()] == []
    assert table["patient_id"].nunique() == 2
    assert table.equals(bench.export())
    (tmp_path / "key").write_text("another secret of some length")
    assert set(table["patient_id"]).isdisjoint(bench.export()["patient_id"])


def test_pseudonyms_cover_what_tells_two_masks_apart(bench, tmp_path):
    (tmp_path / "key").write_text("a secret of some length")
    *images, mask = patients(0)
    mask.StructureSetLabel = "Doe Jane"
    masks = [mask, copy.deepcopy(mask)]
    masks[1].SOPInstanceUID, masks[1].StructureSetLabel = f"{mask.SOPInstanceUID}.1", ""
    bench.start().receive(images + masks)
    assert set(bench.export()["roi_name"]) == {"GTV [Doe Jane]", f"GTV [{masks[1].SOPInstanceUID}]"}
    names = bench.start({"pseudonym_key_file": "key"}).export()["roi_name"]
    assert names.nunique() == 2
    assert names.str.fullmatch(r"GTV \[[0-9a-f]{8}\]").all()


def test_an_empty_export_needs_no_pseudonyms(bench, tmp_path):
    (tmp_path / "key").write_text("a secret of some length")
    assert bench.start({"pseudonym_key_file": "key"}).export().empty


def test_without_a_rule_no_image_is_deleted(bench):
    bench.start().receive(patients(0))
    bench.clock.sleep(10_000 * DAY)
    bench.run(2)
    assert len(bench.stored_files()) == 9


def test_retention_spares_what_is_unfinished_until_its_own_rule(bench):
    bench.start({"keep_images_days": 1, "keep_unfinished_days": 30}).receive(patients(0) + patients(1)[:-1])
    for days, files in ((0.9, 17), (0.2, 8), (30, 0)):
        bench.clock.sleep(days * DAY)
        bench.run(1)
        assert len(bench.stored_files()) == files
    bench.receive(patients(0)[-1:] + patients(1)[-1:])
    assert "send them again" in bench.reasons("waiting")[0]
    bench.receive(patients(0, 1))
    assert bench.export(history=True)["patient_id"].tolist() == ["SIM-001", "SIM-002"]


@pytest.mark.filterwarnings("ignore:The string .* person name")
def test_retention_spares_what_is_yet_to_be_delivered(bench):
    output = sr_output(free_port())
    bench.start(
        {"keep_images_days": 0, "keep_unfinished_days": 1}, routes=[{"name": "ct", "outputs": [output]}]
    )
    bench.receive(patients(0))
    bench.clock.sleep(2 * DAY)
    bench.run(1)
    assert len(bench.stored_files()) == 9


def test_a_state_folder_of_another_format_or_none_is_refused(bench, tmp_path):
    bench.start().close()
    with sqlite3.connect(bench.state / "node.sqlite") as database:
        database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(radharm.InputError, match="format version 99"):
        bench.export()
    with pytest.raises(radharm.InputError, match="No node has run"):
        retry({"node": {"state": tmp_path / "elsewhere"}})
