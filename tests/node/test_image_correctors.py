"""A node whose model corrects images."""

from dataclasses import replace

import numpy as np
import pytest

import radharm
from radharm.simulation import SCANNERS, Patient
from radharm_daemon.commands.extend import extend
from radharm_daemon.commands.retry import retry
from radharm_daemon.monitor.unseen import adoption_notices
from radharm_daemon.work.routes import load_routes
from radharm_daemon.work.scheduler import UNCONFIRMED
from tests.images.conftest import _plugins  # noqa: F401
from tests.node.page import page_of
from tests.node.studies import as_mr
from tests.node.support import assert_same_rows, patients

MEAN = "original_firstorder_Mean"
LEVEL = {"use": "level", "batch": "acq_kernel"}


def fitted(cohort, folder, *correctors, **keys):
    """Run the command line on two patients, and give its result with a route that has its model."""
    scans = [cohort / "study" / name for name in ("SIM-001", "SIM-002")]
    result = radharm.run(scans, {"correctors": list(correctors), **keys}, output=folder, jobs=1)
    return result, {"name": "ct", "model": str(folder / "model.rhm")}


def test_the_node_waits_for_the_series_and_gives_the_command_lines_numbers(bench, cohort, tmp_path):
    result, route = fitted(cohort, tmp_path / "fit", LEVEL, "halve", "zscore")
    datasets = patients(0, 1)
    for structure_set in (datasets[8], datasets[17]):
        # Some programs list only the images that they draw on.
        study = structure_set.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
        del study.RTReferencedSeriesSequence[0].ContourImageSequence[0]
    bench.start(routes=[route]).receive(datasets[1:9] + datasets[10:])
    assert bench.export().empty
    bench.receive([datasets[0], datasets[9]])
    bench.outwait()
    assert_same_rows(bench.export(), result.harmonized.assign(notes=UNCONFIRMED))
    assert_same_rows(bench.export(raw=True), result.raw.assign(notes=UNCONFIRMED))


def test_after_a_change_of_model_old_results_are_empty_until_they_are_made_again(bench, cohort, tmp_path):
    _, first = fitted(cohort, tmp_path / "first", "halve")
    result, second = fitted(cohort, tmp_path / "second", LEVEL)
    bench.start(routes=[first]).receive(patients(0, 1))
    bench.outwait()
    bench.start(routes=[second])
    assert bench.export()[MEAN].isna().all()
    assert bench.export()["status"].str.contains("not corrected: .*retry --outdated").all()
    with page_of(bench) as page:
        assert "has not been through this model" in page.get("/results/1").text
    assert retry(bench.config, outdated=True).cases == 2
    bench.run(3)
    assert_same_rows(bench.export(), result.harmonized)
    bench.start(routes=[{"name": "ct"}])
    assert_same_rows(bench.export(), result.raw)

    bench.start(routes=[second]).receive(patients(2, protocol=replace(SCANNERS[0], kernel="BONE")))
    assert "To adopt it from its images" in adoption_notices(bench.database)[0]
    extend(bench.config, load_routes(bench.config), "ct").save(tmp_path / "adopted.rhm")
    bench.start(routes=[{**second, "model": str(tmp_path / "adopted.rhm")}]).run(1)
    [notice] = bench.status()["notices"]
    assert notice.endswith("run `radharm retry --outdated`.")
    assert "adopt" not in notice


def test_a_batch_from_a_join_that_changes_is_not_passed_off_as_corrected(bench, cohort, tmp_path):
    sites = tmp_path / "sites.csv"
    sites.write_text("patient_id,site\nSIM-001,A\nSIM-002,B\n")
    result, route = fitted(cohort, tmp_path / "fit", {"use": "level", "batch": "site"}, join={"table": sites})
    bench.start(routes=[route], join={"table": str(sites)}).receive(patients(0, 1))
    np.testing.assert_allclose(bench.export()[MEAN], result.harmonized[MEAN])
    sites.write_text("patient_id,site\nSIM-001,A\nSIM-002,A\n")
    bench.start(routes=[route], join={"table": str(sites)})
    assert bench.export()[MEAN].isna().tolist() == [False, True]
    retry(bench.config, outdated=True)
    bench.run(3)
    assert bench.export()[MEAN].tolist() == pytest.approx(result.raw[MEAN].tolist())


