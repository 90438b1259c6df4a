"""Two people under one PatientID."""

import logging

import pytest

import radharm
from radharm.evidence.cohort.subjects import subject_codes
from radharm.io.cases import index
from radharm.plugin.fitting.rows import Rows
from tests.imaging import build

NORTH = {"IssuerOfPatientID": "NORTH", "PatientSex": "M", "PatientBirthDate": "19500317"}
SOUTH = {"IssuerOfPatientID": "SOUTH", "PatientSex": "F", "PatientBirthDate": "19800505"}
WIDE = {"wide": "patient", "sequences": {name: {"match": {"ProtocolName": name}} for name in ("A", "B")}}


def save_study(folder, traits, mask_traits=None, **tags):
    images = build.series(**tags)
    mask = build.rtstruct(images)
    for dataset in images:
        dataset.update({"PatientID": "001", **traits})
    mask.update({"PatientID": "001", **(traits if mask_traits is None else mask_traits)})
    build.save(folder, images, mask)
    return images


def ids(inputs, **config):
    """The cases' IDs, in the order of their folders."""
    cases = index(inputs, options=radharm.load_config(config)).cases
    return [case.identity["patient_id"] for case in sorted(cases, key=lambda case: case.source)]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (SOUTH, ["001 (NORTH)", "001 (SOUTH)"]),
        (NORTH | {"IssuerOfPatientID": "SOUTH"}, ["001 (NORTH)", "001 (SOUTH)"]),
        (NORTH | {"PatientSex": "F"}, ["001 (1)", "001 (2)"]),
        (NORTH | {"PatientBirthDate": "19500318"}, ["001 (1)", "001 (2)"]),
        ({"IssuerOfPatientID": "North", "PatientSex": "O", "PatientBirthDate": "19000101"}, ["001", "001"]),
        ({}, ["001", "001"]),
    ],
)
def test_a_known_trait_that_differs_makes_another_person(tmp_path, second, expected):
    save_study(tmp_path / "a", NORTH)
    save_study(tmp_path / "b", second)
    assert sorted(ids(tmp_path)) == expected
    assert ids(tmp_path, trust_patient_ids=True) == ["001", "001"]


@pytest.mark.parametrize("listed", [False, True], ids=["folder", "manifest"])
def test_each_gets_a_wide_row_and_a_side_of_a_split_and_no_birth_date_is_kept(tmp_path, caplog, listed):
    studies = {"a": (NORTH, "A"), "b": (NORTH, "B"), "c": (SOUTH, "A"), "d": (SOUTH, "B")}
    for name, (traits, protocol) in studies.items():
        save_study(tmp_path / "in" / name, traits, ProtocolName=protocol)
    (tmp_path / "list.csv").write_text("patient_id,image\n" + "".join(f"001,in/{name}\n" for name in studies))
    problems, inputs = [], tmp_path / ("list.csv" if listed else "in")
    with caplog.at_level(logging.WARNING):
        table = radharm.extract(inputs, WIDE, jobs=1, cache=tmp_path / "cache", on_problem=problems.append)
    assert (sorted(table["patient_id"]), problems) == (["001 (NORTH)", "001 (SOUTH)"], [])
    assert table[["A_roi_voxels", "B_roi_voxels"]].notna().all(axis=None)
    assert len(set(subject_codes(Rows(table), "patient_id"))) == 2
    assert "001 (SOUTH)" in caplog.text
    kept = table.to_csv() + caplog.text + "".join(path.read_text() for path in (tmp_path / "cache").iterdir())
    assert ("19800505" in kept, "1980-05-05" in kept) == (False, False)


def test_a_manifests_own_ids_say_who_is_who(tmp_path):
    save_study(tmp_path / "a", NORTH)
    save_study(tmp_path / "b", SOUTH)
    (tmp_path / "list.csv").write_text("patient_id,image\nphantom,a\nphantom,b\n")
    assert ids(tmp_path / "list.csv") == ["phantom", "phantom"]


def test_a_scan_that_may_be_eithers_is_neithers(tmp_path):
    for name, traits in {"a": NORTH, "b": SOUTH, "c": {}, "d": {"PatientSex": "F"}}.items():
        save_study(tmp_path / name, traits, mask_traits={})
    assert ids(tmp_path) == ["001 (NORTH)", "001 (SOUTH)", "001 (3)", "001 (SOUTH)"]


def test_two_people_in_one_study_are_no_pair(tmp_path):
    first = save_study(tmp_path / "a", NORTH)[0]
    shared = {keyword: first.get(keyword) for keyword in ("StudyInstanceUID", "FrameOfReferenceUID")}
    save_study(tmp_path / "b", SOUTH, mask_traits={}, **shared)
    assert ids(tmp_path) == ["001 (NORTH)", "001 (SOUTH)"]


def test_another_persons_mask_is_refused(tmp_path):
    save_study(tmp_path / "a", NORTH)
    save_study(tmp_path / "b", NORTH, mask_traits=SOUTH)
    assert ids(tmp_path) == ["001"]
    assert sum("trust_patient_ids" in problem.reason for problem in index(tmp_path).problems) == 1
