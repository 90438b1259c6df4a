"""When a case starts, and what resends, late images and restarts do to its result."""

import random

import pytest
from pydicom.uid import ImplicitVRLittleEndian, NuclearMedicineImageStorage

import radharm
from radharm.simulation import Patient
from radharm_daemon.commands.retry import retry
from radharm_daemon.state.spool import Spool
from tests.node.bench import encoded
from tests.node.studies import MEAN, as_mr, brighter, extracted, listed_series, study, with_stale_references
from tests.node.support import SMALL, assert_same_rows


@pytest.mark.parametrize("seed", range(4))
def test_a_complete_case_starts_at_once_in_any_order_and_never_earlier(bench, tmp_path, seed):
    images, mask = study()
    *first, last = random.Random(seed).sample([*images, mask], len(images) + 1)
    bench.start({"quiet_seconds": 3600})
    for dataset in first:
        bench.receive([dataset])
    assert bench.export().empty
    bench.receive([last])
    assert_same_rows(bench.export(), extracted(tmp_path, [*images, mask]))
    assert bench.status()["attention"] == []


def test_a_case_that_lacks_only_a_worker_is_shown_as_queued(bench):
    bench.start()
    bench.workers.held = True
    for number in range(2):
        images, mask = study(number)
        bench.receive([*as_mr(images), mask])
    assert (bench.status()["cases"]["waiting"], bench.reasons("queued")) == (2, [])
    bench.outwait()
    status = bench.status()
    assert [status["cases"][state] for state in ("running", "queued", "waiting")] == [1, 1, 0]
    assert (status["attention"], bench.reasons("queued")) == ([], [""])


def test_waiting_cases_say_what_they_wait_for(bench):
    bench.start()
    bench.receive([*study(0)[0], study(1)[1], *study(2)[0][:5], study(2)[1]])
    reasons = {item["patient_id"]: item["reason"] for item in bench.status()["attention"]}
    assert "no mask" in reasons["SIM-001"]
    assert "image series of this mask" in reasons["SIM-002"]
    assert "3 of the 8 images" in reasons["SIM-003"]


def test_a_mask_days_later_and_after_a_restart(bench):
    images, mask = study()
    bench.start().receive(images)
    bench.clock.sleep(3 * 86400)
    bench.start().receive([mask])
    assert len(bench.export()) == 1


def test_stale_references_wait_for_the_quiet_time(bench):
    images, mask = study()
    bench.start().receive([*images, with_stale_references(mask)])
    assert "lists none of its images" in bench.reasons("waiting")[0]
    bench.outwait()
    assert len(bench.export()) == 1


@pytest.mark.parametrize("stale", [False, True])
@pytest.mark.parametrize("lost", [[4], [5, 6, 7], [0, 1, 2]])
def test_a_series_that_stops_short_of_the_roi_gives_no_number(bench, lost, stale):
    images, mask = study()
    mask = with_stale_references(mask) if stale else mask
    bench.start().receive([mask, *(image for at, image in enumerate(images) if at not in lost)])
    bench.outwait()
    assert bench.export().empty
    assert len(bench.reasons("failed")) == 1
    bench.receive([images[at] for at in lost])
    bench.outwait()
    assert bench.export()["roi_voxels"].tolist() == [Patient(shape=SMALL).mask().sum()]


def test_normalised_mr_waits_for_slices_outside_the_roi(bench, tmp_path):
    images, mask = study()
    as_mr(images)
    listed_series(mask).ContourImageSequence.pop()
    bench.start().receive([*images[:-1], mask])
    assert "would change its features" in bench.reasons("waiting")[0]
    bench.receive(images[-1:])
    bench.outwait()
    assert_same_rows(
        bench.export(history=True).drop(columns=["ended", "why_ended"]), extracted(tmp_path, [*images, mask])
    )


def test_normalised_mr_that_lacks_a_listed_slice_gives_no_number(bench):
    images, mask = study()
    bench.start().receive([*as_mr(images)[:-1], mask])
    bench.outwait()
    assert bench.export().empty
    assert "1 of the 8 images" in bench.reasons("failed")[0]


def test_a_late_slice_supersedes_and_the_old_result_stays_traceable(bench, tmp_path):
    images, mask = study()
    bench.start().receive([*as_mr(images)[:-1], with_stale_references(mask)])
    bench.outwait()
    bench.receive(images[-1:])
    bench.outwait()
    assert_same_rows(bench.export(), extracted(tmp_path, [*images, mask]))
    history = bench.export(history=True)
    assert history["why_ended"].fillna("").tolist() == ["superseded", ""]
    assert history[MEAN].nunique() == 2


def test_resends_change_nothing_even_in_another_encoding(bench):
    images, mask = study()
    bench.start().receive([*images, mask])
    before = bench.export(history=True)
    bench.receive([mask, *images], sender="OTHER")
    bench.outwait()
    assert (len(bench.workers.done), len(bench.stored_files())) == (1, 9)
    for image in images:
        image.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    bench.receive(images)
    bench.outwait()
    assert len(bench.workers.done) == 2
    assert bench.export(history=True).equals(before)


