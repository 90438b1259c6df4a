"""Two people under one PatientID, in a node."""

import pytest

from tests.node.studies import NORTH, SOUTH, brighter, extracted, of_person, study
from tests.node.support import assert_same_rows, model_route, pacs, patients, sr_output

YOUNGER = NORTH | {"PatientBirthDate": "19800505"}


def exported_ids(bench):
    bench.outwait()
    return bench.export().sort_values("result_id", key=lambda ids: ids.astype(int))["patient_id"].tolist()


@pytest.mark.parametrize(("second", "name"), [(SOUTH, "SIM-001 (SOUTH)"), (YOUNGER, "SIM-001 (2)")])
def test_the_second_gets_an_id_of_their_own_across_restarts(bench, second, name):
    with pacs() as (port, reports):
        for number, traits in enumerate([NORTH, second, NORTH, second]):
            bench.start(routes=[{"name": "ct", "outputs": [sr_output(port)]}])
            bench.receive(of_person(patients(number), traits)[::-1])
        assert exported_ids(bench) == ["SIM-001", name] * 2
    sent = [(report.PatientID, report.PatientBirthDate) for report in reports]
    assert sent == [("SIM-001", "19500317"), ("SIM-001", "19800505")] * 2
    stored = "".join(bench.database.iterdump())
    assert ("19800505" in stored, "1980-05-05" in stored, bench.status()["attention"]) == (False, False, [])


def test_they_stay_apart_after_retention_and_when_headers_are_read_again(bench):
    bench.start({"keep_images_days": 1}).receive(of_person(patients(0), NORTH))
    bench.clock.sleep(2 * 86400)
    bench.run(1)
    assert not bench.stored_files()
    *images, mask = of_person(patients(1), SOUTH)
    bench.start().receive(images)
    bench.start(tags=["InstitutionName"]).receive([mask])
    assert exported_ids(bench) == ["SIM-001", "SIM-001 (SOUTH)"]


def test_one_does_not_replace_the_other_if_they_share_uids_too(bench, tmp_path):
    images, mask = study()
    first, second = of_person([*images, mask], NORTH), of_person([*map(brighter, images), mask], SOUTH)
    bench.start().receive(first)
    bench.receive(second)
    assert exported_ids(bench) == ["SIM-001", "SIM-001 (SOUTH)"]
    expected = extracted(tmp_path, first + second)
    assert_same_rows(bench.export(), expected.replace({"patient_id": {"SIM-001 (NORTH)": "SIM-001"}}))


@pytest.mark.parametrize("order", [1, -1], ids=["images first", "mask first"])
def test_a_corrected_birth_date_makes_no_second_person(bench, order):
    bench.start().receive(of_person(patients(0), NORTH))
    bench.receive(of_person(patients(0), YOUNGER)[::order])
    bench.receive(of_person(patients(1), YOUNGER))
    assert exported_ids(bench) == ["SIM-001"] * 2


def test_a_mask_that_tells_nothing_goes_to_the_series_that_it_names(bench):
    *images, mask = patients(1)
    bench.start().receive(of_person(patients(0), NORTH))
    bench.receive(of_person([mask], {}) + of_person(images, SOUTH))
    assert exported_ids(bench) == ["SIM-001", "SIM-001 (SOUTH)"]


@pytest.mark.parametrize(
    ("rows", "ages"),
    [
        ("SIM-001,50", [0, 0]),
        ("SIM-001 (NORTH),50", [50, 0]),
        ("SIM-001,50\nSIM-001 (SOUTH),60", [50, 60]),
        ("SIM-001,40\nSIM-001 (NORTH),50\nSIM-001 (SOUTH),60", [50, 60]),
    ],
)
def test_a_joined_row_goes_to_neither_unless_the_table_tells_them_apart(bench, cohort, rows, ages):
    (bench.folder / "ages.csv").write_text(f"patient_id,age\n{rows}\n")
    bench.start(routes=[model_route(cohort)], join={"table": "ages.csv"})
    bench.receive(of_person(patients(0), NORTH) + of_person(patients(1), SOUTH))
    table = bench.export()
    assert table["patient_id"].tolist() == ["SIM-001", "SIM-001 (SOUTH)"]
    assert (table["age"].fillna(0).tolist(), table.filter(like="marked").size) == (ages, 0)


def test_ids_can_be_trusted(bench):
    bench.start(trust_patient_ids=True).receive(of_person(patients(0), NORTH) + of_person(patients(1), SOUTH))
    assert exported_ids(bench) == ["SIM-001"] * 2


def test_two_who_were_stored_as_one_are_parted_when_they_are_sent_again(bench):
    studies = of_person(patients(0), NORTH) + of_person(patients(1), SOUTH)
    bench.start(trust_patient_ids=True).receive(studies)
    bench.start().receive(studies)
    assert (exported_ids(bench), bench.status()["attention"]) == (["SIM-001", "SIM-001 (SOUTH)"], [])
