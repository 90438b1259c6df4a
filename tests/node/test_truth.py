"""What a result is made from, and what the node does when that is no longer true."""

import copy
import logging
import os
from contextlib import closing

import pytest

import radharm
from radharm_daemon.commands.dismiss import dismiss
from radharm_daemon.commands.retry import retry
from radharm_daemon.intake.associations import Associations, Transfer
from radharm_daemon.intake.folders import watcher
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.launch import launch
from radharm_daemon.monitor.overview import status
from radharm_daemon.outputs.export import export
from radharm_daemon.work.arrivals.versions import admit
from radharm_daemon.work.planning import cases
from tests.node.bench import encoded
from tests.node.studies import (
    MEAN,
    as_mr,
    brighter,
    current_reports,
    extracted,
    listed_series,
    of_patient,
    renamed,
    sibling_of,
    study,
    under_a_new_uid,
    with_stale_references,
)
from tests.node.support import (
    assert_same_rows,
    associate,
    model_route,
    pacs,
    patients,
    sr_output,
    storescu,
    write_config,
)
from tests.support import run_cli

DAY = 86400


@pytest.fixture
def reports(bench):
    """What a PACS has got. The node is started with a route to it."""
    with pacs() as (port, received):
        bench.routes_to_pacs = [{"name": "all", "outputs": [sr_output(port)]}]
        bench.start(routes=bench.routes_to_pacs)
        yield received


def transfer(bench, datasets):
    """An association that has delivered the datasets, and is still open."""
    associations = Associations(bench.spool)
    associations.recover()
    opened = Transfer(associations)
    for dataset in datasets:
        opened.add_series(dataset.SeriesInstanceUID)
    bench.receive(datasets)
    return opened


def test_a_node_that_has_yet_to_notice_the_end_of_a_transfer_is_not_idle(bench):
    images, mask = study()
    transfer(bench.start(), [with_stale_references(mask), *as_mr(images)]).end(whole=True)
    assert (bench.reasons("waiting"), bench.status()["idle"]) == ([cases.STILL_SENDING], False)
    bench.outwait()
    assert (len(bench.export()), bench.status()["idle"]) == (1, True)


def test_a_mask_waits_for_its_own_series_and_not_a_sibling(bench, reports):
    images, mask = study()
    bench.receive([mask, *sibling_of(images)])
    bench.outwait()
    assert bench.export().empty
    assert any("pair_by_frame_of_reference" in reason for reason in bench.reasons("waiting"))
    bench.receive(images)
    bench.outwait()
    assert bench.export(history=True)["series_uid"].tolist() == [images[0].SeriesInstanceUID]
    assert len(reports) == 1


def test_pairing_by_frame_needs_the_key_and_gives_way_to_the_named_series(bench, reports):
    images, mask = study()
    sibling = sibling_of(images)
    bench.receive([mask, *sibling])
    bench.start({"pair_by_frame_of_reference": True}, routes=bench.routes_to_pacs).run(1)
    bench.outwait()
    assert bench.export()["series_uid"].tolist() == [sibling[0].SeriesInstanceUID]
    bench.receive(images)
    bench.outwait()
    assert bench.export()["series_uid"].tolist() == [images[0].SeriesInstanceUID]
    assert (len(reports), current_reports(reports)) == (2, reports[1:])


def test_even_with_the_key_a_mask_stays_in_its_study(bench):
    images, mask = study()
    sibling = sibling_of(images)
    for image in sibling:
        image.StudyInstanceUID += ".1"
    bench.start({"pair_by_frame_of_reference": True}).receive([mask, *sibling])
    bench.outwait()
    assert bench.export().empty


def test_a_series_waits_while_its_association_is_open(bench, tmp_path):
    images, mask = study()
    opened = transfer(bench.start(), [with_stale_references(mask), *as_mr(images)[:-1]])
    bench.outwait()
    assert bench.reasons("waiting") == [cases.STILL_SENDING]
    bench.receive(images[-1:])
    opened.end(whole=True)
    bench.outwait()
    assert len(bench.export(history=True)) == 1
    assert_same_rows(bench.export(), extracted(tmp_path, [*images, mask]))


