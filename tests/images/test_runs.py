"""Image correctors from files to tables: run, a frozen model, apply and match."""

import sys

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import radharm
from radharm import InputError
from radharm.io.dicom import voxels as dicom_voxels
from radharm.runtime.files import sole_writer
from radharm.testing import example_dicom, example_scans

MEAN = "original_firstorder_Mean"
FIRST_ORDER = {"params": {"featureClass": {"firstorder": ["Mean", "Variance"]}}}
LEVEL = {"use": "level", "batch": "site"}
OFFSETS = {"A": 0, "B": 40, "C": -25}


def config(*correctors, **keys):
    return {"extractor": FIRST_ORDER, "correctors": list(correctors), **keys}


def manifest(folder, sites, masked=True, shape=(8, 12, 12), name="scans.csv", **columns):
    """Write NRRD scans that differ by their site's offset. Each has the same mean otherwise."""
    mask = np.zeros(shape, dtype=np.uint8)
    mask[..., 3:9, 3:9] = 1
    if len(shape) == 3:
        mask[:2] = mask[6:] = 0
    sitk.WriteImage(sitk.GetImageFromArray(mask), folder / "mask.nrrd")
    rows = []
    for number, site in enumerate(sites):
        noise = np.random.default_rng(number).normal(0, 20, shape)
        file = f"{site}{number}.nrrd"
        sitk.WriteImage(sitk.GetImageFromArray(noise - noise.mean() + OFFSETS[site]), folder / file)
        rows.append({"Image": file, "Mask": "mask.nrrd" if masked else "", "ID": f"p{number}", "site": site})
    pd.DataFrame(rows).assign(modality="CT", **columns).to_csv(folder / name, index=False)
    return folder / name


def run(inputs, settings, folder, **options):
    return radharm.run(inputs, settings, output=folder / "out", jobs=1, **options)


@pytest.mark.parametrize("shape", [(8, 12, 12), (12, 12)], ids=["volumes", "single slices"])
def test_two_scans_give_a_model_raw_features_and_matched_ones(tmp_path, shape):
    scans = manifest(tmp_path, "AB", shape=shape)
    result = run(scans, config(LEVEL), tmp_path)
    pd.testing.assert_frame_equal(result.raw, radharm.extract(scans, config(), jobs=1))
    assert (result.raw[MEAN] - result.harmonized[MEAN]).tolist() == pytest.approx([0, 40])
    assert set(result.harmonized["status"]) == {"ok"}
    assert set(result.harmonized["harmonized_by"]) == {result.model.id}
    saved = radharm.load_model(tmp_path / "out" / "model.rhm")
    assert (saved.id, saved.describe()) == (result.model.id, result.model.describe())


def test_scans_without_masks_calibrate_and_an_unseen_batch_keeps_its_raw_values(tmp_path):
    calibration = run(manifest(tmp_path, "AB", masked=False), config(LEVEL), tmp_path)
    assert calibration.raw.empty
    assert not any(problem.failed for problem in calibration.problems)
    model = tmp_path / "out" / "model.rhm"
    result = run(manifest(tmp_path, "BC"), config(), tmp_path, model=model)
    assert result.harmonized[MEAN][0] == pytest.approx(result.raw[MEAN][0] - 40)
    assert result.harmonized["status"][1].startswith("not corrected: site 'C' was not seen in the fit")
    assert np.isnan(result.harmonized[MEAN][1])
    assert np.isfinite(result.raw[MEAN][1])


def test_feature_correctors_are_fitted_on_matched_features_and_take_no_others(tmp_path):
    scans = manifest(tmp_path, "AB" * 2)
    result = run(scans, config(LEVEL, "zscore"), tmp_path)
    matched = result.raw[MEAN] - [0, 40, 0, 40]
    assert np.corrcoef(result.harmonized[MEAN], matched)[0, 1] == pytest.approx(1)
    with pytest.raises(InputError, match=r"corrects images with level.*it is raw.*extract --model"):
        result.model.apply(tmp_path / "out" / "features.csv")
    extracted = radharm.extract(scans, config(), model=result.model, jobs=1)
    for table in (tmp_path / "out" / "matched.csv", extracted):
        np.testing.assert_allclose(result.model.apply(table)[MEAN], result.harmonized[MEAN])
    with pytest.raises(InputError, match="fitted on raw features"):
        radharm.fit(result.raw, config("zscore")).apply(extracted)


