"""The methods text of a run says what that run did."""

import html
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import radharm
from radharm.data.columns import ColumnRoles
from radharm.data.feature_names import is_feature_name
from radharm.evidence.run import evaluate_run
from radharm.plugin.step import build
from radharm.recipe.table import widen
from radharm.report.joining import merged
from radharm.report.methods.extraction import MeasuredRows
from radharm.report.page import Paragraph
from radharm.simulation import Patient, PetScan
from radharm.testing import example_dicom
from radharm.workflows.run import write_run_report
from radharm_plugins.extractors.mirp import Mirp
from radharm_plugins.extractors.native import Native
from radharm_plugins.image_correctors.mr.n4 import N4
from radharm_plugins.image_correctors.mr.nyul import Nyul
from tests.evaluation.cohorts import simulate
from tests.evaluation.test_reports import COMBAT, report_run
from tests.support import need_module

SHIPPED = radharm.load_config(Path(__file__).parents[2] / "configs/ct-mr-pet.yaml")


def methods(folder, end="<summary>Settings"):
    """Give the methods text with its references and its table."""
    section = (folder / "report.html").read_text(encoding="utf-8").split('<section id="methods">')[1]
    text = html.unescape(re.sub("<.*?>", "", section.split(end)[0].replace("</td>", " | ")))
    return text.replace("\N{NO-BREAK SPACE}", " ")


def prose(folder):
    return methods(folder, "<details").split("\nReferences\n")[0]


def three_modalities(patients=40):
    """Give a row for each scan. The last four patients have no MR, and two have a rare MR scanner."""
    parts = []
    for name, modality in {"CT": "CT", "MR": "MR", "PET": "PT"}.items():
        extractor = build("extractor", SHIPPED.sequences[name].extractor or SHIPPED.extractor)
        part = simulate(patients, 20, scanner=2).drop(columns="acq_kernel")
        part = part.assign(sequence=name, modality=modality, roi_name="GTV", acq_slice_thickness_mm=3.0)
        part["acq_model"] = [f"{name} scanner {row % 2}" for row in range(patients)]
        part["extraction_settings"] = json.dumps(extractor.settings(modality))
        if name == "MR":
            part.loc[:1, "acq_model"] = "Rare"
            part = part.iloc[:-4].assign(acq_field_strength_t=[1.5, 3] * 18)
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("corrector", ["combat", "adaptive"])
def test_the_text_on_three_modalities_is_short_and_its_counts_add_up(tmp_path, corrector):
    long = three_modalities()
    roles = ColumnRoles(list(filter(is_feature_name, long.columns)))
    step = {"use": corrector, "batch": ["acq_model", "acq_field_strength_t"]}
    config = SHIPPED.model_copy(update={"correctors": radharm.load_config({"correctors": step}).correctors})
    raw, _ = widen(
        long.assign(study_uid="1"), roles, config, [dict(row.dropna()) for _, row in long.iterrows()]
    )
    model = radharm.fit(raw, config)
    findings = evaluate_run(raw, config, [], model=model, harmonized=model.apply(raw))
    write_run_report(tmp_path, findings, {}, measured=MeasuredRows(long))
    text = prose(tmp_path)
    assert len(text.split()) < 700
    assert not re.search(r"_|[{}\[\]]|use:", text)
    for phrase in (
        "40 CT scans, 36 MR scans and 40 PET scans of 40 patients",
        "Missing were MR for 4",
        "116 ROIs from supplied masks, which gave 40 rows",
        "field strength (1.5 T, n = 18; 3 T, n = 18)",
        "do not record the repetition time and echo time",
        "CT and PET (40 rows): 40 were corrected",
        "MR (36 rows): 34 were corrected and 2 left empty",
        "fitted on 34 rows, in batches by scanner model and field strength (2 more left out)",
        "2 in no batch",
    ):
        assert phrase in text
    assert text.count("Benjamini") == text.count("pyradiomics") == 1
    assert "MR: Scans | Scanners | MR scanner 0, n = 17" in methods(tmp_path)