@pytest.mark.parametrize(("mask_lists_images", "next_image"), [(True, 0), (False, 0), (True, 6)])
def test_one_more_image_does_not_make_up_for_a_broken_transfer(
    bench, tmp_path, mask_lists_images, next_image
):
    images, mask = study()
    if not mask_lists_images:
        with_stale_references(mask)
    transfer(bench.start(), [mask, *as_mr(images)[:6]]).end(whole=False)
    bench.outwait()
    transfer(bench, [images[next_image]]).end(whole=True)
    bench.outwait()
    assert bench.reasons("waiting") == [cases.BROKEN_OFF]
    transfer(bench, images[6:]).end(whole=True)
    bench.outwait()
    assert_same_rows(bench.export(history=True)[list(bench.export())], extracted(tmp_path, [*images, mask]))


@pytest.mark.parametrize("remedy", ["resend", "retry"])
def test_a_series_that_broke_off_waits_for_a_resend_or_a_word(bench, remedy):
    images, mask = study()
    transfer(bench.start(), [with_stale_references(mask), *as_mr(images)[:-1]]).end(whole=False)
    bench.outwait()
    bench.start().outwait()
    assert bench.reasons("waiting") == [cases.BROKEN_OFF]
    if remedy == "resend":
        transfer(bench, images).end(whole=True)
    else:
        retry(bench.config, [bench.status()["attention"][0]["case"]])
    bench.outwait()
    assert len(bench.export(history=True)) == 1


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_a_sender_that_aborts_after_all_that_the_mask_lists_gets_its_result(bench, modality):
    images, mask = study()
    transfer(bench.start(), [*(as_mr(images) if modality == "MR" else images), mask]).end(whole=False)
    bench.outwait()
    assert len(bench.export()) == 1


def test_a_real_sender_that_stalls_and_aborts_gives_a_result_only_once_dcmtk_has_sent_all(tmp_path):
    images, mask = study()
    datasets = [with_stale_references(mask), *as_mr(images)]
    expected = extracted(tmp_path, datasets)
    config = write_config(tmp_path, {"quiet_seconds": 0.2})

    def reasons():
        return [case["reason"] for case in status(config)["attention"]]

    with (tmp_path / "log").open("w") as log, launch(config, log) as node:
        association = associate(node.address.port, {dataset.SOPClassUID for dataset in datasets})
        for dataset in datasets[:-1]:
            association.send_c_store(dataset)
        node.wait_for(lambda: reasons() == [cases.STILL_SENDING])
        association.abort()
        node.wait_for(lambda: reasons() == [cases.BROKEN_OFF])
        assert storescu(node.address.port, tmp_path / "files").wait() == 0
        node.wait_for(lambda: status(config)["cases"]["done"] == 1)
    assert len(export(config, history=True)) == 1
    assert_same_rows(export(config), expected)


def test_half_of_a_changed_resend_that_broke_off_gives_no_number(bench):
    images, mask = study()
    bench.start().receive([*images, mask])
    transfer(bench, [brighter(image) for image in images[:4]]).end(whole=False)
    bench.outwait()
    assert (len(bench.export()), len(bench.export(history=True))) == (0, 1)


def test_an_old_mask_in_a_watched_folder_comes_back_only_when_saved_over_the_new(bench, monkeypatch):
    inbox = bench.folder / "inbox"
    inbox.mkdir()
    images, mask = study()
    old, edited = inbox / "z-old.dcm", inbox / "a-edited.dcm"
    for number, image in enumerate(images):
        (inbox / f"{number}.dcm").write_bytes(encoded(image))
    old.write_bytes(encoded(mask))
    os.utime(old, (1e9, 1e9))
    edited.write_bytes(encoded(renamed(mask, "edited")))
    bench.start({"watch": "inbox"})
    Associations(bench.spool).recover()
    monkeypatch.setattr(watcher, "time", bench.clock)
    with closing(Wakeup()) as wakeup:
        folders = watcher.Watcher(bench.config.node, bench.spool, wakeup)

        def rois():
            for _ in range(3):
                folders.scan(bench.database)
                bench.outwait()
            return bench.export()["roi_name"].tolist()

        assert rois() == ["edited"]
        for disturb in (lambda: old.chmod(0o600), old.touch, lambda: old.rename(inbox / "moved.dcm")):
            disturb()
            assert rois() == ["edited"]
        edited.write_bytes(encoded(mask))
        assert rois() == ["GTV"]


