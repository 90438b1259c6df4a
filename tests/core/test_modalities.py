"""CT, MR and PET of one patient: one row, and a fit, a status and a report for each of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from scipy.ndimage import gaussian_filter
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.simulation import Patient, PetScan
from tests.imaging import build

SHIPPED = Path(__file__).parents[2] / "configs/ct-mr-pet.yaml"
CT_AND_MR = {"CT": {"match": {"Modality": "CT"}}, "MR": {"match": {"Modality": "MR"}}}
MERGED = {"sequences": CT_AND_MR, "wide": "patient", "roi_names": {"GTV": ["GTV_Mass*", "gtv-1"]}}
MEAN = "original_firstorder_Mean"


def write_study(folder, modality, patient="P1", roi="GTV_Mass", seed=0, blur=0, **tags):
    voxels = gaussian_filter(build.noise(seed=seed), blur)
    images = build.series(voxels, modality=modality, PatientID=patient, **tags)
    build.save(folder, images, build.rtstruct(images, [(roi, build.block())]))
    return images[0].StudyInstanceUID


def extract(inputs, config, **options):
    problems = []
    table = radharm.extract(inputs, config, jobs=1, on_problem=problems.append, **options)
    return table, [problem for problem in problems if problem.failed]


@pytest.mark.parametrize("own_study", [False, True])
def test_the_sarcoma_patient_gives_one_row_from_the_shipped_config(data, tmp_path, own_study):
    folders = {name: data / "sarcoma" / name.lower() / "STS_002" for name in ("CT", "MR", "PET")}
    if own_study:
        study, frame = build.new_uid(), build.new_uid()
        for number, path in enumerate(folders["MR"].glob("*/*")):
            dataset = pydicom.dcmread(path)
            dataset.StudyInstanceUID = study
            for element in dataset.iterall():
                if element.keyword.endswith("FrameOfReferenceUID"):
                    element.value = frame
            dataset.save_as(tmp_path / f"{number}.dcm")
        folders["MR"] = tmp_path
    table, failed = extract(list(folders.values()), SHIPPED)
    (row,) = table.to_dict("records")
    assert not failed
    assert (row["patient_id"], row["roi_name"], row["modality"]) == ("STS_002", "GTV", "CT+MR+PT")
    assert (row["MR_study_uid"] != row["CT_study_uid"]) == own_study
    for name, params in {"CT": "ct-1mm-50hu", "MR": None, "PET": None}.items():
        alone = radharm.extract(folders[name], params=params, jobs=1).filter(like="original_").iloc[0]
        assert list(table.filter(like=f"{name}_original_").iloc[0]) == list(alone)


def test_params_leave_a_sequence_s_own_extractor_alone(tmp_path):
    write_study(tmp_path / "ct", "CT")
    write_study(tmp_path / "mr", "MR", roi="GTV-1")
    own = {**CT_AND_MR["MR"], "extractor": {"params": "mr-normalized"}}
    config = {**MERGED, "sequences": {**CT_AND_MR, "MR": own}, "rois": "GTV"}
    table, failed = extract(tmp_path, config, params={"setting": {"binWidth": 7}})
    assert not failed
    assert '"binWidth":7' in table["CT_extraction_settings"].item()
    assert table[f"MR_{MEAN}"].item() == radharm.extract(tmp_path / "mr", jobs=1)[MEAN].item()
    assert "CT_acq_te_ms" not in table
    assert len(extract(tmp_path, {**config, "wide": True})[0]) == 2


def test_studies_that_compete_are_named_and_the_rest_goes_on(tmp_path):
    studies = [write_study(tmp_path / name, "CT") for name in "ab"]
    write_study(tmp_path / "c", "MR")
    write_study(tmp_path / "d", "CT", patient="P2")
    table, failed = extract(tmp_path, MERGED)
    assert table[[f"CT_{MEAN}", f"MR_{MEAN}"]].notna().to_numpy().tolist() == [[False, True], [True, False]]
    assert [problem.patient_id for problem in failed] == ["P1"]
    assert all(study in failed[0].reason for study in studies)


def test_a_lacking_sequence_is_a_failure_only_if_nobody_has_it(tmp_path):
    write_study(tmp_path / "a", "CT")
    write_study(tmp_path / "b", "CT", patient="P2")
    assert [one.reason for one in extract(tmp_path, MERGED)[1]] == [
        "no series of this patient fits sequence MR"
    ] * 2
    write_study(tmp_path / "c", "MR")
    assert extract(tmp_path, MERGED)[1] == []


def test_a_manifest_s_images_that_compete_are_named(tmp_path):
    build.save_image(tmp_path / "mask.nrrd", build.block_mask().astype(np.uint8))
    lines = ["patient_id,sequence,image,mask"]
    for number, sequence in enumerate(["CT", "CT", "MR"]):
        build.save_image(tmp_path / f"{number}.nrrd", build.noise(seed=number))
        lines.append(f"P1,{sequence},{number}.nrrd,mask.nrrd")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    table, (problem,) = extract(tmp_path / "list.csv", {"wide": "patient", "roi_names": {"GTV": [1]}})
    assert (table["roi_name"].item(), f"CT_{MEAN}" in table) == ("GTV", False)
    assert "0.nrrd" in problem.reason
    assert "1.nrrd" in problem.reason


def test_studies_without_a_patient_id_are_not_merged(tmp_path):
    write_study(tmp_path / "a", "CT", patient="")
    write_study(tmp_path / "b", "MR", patient="")
    assert len(extract(tmp_path, MERGED)[0]) == 2


def test_two_rois_with_one_new_name_stay_apart(tmp_path):
    images = build.series()
    rois = {"GTV_Mass_a": build.block(), "GTV_Mass_b": build.block(range(3, 5)), "Lung": build.block()}
    build.save(tmp_path, images, build.rtstruct(images, list(rois.items())))
    table, _ = extract(tmp_path, {"roi_names": MERGED["roi_names"], "rois": "GTV"})
    assert table["roi_name"].tolist() == ["GTV #1", "GTV #2"]


def long_table(patients=44):
    """Four patients are in a small MR batch, and the last two have no MR."""
    rng, parts = np.random.default_rng(0), []
    for modality in ("CT", "MR"):
        batch = np.arange(patients) % 2
        if modality == "MR":
            batch = np.where(np.arange(patients) < 4, 2, np.arange(patients) // 2 % 2)
        values = rng.normal(size=(patients, 6)) + 3 * batch[:, None]
        part = pd.DataFrame(values, columns=[f"original_glcm_F{number}" for number in range(6)])
        part = part.assign(patient_id=range(patients), modality=modality, extraction_settings=modality)
        parts.append(part.assign(acq_model=[f"{modality}{code}" for code in batch]))
    return pd.concat(parts, ignore_index=True).iloc[:-2]


def wide_table():
    by_modality = long_table().set_index("patient_id").groupby("modality")
    return pd.concat([rows.add_prefix(f"{name}_") for name, rows in by_modality], axis=1).reset_index()


def combat(**options):
    return {"use": "combat", "batch": "acq_model", **options}


def by_itself(modality):
    rows = long_table().query("modality == @modality")
    return radharm.fit(rows, {"correctors": combat()}).apply(rows).filter(like="original_").to_numpy()


@pytest.mark.parametrize(
    "steps",
    [[combat()], [combat(batch=f"{name}_acq_model", features=f"{name}_*") for name in ("MR", "CT")]],
)
def test_a_refused_or_lacking_sequence_leaves_the_others(tmp_path, steps):
    raw = wide_table()
    model = radharm.fit(raw, {"correctors": steps})
    model.save(tmp_path / "model.rhm")
    table = radharm.apply(tmp_path / "model.rhm", raw)
    pd.testing.assert_frame_equal(table, model.apply(raw))
    np.testing.assert_allclose(table.filter(like="CT_original_"), by_itself("CT"))
    np.testing.assert_allclose(table.filter(like="MR_original_")[:-2], by_itself("MR"))
    assert set(table["CT_status"]) == set(table["status"][4:]) == {"ok"}
    assert table["MR_status"][:4].str.startswith("not corrected: MR_acq_model").all()
    assert table["status"][:4].str.startswith("not corrected: MR: ").all()
    assert table["MR_status"][-2:].isna().all()

    alone = model.apply(raw.filter(regex="^CT_").iloc[[7]])
    assert alone["status"].item() == "ok"
    assert alone["CT_original_glcm_F0"].item() == pytest.approx(table["CT_original_glcm_F0"][7])

    again = radharm.fit(table, {"correctors": "zscore"}).apply(table)
    assert again["CT_original_glcm_F0"].notna().all()
    assert again["MR_status"][0] == table["MR_status"][0]


@pytest.mark.parametrize("first_has", ["CT", "MR"])
def test_a_wide_table_is_not_split_by_the_modalities_that_its_patients_have(first_has):
    raw = wide_table()
    raw.loc[0, raw.columns.str.match("MR_" if first_has == "CT" else "CT_")] = np.nan
    listing = raw.assign(modality=[first_has, *41 * ["CT+MR"], "CT", "CT"])
    expected, table = (radharm.fit(one, {"correctors": combat()}).apply(one) for one in (raw, listing))
    pd.testing.assert_frame_equal(table.filter(like="original_"), expected.filter(like="original_"))


def test_a_wide_table_with_shared_scan_columns_is_fitted_whole():
    raw = long_table()[:44].rename(columns=lambda name: name.replace("original_", "CT_original_"))
    raw = raw.assign(modality=11 * ["CT", "CT", "CT+MR", "CT+MR"])
    table = radharm.fit(raw, {"correctors": combat()}).apply(raw)
    np.testing.assert_allclose(table.filter(like="original_"), by_itself("CT"))


def test_a_long_table_s_modalities_are_fitted_by_themselves():
    raw = long_table()
    model = radharm.fit(raw, {"correctors": combat()})
    table = model.apply(raw)
    np.testing.assert_allclose(table.filter(like="original_"), np.vstack([by_itself("CT"), by_itself("MR")]))
    unknown = model.apply(raw.assign(modality="PT"))
    assert unknown.filter(like="original_").isna().all(axis=None)
    assert unknown["status"].str.startswith("not corrected").all()


@pytest.mark.parametrize(
    ("column", "kinds", "others"),
    [
        ("modality", ["CT", "MR"], {}),
        ("Modality", ["ct", "MRI"], {}),
        ("modality", ["T1", "T2"], {}),
        ("Sequence", ["T1", "T2"], {}),
        ("sequence", ["T1", "T2"], {"patient_id": range(86)}),
        ("sequence", ["T1", "T2"], {"modality": "MR", "extraction_settings": "the same"}),
    ],
)
def test_the_modalities_or_sequences_of_any_long_table_are_never_pooled(column, kinds, others):
    raw = long_table().drop(columns="extraction_settings")
    raw[column] = raw.pop("modality").map({"CT": kinds[0], "MR": kinds[1]})
    raw = raw.assign(acq_model=raw["acq_model"].str[-1], **others)
    model = radharm.fit(raw, {"correctors": combat()})
    expected = np.vstack([by_itself("CT"), by_itself("MR")])
    np.testing.assert_allclose(model.apply(raw).filter(like="original_"), expected)
    respelled = raw.assign(**{column: raw[column].str.lower()})
    np.testing.assert_allclose(model.apply(respelled).filter(like="original_"), expected)


@pytest.mark.parametrize("column", ["Modality", "sequence"])
@pytest.mark.parametrize("patients_with_both", [0, 1, 19, 21])
@pytest.mark.parametrize("shared_scanners", [True, False])
def test_t1_and_t2_are_fitted_apart_however_many_patients_have_both(
    column, patients_with_both, shared_scanners
):
    raw = long_table().drop(columns="extraction_settings")
    raw[column] = raw.pop("modality").map({"CT": "T1", "MR": "T2"})
    raw.loc[44 + patients_with_both :, "patient_id"] += 100
    if shared_scanners:
        raw["acq_model"] = raw["acq_model"].str[-1]
    table = radharm.fit(raw, {"correctors": combat()}).apply(raw)
    np.testing.assert_allclose(table.filter(like="original_"), np.vstack([by_itself("CT"), by_itself("MR")]))


def test_sequences_that_differ_in_a_batch_column_are_corrected_together():
    raw = long_table()[:44].assign(sequence=22 * ["soft", "sharp"], site=11 * ["A", "A", "B", "B"])
    model = radharm.fit(raw, {"correctors": combat(batch=["acq_model", "site"])})
    assert len(model.steps[0].batches_) == 4


def test_a_row_without_a_modality_is_refused_and_pools_nothing():
    raw = long_table()
    raw.loc[0, "modality"] = None
    table = radharm.fit(raw, {"correctors": combat()}).apply(raw)
    assert table["status"][0].startswith("not corrected")
    np.testing.assert_allclose(table.filter(like="original_")[44:], by_itself("MR"))


@pytest.mark.parametrize(
    "column",
    [
        {"modality": 22 * ["CT", "ct"]},
        {"modality": 22 * ["surgery", "chemo"]},
        {"modality": 11 * ["RT", "RT", "Surgery", "Surgery"]},
        {"sequence": 22 * ["MPRAGE", "SPGR"]},
        {"sequence": range(44)},
    ],
)
def test_a_table_with_one_scan_of_each_patient_is_fitted_whole(column):
    raw = long_table().drop(columns="extraction_settings")[:44].assign(**column)
    table = radharm.fit(raw, {"correctors": combat()}).apply(raw)
    np.testing.assert_allclose(table.filter(like="original_"), by_itself("CT"))


def test_a_model_of_one_modality_marks_the_rows_of_another():
    raw = long_table().drop(columns="extraction_settings")[:44]
    model = radharm.fit(raw, {"correctors": combat()})
    assert set(model.apply(raw.assign(modality="ct"))["status"]) == {"ok"}
    marked = model.apply(raw.assign(modality="MR"))
    assert set(marked["status"]) == {"extrapolated: modality 'MR' was not seen in the fit"}


def test_adoption_by_modality_notes_the_table_only_in_the_chain_that_learned_from_it():
    raw = long_table()
    model = radharm.fit(raw, {"correctors": combat()})
    new = raw.assign(original_glcm_F0=raw["original_glcm_F0"] + 1).replace({"CT1": "CT9"})
    chains = model.adopt(new).chains
    assert (len(chains["CT"].training_tables), len(chains["MR"].training_tables)) == (2, 1)


def test_a_sequence_that_cannot_be_fitted_is_emptied_and_one_of_a_single_batch_stays_raw():
    raw = wide_table()
    few = raw.assign(MR_acq_model=raw["MR_acq_model"].replace("MR1", "MR0"))
    table = radharm.fit(few, {"correctors": combat()}).apply(few)
    assert table.filter(like="MR_original_").isna().all(axis=None)
    assert "two batches" in table["MR_status"][9]
    np.testing.assert_allclose(table.filter(like="CT_original_"), by_itself("CT"))

    single = raw.assign(MR_acq_model="MR0")
    table = radharm.fit(single, {"correctors": combat()}).apply(single)
    assert table["MR_original_glcm_F0"].equals(raw["MR_original_glcm_F0"])
    assert "MR_original_glcm_F0" in table["left_raw"][0]
    with pytest.raises(radharm.InputError, match="no column 'acq_modle'"):
        radharm.fit(raw, {"correctors": combat(batch="acq_modle")})


def test_one_sequence_adopts_a_new_scanner():
    raw = wide_table()
    model = radharm.fit(raw, {"correctors": combat()})
    new = raw.assign(MR_acq_model="MR9")
    extended = model.adopt(new)
    assert extended.parent == model.id != extended.id
    assert set(extended.apply(new)["status"]) == {"ok"}
    pd.testing.assert_frame_equal(*(one.apply(raw).filter(like="original_") for one in (model, extended)))


@pytest.mark.parametrize("table", [long_table, wide_table])
def test_an_audit_judges_each_modality_on_its_own_batches(table):
    summary = radharm.audit(table(), {"correctors": combat()}).summary
    assert list(summary["sequences"]) == ["CT", "MR"]
    for part in summary["sequences"].values():
        effect = part["scanner_effect"]
        assert effect["before"]["features_affected"] == 6 > effect["after"]["features_affected"]


def test_compare_takes_one_sequence_at_a_time():
    config = {"evaluate": {"batch": "acq_model", "methods": "combat", "repeats": 2}}
    with pytest.raises(radharm.InputError, match="one `modality` at a time"):
        radharm.compare(long_table(), config, jobs=1)
    with pytest.raises(radharm.InputError, match=r'features: "CT_\*"'):
        radharm.compare(wide_table(), config, jobs=1)
    assert "CT_acq_model" in str(
        radharm.compare(wide_table(), {**config, "features": "CT_*"}, jobs=1).summary
    )


def write_cohort(folder, patients):
    for number in range(patients):
        patient = Patient(number, shape=(8, 40, 40))
        patient.write(folder / patient.patient_id / "ct")
        PetScan(patient).write(folder / patient.patient_id / "pet", mask=False)
        scanner = number // 2 % 2
        tags = {"ManufacturerModelName": f"MR {scanner}", "seed": number, "blur": scanner}
        write_study(folder / patient.patient_id / "mr", "MR", patient.patient_id, "gtv-1", **tags)


def test_a_cohort_is_harmonized_and_reported_for_each_modality(tmp_path):
    write_cohort(tmp_path / "in", 16)
    result = radharm.run(tmp_path / "in", SHIPPED, output=tmp_path / "out", jobs=1)
    assert len(result.harmonized) == 16
    report = (tmp_path / "out/report.html").read_text("utf-8")
    for name in ("CT", "MR", "PET"):
        assert set(result.harmonized[f"{name}_status"]) == {"ok"}
        assert f"<h3>{name}: " in report
        assert f"SIM-016 · {name} · GTV" in report
        effect = result.summary["sequences"][name]["scanner_effect"]
        assert effect["after"]["features_affected"] < effect["before"]["features_affected"] / 2


def test_inspect_groups_like_problems(tmp_path):
    for number in range(8):
        write_study(tmp_path / "in" / str(number), "CT", patient=f"P{number}")
    (tmp_path / "config.yaml").write_text(radharm.load_config(MERGED).to_yaml())
    output = CliRunner().invoke(
        build_app(), ["inspect", str(tmp_path / "in"), "-c", str(tmp_path / "config.yaml")]
    )
    assert output.stdout.count("fits sequence MR") == 1
    assert "and 7 more like it" in output.stdout


def test_a_node_refuses_to_merge_studies():
    from radharm_daemon.config import load_node_config
    from radharm_daemon.work.routes import load_routes

    with pytest.raises(radharm.InputError, match="cannot use `wide: patient`"):
        load_routes(load_node_config(MERGED))