def test_many_labels_are_counted_in_the_text_and_listed_in_the_table(tmp_path):
    kernels = [f"K{row % 8}" for row in range(40)]
    report_run(tmp_path, simulate(40, 3).assign(modality="CT", acq_kernel=kernels))
    assert "kernel (8 different)" in prose(tmp_path)
    assert "K7" not in prose(tmp_path)
    assert "K7, n = 5" in methods(tmp_path)


@pytest.mark.parametrize(
    ("ids", "subject", "words"),
    [
        (["CCR-Phantom"] * 2, None, "of 1 phantom."),
        (["QA"] * 2, None, "of 1 subject."),
        (["QA1", "QA2"], "roi_name", "of 2 subjects."),
    ],
)
def test_a_phantom_is_not_called_a_patient(tmp_path, ids, subject, words):
    raw = simulate(2, 3).assign(patient_id=ids, roi_name="cork")
    report_run(tmp_path, raw, config={"evaluate": {"subject": subject}})
    assert words in prose(tmp_path)


def test_a_label_with_a_full_stop_stays_whole_when_sequences_share_sentences():
    texts = {name: [Paragraph("Scans", f"Alike. Sites (St. {name}).")] for name in ("Anna", "Mary")}
    assert [(one.title, one.text) for one in merged(texts)] == [
        ("Scans", "Alike."),
        ("Anna: Scans", "Sites (St. Anna)."),
        ("Mary: Scans", "Sites (St. Mary)."),
    ]


def test_a_ct_run_states_its_scanners_processing_and_sources(tmp_path):
    run = radharm.run(example_dicom(tmp_path / "scans", patients=2), output=tmp_path, jobs=1)
    text = methods(tmp_path)
    for phrase in (
        "We measured 2 CT scans of 2 patients",
        *run.raw["acq_model"],
        *run.raw["acq_kernel"],
        "tube voltage (120 kVp)",
        "gave 107 features",
        "fixed bin width of 25 HU",
        "did not normalise, resample, resegment or filter",
        "kurtosis is not reduced by 3",
        "The features were not harmonized",
        "SimpleITK",
        "doi:10.1158/0008-5472.CAN-17-0339",
    ):
        assert phrase in text
    assert "resampled grid" not in text


@pytest.mark.parametrize("wide", [False, True])
def test_each_sequence_is_described_with_its_own_extractor(tmp_path, wide):
    Patient(1).write(tmp_path / "scans/ct")
    PetScan(Patient(1)).write(tmp_path / "scans/pet")
    ct = {"match": {"Modality": "CT"}, "extractor": {"params": {"setting": {"binCount": 16}}}}
    config = {"sequences": {"CT": ct, "PET": {"match": {"Modality": "PT"}}}, "wide": wide}
    radharm.run(tmp_path / "scans", config, output=tmp_path / "out", jobs=1)
    paragraphs = dict(line.split(". ", 1) for line in prose(tmp_path / "out").splitlines() if ". " in line)
    assert "fixed number of 16 bins" in paragraphs["CT: Features"]
    assert not re.search("CT: Features.*bin edges", methods(tmp_path / "out"))
    assert "bin width of 0.25 SUV" in paragraphs["PET: Features"]
    assert re.search("PET: Features.*SUVpeak", methods(tmp_path / "out"))
    assert "body-weight SUV" in paragraphs["PET: Scans"]
    assert "SUV" not in paragraphs["CT: Scans"] + paragraphs["CT: Features"]


def test_segmented_rois_are_told_from_supplied_ones(tmp_path):
    config = {"segmenters": [{"use": "threshold", "share": 0.4}]}
    PetScan(Patient(1)).write(tmp_path / "scans")
    radharm.run(tmp_path / "scans", config, output=tmp_path, jobs=1)
    for phrase in (
        "supplied masks (1)",
        "the segmenter threshold (1)",
        "made by threshold",
        "share: 0.4",
    ):
        assert phrase in methods(tmp_path)