@pytest.mark.parametrize(
    "changed",
    [
        "imageType: {Original: {}, Square: {}}\nfeatureClass: {firstorder: []}",
        "featureClass: {firstorder: [], glcm: []}",
        "featureClass: {firstorder: []}\nsetting: {label: 2}",
    ],
)
def test_any_change_to_a_parameter_file_outdates_the_results(bench, tmp_path, changed):
    params = tmp_path / "params.yaml"
    params.write_text("featureClass: {firstorder: []}")
    keys = {"extractor": {"params": str(params)}}
    bench.start(**keys).receive(patients(0))
    params.touch()
    bench.start(**keys).run(1)
    assert retry(bench.config, outdated=True).cases == 0
    params.write_text(changed)
    bench.start(**keys).run(1)
    assert retry(bench.config, outdated=True).cases == 1
    bench.run(2)
    assert_same_rows(bench.export(), extracted(tmp_path, patients(0), keys))


def test_other_rois_withdraw_a_result_and_give_a_failed_case_another_try(bench):
    bench.start().receive(patients(0))
    for rois, expected in ((["Liver"], 0), (["GTV"], 1)):
        bench.start(rois=rois).run(1)
        assert retry(bench.config, outdated=True).cases == 1
        bench.run(2)
        assert len(bench.export()) == expected


def test_a_new_model_is_applied_to_raw_features_that_cannot_be_extracted_again(bench, cohort):
    bench.start({"keep_images_days": 0}, routes=[model_route(cohort, model=None)]).receive(patients(0))
    bench.outwait()
    bench.start(rois=["GTV"], routes=[model_route(cohort)]).run(1)
    retry(bench.config, outdated=True)
    bench.run(2)
    query = "SELECT model_id, extraction FROM results ORDER BY id"
    old, new = bench.database.execute(query).fetchall()
    assert (new["model_id"], new["extraction"]) == (bench.routes["lung"].model.id, old["extraction"])


@pytest.mark.parametrize("new_uid", [False, True])
def test_a_mask_edited_after_retention_withdraws_the_result_until_the_images_come(bench, tmp_path, new_uid):
    images, mask = study()
    bench.start({"keep_images_days": 1}).receive([*images, mask])
    bench.clock.sleep(2 * DAY)
    bench.run(1)
    mask.ROIContourSequence[0].ContourSequence.pop()
    mask = under_a_new_uid(mask) if new_uid else mask
    bench.receive([mask])
    assert bench.export().empty
    assert bench.reasons("waiting")[0].endswith("send them again: the images")
    bench.receive(images)
    bench.outwait()
    assert_same_rows(bench.export(), extracted(tmp_path, [*images, mask]))


def test_a_further_mask_after_retention_leaves_the_result_and_names_what_to_send(bench):
    images, mask = study()
    bench.start({"keep_images_days": 1}).receive([*images, mask])
    bench.clock.sleep(2 * DAY)
    bench.run(1)
    bench.receive([*images, under_a_new_uid(renamed(mask, "Node"))])
    assert bench.export()["roi_name"].tolist() == ["GTV"]
    assert mask.SOPInstanceUID in bench.reasons("waiting")[0]


def test_series_without_a_mask_are_kept_longer_but_not_for_ever(bench):
    images, mask = study()
    bench.start({"keep_images_days": 30}).receive([*images, mask, *sibling_of(images), *study(1)[0]])
    for days, files in ((31, 16), (58, 16), (2, 0)):
        bench.clock.sleep(days * DAY)
        bench.run(1)
        assert len(bench.stored_files()) == files
    assert (len(bench.export()), bench.status()["attention"]) == (1, [])