def test_a_new_grid_takes_the_masks_along_and_later_steps_see_its_spacing(tmp_path):
    later = {"use": "level", "batch": ["site", "acq_slice_spacing_mm"]}
    scaling = {"use": "zscore", "fit_on": {"acq_slice_spacing_mm": 2}}
    result = run(manifest(tmp_path, "AB"), config("halve", later, scaling), tmp_path)
    assert result.model.images.steps[1].batches_ == ["A / 2", "B / 2"]
    assert (result.raw["roi_voxels"] / result.harmonized["roi_voxels"]).tolist() == [2, 2]
    assert (result.raw[MEAN] - result.matched[MEAN]).tolist() == pytest.approx([0, 40])
    assert result.harmonized["acq_slice_spacing_mm"].tolist() == [1, 1]
    assert set(result.harmonized.columns) == {*result.raw.columns, "harmonized_by"}


def test_a_batch_from_a_join_is_followed_by_the_cache_and_by_apply(tmp_path):
    scans, sites = manifest(tmp_path, "ABB"), tmp_path / "sites.csv"
    settings = config({"use": "level", "batch": "centre"}, join={"table": sites})
    sites.write_text("patient_id,centre\np0,X\np1,Y\np2,Y\n")
    first = run(scans, settings, tmp_path)
    stale = radharm.extract(scans, config(), model=first.model, jobs=1)
    sites.write_text("patient_id,centre\np0,X\np1,Y\np2,X\n")
    second = run(scans, config(), tmp_path, model=first.model)
    assert (second.raw[MEAN] - second.harmonized[MEAN]).tolist() == pytest.approx([0, 40, 0])
    assert "centre has changed" in first.model.apply(stale, settings)["status"][2]


def test_an_unreadable_scan_is_left_out_of_the_fit(tmp_path):
    scans = manifest(tmp_path, "ABC", masked=False)
    damaged = tmp_path / "C2.nrrd"
    damaged.write_bytes(damaged.read_bytes()[:-2000])
    step = run(scans, config(LEVEL), tmp_path).model.images.steps[0]
    assert (step.batches_, step.left_out_) == (["A", "B"], {"it cannot be read": 1})


def test_a_failed_fit_keeps_the_raw_features(tmp_path):
    with pytest.raises(InputError, match="level has no scan to learn from"):
        run(manifest(tmp_path, "AB"), config({**LEVEL, "fit_on": {"site": "Z"}}), tmp_path)
    assert len(radharm.read_table(tmp_path / "out" / "features.csv")) == 2


def test_a_wide_row_says_which_of_its_sequences_is_refused(tmp_path):
    columns = {"ID": ["p", "p", "q", "q"], "sequence": ["T1", "T2"] * 2}
    settings = config({**LEVEL, "fit_on": {"patient_id": "p"}}, wide=True)
    harmonized = run(manifest(tmp_path, "ABAC", **columns), settings, tmp_path).harmonized
    assert harmonized["status"].str[:13].tolist() == ["ok", "not corrected"]
    assert abs(harmonized[f"T2_{MEAN}"][0]) < 10
    assert harmonized[f"T2_{MEAN}"].isna().tolist() == [False, True]
    assert harmonized["T1_status"].tolist() == ["ok", "ok"]


def test_simulated_scans_are_matched_too_and_each_slice_is_decoded_once(tmp_path, monkeypatch):
    scans = example_dicom(tmp_path / "scans")
    model = run(scans, config({"use": "level", "batch": "acq_kernel"}), tmp_path).model
    decoded, read_frames = [], dicom_voxels.read_frames

    def counted(header, frames):
        decoded.append(header.location)
        return read_frames(header, frames)

    monkeypatch.setattr(dicom_voxels, "read_frames", counted)
    settings = config(augmenters=[{"use": "poisson", "exposures": [20]}])
    matched = radharm.extract(scans, settings, model=model, jobs=1)
    assert len(decoded) == len(set(decoded)) > 0
    sharp, soft = model.images.steps[0].means_
    shifts = radharm.extract(scans, settings, jobs=1)[MEAN] - matched[MEAN]
    assert shifts.tolist() == pytest.approx([soft - sharp] * 2 + [0, 0])