def test_normalised_and_filtered_images_are_described_as_such():
    assert "z-scores over all its voxels and multiplied by 100" in Native().methods_text("MR")
    setting = {"normalize": True, "resampledPixelSpacing": [1, 1, 0], "resegmentRange": [-3, 3]}
    types = {"LoG": {"sigma": [2], "binWidth": 5}, "Wavelet": {"level": 2}}
    text = Native(params={"setting": setting, "imageType": types}).methods_text("CT")
    for phrase in (
        "1 mm \N{MULTIPLICATION SIGN} unchanged (x, y, z) by BSpline",
        "from -3 to 3 intensity units",
        "LoG (sigma: 2 mm; binWidth: 5)",
        "coif1",
        "do not dilate",
    ):
        assert phrase in text
    assert "HU" not in text


def test_mirp_is_not_given_the_deviations_of_pyradiomics():
    need_module("mirp")
    text = Mirp(params={"new_spacing": 2, "by_slice": True}).methods_text("CT")
    for phrase in ("Resampling (new_spacing: 2)", "Filters: none", "bin_width: 25", "by_slice: True"):
        assert phrase in text
    assert "kurtosis" not in text


def test_rows_with_other_settings_than_the_configs_are_not_described_by_it(tmp_path):
    report_run(tmp_path, simulate(4, 2).assign(extraction_settings='{"setting": {"binWidth": 7}}'))
    assert '"binWidth": 7' in methods(tmp_path)
    assert "width of 25" not in methods(tmp_path)


def test_fitted_frozen_and_adopted_models_say_what_they_were_fitted_on(tmp_path):
    report_run(tmp_path, simulate(10, 3).iloc[[*range(10), 0, 1]].reset_index(drop=True), COMBAT)
    assert "fitted on this run's data" in methods(tmp_path)
    assert "fitted on 12 rows" in methods(tmp_path)
    assert "Johnson WE" in methods(tmp_path)

    parent = radharm.fit(simulate(40, 3), {"correctors": COMBAT})
    model = parent.adopt(simulate(20, 3, seed=1).assign(acq_kernel="BONE"))
    report_run(tmp_path, simulate(3, 3), model=model, frozen=True)
    for phrase in ("fitted beforehand", "fitted on 40 rows", parent.id, "adopted BONE from 20 rows"):
        assert phrase in methods(tmp_path)


def test_a_corrector_without_a_paper_says_how_it_works(tmp_path):
    report_run(tmp_path, simulate(40, 3), [{"use": "adaptive", "batch": "acq_kernel"}])
    assert "are converted to normal scores" in methods(tmp_path)


def test_excluded_features_and_the_sources_of_the_statistics_are_named(tmp_path):
    table = simulate(40, 3)
    excluded = next(filter(is_feature_name, table.columns))
    model = radharm.fit(table, {"correctors": COMBAT, "exclude": excluded})
    report_run(tmp_path, simulate(40, 3, seed=1), model=model, frozen=True)
    text = methods(tmp_path)
    assert f"excluded from the feature correction | {excluded}" in text
    assert "Benjamini Y, Hochberg Y." in text
    assert "Hanley JA, McNeil BJ." in text
    assert "Nadeau" not in text


def test_the_extractor_and_the_mr_correctors_are_cited_with_their_dois():
    description = Native().methods_text("CT")
    assert all(name in description for name in Native.citations)
    for plugin in (Native, N4, Nyul):
        assert plugin.citations
        assert all(" doi:10." in reference for reference in plugin.citations.values())


def test_the_text_of_compare_leaves_batches_and_options_to_its_table(tmp_path):
    config = {"evaluate": {"methods": "combat", "repeats": 3}}
    summary = radharm.compare(simulate(60, 10, scanner=2), config, tmp_path, jobs=1).summary
    assert f"The chosen method was {summary['recommended_method']}." in prose(tmp_path)
    assert not re.search(r"acq_|[{}]", prose(tmp_path))
    assert "SOFT, n = 30" in methods(tmp_path)
    assert "batch: acq_kernel" in methods(tmp_path)
