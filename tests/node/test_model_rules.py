"""A route's model is sufficient alone."""

import radharm
from tests.node.support import PROVENANCE, assert_same_rows, patients

RULES = {
    "rois": "Tumour",
    "roi_names": {"Tumour": "GTV*"},
    "sequences": {"CT": {"match": {"BodyPartExamined": "CHEST"}}},
    "wide": True,
    "tags": "InstitutionName",
    "extractor": {"params": {"setting": {"binWidth": 10}, "featureClass": {"firstorder": ["Entropy"]}}},
}


def test_a_route_measures_by_its_model_s_rules_and_the_others_do_not(bench, tmp_path):
    datasets = patients(0, 1)
    (tmp_path / "scans").mkdir()
    for number, dataset in enumerate(datasets):
        dataset.BodyPartExamined, dataset.InstitutionName = "CHEST", "North"
        dataset.save_as(tmp_path / f"scans/{number}.dcm", enforce_file_format=True)
    raw = radharm.extract(tmp_path / "scans", RULES, jobs=1)
    model = radharm.fit(raw, {**RULES, "correctors": ["zscore"]})
    model.save(tmp_path / "alone.rhm")

    routes = [{"name": "alone", "model": str(tmp_path / "alone.rhm")}, {"name": "plain"}]
    bench.start(routes=routes).receive(datasets)
    bench.outwait()
    exported = bench.export()
    by_model = exported[exported["route"] == "alone"]
    assert by_model["CT_acq_InstitutionName"].tolist() == ["North", "North"]
    expected = model.apply(raw)
    assert_same_rows(by_model[[*PROVENANCE, *expected.columns]], expected)
    plain = exported[exported["route"] == "plain"]
    assert len(plain) >= 2
    assert "Tumour" not in set(plain["roi_name"])