def test_unfinished_series_can_be_kept_for_ever(bench):
    bench.start({"keep_images_days": 1, "keep_unfinished_days": float("inf")}).receive(study()[0])
    bench.clock.sleep(10_000 * DAY)
    bench.run(1)
    assert len(bench.stored_files()) == 8


def test_another_patient_under_the_same_uids_erases_nothing(bench, reports, tmp_path, caplog):
    images, mask = study()
    other = of_patient([mask, *map(brighter, images)], "OTHER")
    bench.receive([*images, mask])
    for dataset in other:
        bench.receive([dataset])
    bench.outwait()
    assert_same_rows(bench.export(), extracted(tmp_path, [*images, mask, *other]))
    assert [report.PatientID for report in current_reports(reports)] == ["SIM-001", "OTHER"]
    assert "several patients" in bench.reasons("failed")[0]
    assert "several patients" in caplog.text
    assert "OTHER" not in caplog.text + str(bench.reasons("failed"))


@pytest.mark.parametrize("step", [1, -1])
def test_the_report_after_a_corrected_id_names_its_predecessor(bench, reports, caplog, step):
    bench.receive(patients(0))
    corrected = of_patient(patients(0), "RIGHT")
    for dataset in corrected[::step]:
        dataset.StudyInstanceUID += ".1"
        bench.receive([dataset])
    bench.outwait()
    assert caplog.text.count("taken as corrected") == 1
    wrong, right = reports
    assert (current_reports(reports), right.PatientID) == ([right], "RIGHT")
    assert right.PredecessorDocumentsSequence[0].StudyInstanceUID == wrong.StudyInstanceUID
    assert bench.status()["attention"] == []


def test_a_report_that_was_never_sent_does_not_break_the_line_of_predecessors(bench, reports):
    images, mask = study()
    bench.receive([*images, mask])
    bench.start(routes=[{"name": "all"}]).receive([renamed(mask, "second")])
    bench.start(routes=bench.routes_to_pacs).receive([renamed(mask, "third")])
    assert (len(reports), current_reports(reports)) == (2, reports[1:])


def test_wide_rows_of_series_without_a_study_stay_apart(bench):
    datasets = patients(0) + patients(0, seed=1)
    for dataset in datasets:
        dataset.StudyInstanceUID = ""
    bench.start(wide=True, sequences={"CT": {"match": {"Modality": "CT"}}}).receive(datasets)
    bench.outwait()
    assert bench.export()["CT_series_uid"].nunique() == 2


@pytest.mark.parametrize(
    "step", ["arrivals.objects.admit", "planning.cases.Cases._update", "scheduler.store_result"]
)
def test_an_unforeseen_error_fails_one_case_and_stops_nothing(bench, monkeypatch, step):
    def faulty(*arguments):
        if step == "arrivals.objects.admit" and arguments[2].header.damage:
            return admit(*arguments)
        raise ValueError

    with monkeypatch.context() as patch:
        patch.setattr(f"radharm_daemon.work.{step}", faulty)
        bench.start().receive(patients(0))
        bench.outwait()
    assert "ValueError" in bench.reasons("failed")[0]
    bench.start().receive(patients(1))
    assert "SIM-002" in bench.export()["patient_id"].tolist()