def test_matched_images_give_the_matched_features_and_are_not_corrected_twice(tmp_path):
    scans = example_dicom(tmp_path / "scans")
    result = run(scans, config({"use": "level", "batch": "acq_kernel"}, "halve"), tmp_path)
    radharm.match(scans, model=result.model, output=tmp_path / "images", jobs=1)
    written = tmp_path / "images" / "manifest.csv"
    again = radharm.extract(written, config(), jobs=1)
    for name in (MEAN, "original_firstorder_Variance", "roi_voxels"):
        np.testing.assert_allclose(again[name], result.harmonized[name], rtol=1e-5)
    assert again["manifest_roi_name"].tolist() == result.raw["roi_name"].tolist()
    twice = radharm.extract(written, config(), model=result.model, jobs=1)
    assert twice["status"].str.contains("corrected already").all()


def test_match_needs_no_masks_and_writes_no_refused_scan(tmp_path):
    model = run(manifest(tmp_path, "AB"), config(LEVEL), tmp_path).model
    listed = radharm.match(manifest(tmp_path, "BC", masked=False), model=model, output=tmp_path / "m", jobs=1)
    assert sorted(path.name for path in (tmp_path / "m").iterdir()) == ["1_p0.nii.gz", "manifest.csv"]
    voxels = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "m" / "1_p0.nii.gz"))
    assert voxels.mean() == pytest.approx(0, abs=1e-4)
    assert "'C' was not seen" in listed["status"][1]