def test_the_built_in_correctors_give_the_command_lines_numbers_from_slices_in_pieces(bench, tmp_path):
    (tmp_path / "scans").mkdir()
    sent = [Patient(number, shape=(16, 64, 64)).datasets() for number in (0, 1)]
    for dataset in (*sent[0], *sent[1]):
        dataset.save_as(tmp_path / "scans" / dataset.SOPInstanceUID, enforce_file_format=True)
    kernel = {"use": "kernel_match", "batch": "acq_kernel"}
    thickness = {"use": "thickness_match", "reference": 2 * float(sent[0][0].SliceThickness)}
    result = radharm.run(
        tmp_path / "scans", {"correctors": [kernel, thickness]}, output=tmp_path / "fit", jobs=1
    )
    assert not result.model.images.steps[0].transfers_[0].is_identity

    bench.start(routes=[{"name": "ct", "model": str(tmp_path / "fit" / "model.rhm")}])
    for *images, structure_set in sent:
        study = structure_set.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
        del study.RTReferencedSeriesSequence[0].ContourImageSequence[0]
        bench.receive([structure_set, *images[8:]])
        bench.receive(images[1:8])
    assert bench.export().empty
    # After the quiet time, nothing shows that the first slice is yet to come. It moves no thick slice.
    bench.outwait()
    np.testing.assert_allclose(bench.export()[MEAN], result.harmonized[MEAN])
    assert bench.export()["notes"].tolist() == [UNCONFIRMED] * 2
    bench.receive([sent[0][0], sent[1][0]])
    bench.outwait()
    assert_same_rows(bench.export(), result.harmonized.assign(notes=UNCONFIRMED))
    assert_same_rows(bench.export(raw=True), result.raw.assign(notes=UNCONFIRMED))


def test_a_node_measures_on_the_scale_of_nyul_as_the_command_line_does(bench, tmp_path):
    (tmp_path / "scans").mkdir()
    datasets = patients(0, 1)
    for image in as_mr([dataset for dataset in datasets if dataset.Modality == "CT"]):
        image.RescaleIntercept = 0  # MR has no negative values.
    for dataset in datasets:
        dataset.save_as(tmp_path / "scans" / dataset.SOPInstanceUID, enforce_file_format=True)
    result = radharm.run(
        tmp_path / "scans", {"correctors": ["nyul", "zscore"]}, output=tmp_path / "fit", jobs=1
    )
    bench.start(routes=[{"name": "mr", "model": str(tmp_path / "fit" / "model.rhm")}]).receive(datasets)
    bench.outwait()
    assert result.harmonized["status"].tolist() == ["ok", "ok"]
    assert_same_rows(bench.export(), result.harmonized)
    assert_same_rows(bench.export(raw=True), result.raw)


def test_kernel_thickness_and_noise_give_the_same_numbers_in_run_match_adopt_and_a_node(bench, tmp_path):
    soft, sharp = SCANNERS
    protocols = [soft, sharp, replace(soft, exposure_mas=50), replace(sharp, kernel="BONE", blur_pixels=0.3)]
    cohort = [Patient(number, shape=(12, 96, 96), protocol=one) for number, one in enumerate(protocols)]
    folders = [patient.write(tmp_path / patient.patient_id)[0].parent for patient in cohort]
    correctors = [
        {"use": "kernel_match", "batch": "acq_kernel", "reference": "SOFT"},
        {"use": "thickness_match", "reference": 5},
        "noise_match",
    ]
    first = radharm.run(folders[:3], {"correctors": correctors}, output=tmp_path / "fit", jobs=1)
    model = tmp_path / "adopted.rhm"
    radharm.adopt(first.model, [folders[0], folders[3]], jobs=1).save(model)
    expected = radharm.extract(folders, model=model, jobs=1)
    features = expected.filter(like="original_").columns
    assert expected[features].notna().all(axis=None)
    harmonized = [*features, "matched_acq_noise_factor"]
    np.testing.assert_array_equal(expected[harmonized][:3], first.harmonized[harmonized])
    assert first.raw["acq_noise_hu"].max() > 2 * first.raw["acq_noise_hu"].min()
    level = first.model.images.steps[-1].noise_
    assert expected["matched_acq_noise_hu"].tolist() == pytest.approx([level] * 4, rel=0.2)

    radharm.match(folders, model=model, output=tmp_path / "images", jobs=1)
    from_images = radharm.extract(tmp_path / "images" / "manifest.csv", jobs=1)
    np.testing.assert_allclose(from_images[features], expected[features], rtol=1e-6)
    assert from_images["acq_noise_hu"].tolist() == expected["matched_acq_noise_hu"].tolist()

    bench.start(routes=[{"name": "ct", "model": str(model)}])
    bench.receive([dataset for patient in cohort for dataset in patient.datasets()])
    bench.outwait()
    compared = [*harmonized, "acq_noise_hu", "acq_noise_frequency"]
    np.testing.assert_array_equal(bench.export().sort_values("patient_id")[compared], expected[compared])