def test_a_faulty_mask_is_named_and_can_be_dismissed_once_it_is_mended(bench, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    images, mask = study()
    faulty = under_a_new_uid(mask)
    for contour in faulty.ROIContourSequence[0].ContourSequence:
        contour.ContourData = [value + 500 * (at % 3 == 0) for at, value in enumerate(contour.ContourData)]
    bench.start().receive([*images, faulty])
    assert f'mask "Simulated" ({faulty.SOPInstanceUID})' in bench.reasons("failed")[0]
    bench.receive([mask])
    bench.outwait()
    assert f"`radharm dismiss --mask {faulty.SOPInstanceUID}`" in bench.status()["attention"][0]["next_step"]
    assert str(bench.state) not in bench.reasons("failed")[0] + caplog.text

    said = run_cli("dismiss", "--mask", faulty.SOPInstanceUID, "-c", bench.folder / "node.yaml")
    assert (said.returncode, said.stdout) == (0, "Dismissed 1 mask.\n")
    bench.receive([faulty])
    bench.outwait()
    assert_same_rows(bench.export(), extracted(tmp_path, [*images, mask]))
    assert bench.status()["attention"] == []
    dismiss(bench.config, masks=[faulty.SOPInstanceUID], undo=True)
    bench.outwait()
    assert len(bench.reasons("failed")) == 1


def test_a_dismissed_case_stays_away_until_other_objects_come(bench):
    images, mask = study()
    bench.start().receive([*images, mask, *study(1)[0]])
    numbers = [row[0] for row in bench.database.execute("SELECT id FROM cases")]
    dismiss(bench.config, numbers)
    bench.start().receive([*images, mask, *study(1)[0]])
    retry(bench.config)
    bench.outwait()
    assert (len(bench.export()), bench.status()["attention"]) == (0, [])
    dismiss(bench.config, numbers, undo=True)
    bench.outwait()
    assert (len(bench.export()), len(bench.status()["attention"])) == (1, 1)
    dismiss(bench.config, numbers)
    bench.receive([renamed(mask, "edited")])
    assert bench.export()["roi_name"].tolist() == ["edited"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, "Name a case"), ({"cases": [2**70]}, "no case"), ({"masks": ["1.2"]}, "no mask 1.2")],
)
def test_dismiss_refuses_what_is_not_there(bench, arguments, message):
    with pytest.raises(radharm.InputError, match=message):
        dismiss(bench.start().config, **arguments)


@pytest.mark.parametrize("others", ["KIM-7,50\nKIM-8,60\n", "KIM-7,50\nKIM-7,60\nSIM-001,1\nSIM-001,2\n"])
def test_a_join_leaks_neither_another_patient_nor_a_path(bench, cohort, caplog, others):
    clinical = bench.folder / "clinical.csv"
    clinical.write_text("patient_id,age\n" + "".join(f"SIM-{n:03d},{n * 7 % 11}\n" for n in range(1, 13)))
    join = [{"table": str(clinical)}]
    corrector = {"use": "combat", "batch": ["acq_kernel"], "covariates": ["age"]}
    config = {"join": join, "features": [MEAN, "*Variance"], "correctors": [corrector]}
    radharm.fit(cohort / "raw.csv", config).save(bench.folder / "age.rhm")
    with pacs() as (port, received):
        routes = [{"name": "ct", "model": "age.rhm", "outputs": [sr_output(port)]}]
        before = bench.start(join=join, routes=routes).routes["ct"].fingerprints
        clinical.write_text("patient_id,age\n" + others)
        caplog.clear()
        bench.start(join=join, routes=routes).receive(patients(0))
    assert bench.routes["ct"].fingerprints.finishing != before.finishing
    assert bench.export()["status"][0].startswith("not corrected")
    shown = bench.export().to_csv() + str(received[0]) + str(bench.status()["attention"]) + caplog.text
    assert "KIM" not in shown
    assert str(bench.folder) not in shown


def test_a_slow_sender_has_a_large_study_planned_a_few_times_only(bench, monkeypatch):
    monkeypatch.setattr("radharm_daemon.work.arrivals.objects.PAUSE_SECONDS_PER_OBJECT", 1)
    image, mask = study()[0][0], study()[1]
    images = [copy.deepcopy(image) for _ in range(64)]
    listed = listed_series(mask).ContourImageSequence
    for number, one in enumerate(images):
        one.SOPInstanceUID += f".{number}"
        one.ImagePositionPatient[2] += 100 + number
        listed.append(copy.deepcopy(listed[0]))
        listed[-1].ReferencedSOPInstanceUID = one.SOPInstanceUID
    plans, plan = [], cases.plan
    monkeypatch.setattr(cases, "plan", lambda *arguments: plans.append(1) or plan(*arguments))
    bench.start().receive([mask, *study()[0]])
    for one in images:
        bench.receive([one])
    assert len(bench.export()) == 1
    assert len(plans) < 12