def test_half_of_a_changed_resend_is_no_result(bench):
    images, mask = study()
    bench.start().receive([*images, mask])
    for image in images:
        bench.receive([brighter(image)])
    bench.outwait()
    old, new = bench.export(history=True)[MEAN]
    assert new == pytest.approx(old + 50)


def test_a_changed_mask_supersedes_at_once(bench):
    images, mask = study()
    bench.start().receive([*images, mask])
    mask.StructureSetROISequence[0].ROIName = "Tumour"
    bench.receive([mask])
    assert bench.export()["roi_name"].tolist() == ["Tumour"]


def test_a_result_is_withdrawn_when_its_changed_inputs_give_none(bench):
    images, mask = study()
    bench.start(rois=["GTV"]).receive([*images, mask])
    mask.StructureSetROISequence[0].ROIName = "Liver"
    bench.receive([mask])
    assert bench.export().empty
    assert "'Liver'" in bench.reasons("failed")[0]
    assert len(bench.export(history=True)) == 1


def test_a_corrected_patient_id_moves_the_result(bench):
    images, mask = study()
    bench.start().receive([*images, mask])
    for dataset in (*images, mask):
        dataset.PatientID = "CORRECTED"
    bench.receive([*images, mask])
    bench.outwait()
    assert bench.export()["patient_id"].tolist() == ["CORRECTED"]


def test_an_outcome_is_dropped_if_its_images_changed_meanwhile(bench):
    images, mask = study()
    bench.start().workers.held = True
    bench.receive([*images, mask])
    bench.store(map(brighter, images))
    bench.workers.held = False
    bench.outwait()
    bench.outwait()
    expected = Patient(shape=SMALL).voxels()[Patient(shape=SMALL).mask()].mean() + 50
    assert bench.export(history=True)[MEAN].tolist() == [pytest.approx(expected)]


def test_restarts_between_any_two_steps_lose_and_double_nothing(bench, monkeypatch):
    images, mask = study()
    bench.start().store([*images, mask])
    with monkeypatch.context() as patch:
        patch.setattr(Spool, "keep", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            bench.run(1)
    bench.start().workers.held = True
    bench.run(1)
    assert bench.status()["cases"]["running"] == 1
    bench.start().run(1)
    bench.start().outwait()
    assert len(bench.export(history=True)) == 1
    assert len(bench.stored_files()) == 9


def test_what_cannot_be_used_is_named_and_harms_nothing(bench):
    images, mask = study()
    spect = study(1)[0][0]
    spect.Modality = "NM"
    spect.SOPClassUID = spect.file_meta.MediaStorageSOPClassUID = NuclearMedicineImageStorage
    bench.start().receive([*images, mask, spect, b"\0" * 128 + b"DICM garbage", encoded(images[4])[:-100]])
    bench.outwait()
    assert len(bench.export()) == 1
    assert "modality NM" in bench.reasons("skipped")[0]
    assert ["SCANNER" in reason for reason in bench.reasons("failed")] == [True]
    assert retry(bench.config).cases == 1
    bench.run(1)
    assert len(bench.reasons("failed")) == 1


def test_a_study_that_cannot_be_assembled_stops_nothing_and_keeps_its_result(bench, monkeypatch):
    images, mask = study()
    bench.start().receive([*images, mask])
    with monkeypatch.context() as patch:
        patch.setattr("radharm_daemon.work.planning.planner.assemble", lambda *_, **__: 1 / 0)
        bench.receive([mask])
    assert "ZeroDivisionError" in bench.reasons("failed")[0]
    retry(bench.config)
    bench.run(1)
    assert (len(bench.export()), len(bench.export(history=True)), bench.reasons("failed")) == (1, 1, [])


def test_a_truncated_slice_fails_its_case_until_it_comes_whole(bench):
    images, mask = study()
    bench.start().receive([*images[:4], encoded(images[4])[:-100], *images[5:], mask])
    bench.outwait()
    assert bench.export().empty
    bench.receive(images[4:5])
    bench.outwait()
    assert (len(bench.export()), bench.status()["attention"]) == (1, [])


def test_retry_starts_a_named_case_without_the_quiet_time(bench):
    images, mask = study()
    bench.start().receive([*images, with_stale_references(mask)])
    retry(bench.config, [bench.status()["attention"][0]["case"]])
    bench.run(1)
    assert len(bench.export()) == 1
    with pytest.raises(radharm.InputError, match="no case 99"):
        retry(bench.config, [99])


def test_sequences_make_one_wide_row_once_the_study_is_quiet(bench, tmp_path):
    (t2, mask), (adc, _) = study(), study(repeat=1)
    for name, images in (("t2", t2), ("adc", adc)):
        for image in as_mr(images):
            image.SeriesDescription, image.FrameOfReferenceUID = name, t2[0].FrameOfReferenceUID
    rules = {name: {"match": {"SeriesDescription": name}} for name in ("T2", "ADC")}
    bench.start(sequences=rules, wide=True).receive([*t2, mask])
    bench.receive(adc)
    bench.outwait()
    expected = extracted(tmp_path, [*t2, *adc, mask], {"sequences": rules, "wide": True})
    assert f"ADC_{MEAN}" in expected
    assert_same_rows(bench.export(), expected)
    assert len(bench.export(history=True)) == 1