def test_a_second_match_replaces_its_own_scans_and_refuses_to_mix_with_others(tmp_path, monkeypatch):
    model = run(manifest(tmp_path, "AB", name="first.csv"), config(LEVEL), tmp_path).model

    def match(sites, **options):
        radharm.match(manifest(tmp_path, sites, **options), model=model, output=tmp_path / "m", jobs=1)

    def files():
        return sorted(path.name for path in (tmp_path / "m").iterdir())

    match("AB")
    match("AB", masked=False)
    assert files() == ["1_p0.nii.gz", "2_p1.nii.gz", "manifest.csv"]
    with pytest.raises(InputError, match=r"earlier `match`: '?2_p1"):
        match("A")
    assert files() == ["1_p0.nii.gz", "2_p1.nii.gz", "manifest.csv"]

    monkeypatch.setattr("radharm.io.images.nifti._put", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        radharm.match(tmp_path / "first.csv", model=model, output=tmp_path / "m", jobs=1)
    assert files() == []


def test_two_commands_cannot_write_to_one_folder(tmp_path):
    scans = manifest(tmp_path, "AB")
    model = run(scans, config(LEVEL), tmp_path).model
    with sole_writer(tmp_path / "out"):
        with pytest.raises(InputError, match="Another radharm command is writing"):
            run(scans, config(LEVEL, "zscore"), tmp_path)
        with pytest.raises(InputError, match="Another radharm command is writing"):
            radharm.match(scans, model=model, output=tmp_path / "out", jobs=1)
    assert radharm.load_model(tmp_path / "out" / "model.rhm").id == model.id


@pytest.mark.parametrize("command", [radharm.fit, radharm.audit, radharm.compare])
def test_commands_on_tables_say_that_they_need_images(command):
    with pytest.raises(InputError, match=r"corrects images with level.*radharm run"):
        command(radharm.testing.example_table(), config({"use": "level", "batch": "acq_kernel"}))


def test_image_correctors_must_come_first():
    with pytest.raises(InputError, match=r"level corrects images.*ahead of zscore"):
        radharm.load_config(config("zscore", LEVEL))


@pytest.mark.parametrize("later", [[], ["zscore"]], ids=["alone", "in a chain"])
def test_an_image_corrector_adopts_a_batch_and_keeps_the_others(tmp_path, later):
    first = run(manifest(tmp_path, "AB"), config(LEVEL, *later), tmp_path)
    scans = manifest(tmp_path, "ABC")
    radharm.adopt(first.model, scans, config(), jobs=1).save(tmp_path / "extended.rhm")
    extended = radharm.load_model(tmp_path / "extended.rhm")
    assert (extended.parent, first.model.images.steps[0].batches_) == (first.model.id, ["A", "B"])
    second = run(scans, config(), tmp_path, model=extended)
    assert (second.raw[MEAN] - second.matched[MEAN]).tolist() == pytest.approx([0, 40, -25])
    assert second.harmonized[MEAN][:2].tolist() == first.harmonized[MEAN].tolist()
    assert extended.apply(first.matched)[MEAN].tolist() == first.harmonized[MEAN].tolist()
    with pytest.raises(InputError, match="batch"):
        radharm.adopt(extended, scans, config(), jobs=1)


def test_the_scanner_of_a_batch_that_an_image_corrector_adopted_counts_as_seen(tmp_path):
    first = run(manifest(tmp_path, "AB", acq_model="Force"), config(LEVEL, "zscore"), tmp_path)
    phantom = manifest(tmp_path, "C", masked=False, name="phantom.csv", acq_model="Aquilion")
    radharm.adopt(first.model, phantom, config(), jobs=1).save(tmp_path / "extended.rhm")
    scans = manifest(tmp_path, "AC", acq_model="Aquilion")
    second = run(scans, config(), tmp_path, model=tmp_path / "extended.rhm")
    assert second.harmonized["status"].tolist() == [
        "extrapolated: acq_model 'Aquilion' was not seen in the fit",
        "ok",
    ]


@pytest.mark.parametrize("wide", [False, "patient"])
def test_that_holds_in_a_model_fitted_by_sequence_too(tmp_path, wide):
    def scans(sites, model):
        table = pd.read_csv(manifest(tmp_path, sites, acq_model=model))
        table = table.assign(acq_kernel=table["site"], ID=table.index // 2, modality=["CT", "MR"] * 2)
        table.assign(sequence=table["modality"]).to_csv(tmp_path / "scans.csv", index=False)
        return tmp_path / "scans.csv"

    level = {"use": "level", "batch": "acq_kernel", "only": {"modality": ["CT", "MR"]}}
    settings = config(level, "zscore", wide=wide)
    first = run(scans("AABB", "Force"), settings, tmp_path)
    assert list(first.model.chains) == ["CT", "MR"]
    phantom = manifest(tmp_path, "C", masked=False, name="phantom.csv", acq_model="Aquilion", acq_kernel="C")
    radharm.adopt(first.model, phantom, jobs=1).save(tmp_path / "extended.rhm")
    second = run(scans("AACC", "Aquilion"), None, tmp_path, model=tmp_path / "extended.rhm").harmonized
    of_the_new_batch = second["patient_id"] == "1"
    assert set(second["status"][of_the_new_batch]) == {"ok"}
    assert second["status"][~of_the_new_batch].str.contains("'Aquilion' was not seen").all()


def test_a_failed_calibration_leaves_nothing_of_the_earlier_run(tmp_path):
    run(manifest(tmp_path, "AB"), config(LEVEL), tmp_path)
    with pytest.raises(InputError, match="no scan to learn from"):
        run(manifest(tmp_path, "AB", masked=False), config({**LEVEL, "fit_on": {"site": "Z"}}), tmp_path)
    left = {path.name for path in (tmp_path / "out").iterdir()}
    assert not left & {"model.rhm", "harmonized.csv", "matched.csv"}
    assert "p0" not in (tmp_path / "out" / "features.csv").read_text()
    assert "no scan to learn from" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("ids", "options", "failed"),
    [
        (["x", "y"], {}, True),
        (["x", "x"], {}, False),
        (["x", "y"], {"fit_on": {"patient_id": ["x", "y"]}}, False),
    ],
    ids=["forgotten masks", "a pair", "named by fit_on"],
)
def test_among_scans_with_masks_only_a_calibration_may_lack_one(tmp_path, ids, options, failed):
    inputs = [manifest(tmp_path, "AB"), manifest(tmp_path, "BA", masked=False, name="bare.csv", ID=ids)]
    problems = run(inputs, config({**LEVEL, **options}), tmp_path).problems
    assert [problem.failed for problem in problems] == [failed, failed]


def test_an_image_corrector_without_a_name_reports_unused_group_labels():
    batch = {"column": "acq_kernel", "groups": {"smooth": ["SOFT", "SFOT"]}}
    corrector = radharm.BatchImageCorrector(batch=batch).fit(example_scans(patients=1))
    assert corrector.summary().startswith("BatchImageCorrector: corrects images")
    assert corrector.summary().endswith("that no row of the first fit had: 'SFOT'")


def test_exposure_is_fitted_on_matched_simulated_scans(tmp_path):
    settings = config(
        {"use": "level", "batch": "acq_kernel"},
        {"use": "exposure", "subject": "patient_id"},
        augmenters=[{"use": "poisson", "exposures": [10, 20, 40]}],
    )
    result = run(example_dicom(tmp_path / "scans", patients=4), settings, tmp_path)
    on_matched = radharm.fit(result.matched, config({"use": "exposure", "subject": "patient_id"}))
    pd.testing.assert_frame_equal(
        on_matched.apply(result.matched)[result.model.features], result.harmonized[result.model.features]
    )
    assert result.harmonized[MEAN].notna().all()


def test_scans_without_masks_are_listed_under_the_manifests_ids(tmp_path):
    scans, problems = manifest(tmp_path, "AB", masked=False), []
    radharm.extract([scans, manifest(tmp_path, "C", name="masked.csv")], jobs=1, on_problem=problems.append)
    assert [problem.patient_id for problem in problems] == ["p0", "p1"]
    assert [problem.patient_id for problem in run(scans, config(LEVEL), tmp_path).problems] == ["p0", "p1"]


def test_an_roi_that_loses_its_last_slices_gets_a_note(tmp_path):
    result = run(manifest(tmp_path, "A"), config({"use": "thickness_match", "reference": 5}), tmp_path)
    assert result.raw["notes"].isna().all()
    assert "last 1 mm lie beyond the last whole thick slice" in result.harmonized["notes"][0]


def test_thin_and_thick_image_files_are_scored_as_a_pair(tmp_path):
    thin = np.random.default_rng(0).normal(0, 50, (12, 12, 12))
    for name, voxels, spacing in (("thin", thin, 1), ("thick", thin.reshape(4, 3, 12, 12).mean(axis=1), 3)):
        mask = np.zeros(voxels.shape, np.uint8)
        mask[3 // spacing : 9 // spacing, 3:9, 3:9] = 1
        for array, file in ((voxels, f"{name}.nrrd"), (mask, f"{name}-mask.nrrd")):
            image = sitk.GetImageFromArray(array)
            image.SetSpacing((1, 1, spacing))
            image.SetOrigin((0, 0, (spacing - 1) / 2))
            sitk.WriteImage(image, tmp_path / file)
    scans = tmp_path / "scans.csv"
    scans.write_text("ID,Image,Mask\np,thin.nrrd,thin-mask.nrrd\np,thick.nrrd,thick-mask.nrrd\n")
    result = run(scans, config({"use": "thickness_match", "reference": 3}), tmp_path)
    assert "1 mm against 3 mm" in str(result.summary)


def test_masks_that_match_wrote_keep_their_names(tmp_path):
    scans = example_dicom(tmp_path / "scans", patients=1)
    result = run(scans, config({"use": "level", "batch": "acq_kernel"}), tmp_path)
    radharm.match(scans, model=result.model, output=tmp_path / "images", jobs=1)
    again = radharm.extract(tmp_path / "images" / "manifest.csv", config(rois=["GTV"]), jobs=1)
    assert again["roi_name"].tolist() == result.raw["roi_name"].tolist()


@pytest.mark.parametrize(("reach_mm", "is_noted"), [(2.0, False), (3.0, True), (np.inf, False)])
def test_a_filter_that_reads_past_the_scans_end_leaves_a_note(tmp_path, monkeypatch, reach_mm, is_noted):
    scans = manifest(tmp_path, "AB")  # Two slices of 1 mm lie on each side of the ROI.
    model = run(scans, config(LEVEL), tmp_path).model
    monkeypatch.setattr(type(model.images.steps[0]), "slice_reach_mm", lambda _: reach_mm)
    notes = radharm.extract(scans, config(), model=model, jobs=1)["notes"]
    assert ["the scan ends" in str(note) for note in notes] == [False, is_noted]
