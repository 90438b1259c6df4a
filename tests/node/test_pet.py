"""PET through a node: its default route, its report's units, and PET that an earlier release had skipped."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from sqlite3 import connect

import pytest

from radharm.io.cases import Header
from radharm.simulation import Patient, PetScan
from radharm_daemon.state.database import create_database, open_database
from tests.extractors.test_pet import sarcoma_reference
from tests.node.support import pacs, sr_output

PATIENT = Patient(shape=(6, 24, 24))
SUV, ARBITRARY = "g/ml{SUVbw}", "[arb'U]"


def pet_ct():
    return [*PATIENT.datasets(), *PetScan(PATIENT).datasets()[:-1]]


def units_in(bench, **keys):
    with pacs() as (port, reports):
        bench.start(routes=[{"name": "pet", "outputs": [sr_output(port)], **keys.pop("route", {})}], **keys)
        bench.receive(pet_ct())
        bench.outwait()
    (report,) = reports
    units = {}
    for one in report.ContentSequence[-1].ContentSequence[0].ContentSequence:
        if one.ValueType == "NUM":
            unit = one.MeasuredValueSequence[0].MeasurementUnitsCodeSequence[0]
            units[one.ConceptNameCodeSequence[0].CodeMeaning] = unit.get("CodeValue") or unit.LongCodeValue
    return units


def test_the_default_route_gives_pyradiomics_values(bench, data):
    *_, expected = sarcoma_reference(data)
    bench.start().receive([path.read_bytes() for path in (data / "sarcoma/pet").rglob("*.dcm")])
    bench.outwait()
    (row,) = bench.export().to_dict("records")
    assert row["route"] == "pt"
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-6)


def test_a_report_gives_suv_its_unit(bench):
    units = units_in(bench, route={"match": {"Modality": "PT"}})
    assert units["original_firstorder_Maximum"] == units["original_pet_SUVpeak"] == SUV
    assert units["original_firstorder_Variance"] == "g2/ml2{SUVbw}"
    assert units["original_firstorder_Entropy"] == "1"
    assert units["original_pet_MetabolicVolume"] == "mL"


def test_normalised_values_are_no_suv(bench):
    extractor = {"params": {"setting": {"normalize": True, "binCount": 8}}}
    units = units_in(bench, route={"match": {"Modality": "PT"}}, extractor=extractor)
    assert (units["original_firstorder_Mean"], units["original_pet_SUVpeak"]) == (ARBITRARY, SUV)


def test_in_a_wide_row_only_the_pet_has_suv(bench):
    sequences = {"CT": {"match": {"Modality": "CT"}}, "PET": {"match": {"Modality": "PT"}}}
    units = units_in(bench, sequences=sequences, wide=True)
    assert (units["CT_original_firstorder_Mean"], units["PET_original_firstorder_Mean"]) == (ARBITRARY, SUV)


def test_pet_that_was_stored_as_skipped_is_read_again(bench):
    bench.start(routes=[{"name": "ct", "match": {"Modality": "CT"}}]).receive(pet_ct())
    bench.outwait()
    bench.close()
    with closing(connect(bench.state / "node.sqlite")) as database, database:
        for digest, stored in database.execute("SELECT digest, header FROM objects").fetchall():
            header = Header.from_json(stored)
            if header.modality == "PT":
                header = replace(
                    header, kind="other", frames=(), remark="modality PT has no extraction preset"
                )
            query = "UPDATE objects SET header = ?, options = 'earlier' WHERE digest = ?"
            database.execute(query, [header.to_json(), digest])
    bench.start().outwait()
    assert sorted(bench.export()["route"]) == ["ct", "pt"]
    assert not bench.reasons("failed")


def test_the_migration_has_skipped_pet_planned_again(tmp_path):
    with closing(connect(tmp_path / "node.sqlite")) as database, database:
        database.executescript((Path(__file__).parent / "state-v1/node.sql").read_text())
        for case_id, modality in ((1, "PT"), (2, "NM")):
            database.execute("INSERT INTO series VALUES (?, '[]', 0, 0, 1)", [modality])
            reason = f"modality {modality} has no extraction preset: only CT and MR are read"
            query = "UPDATE cases SET key = ?, state = 'skipped', reason = ? WHERE id = ?"
            database.execute(query, [modality, reason, case_id])
    create_database(tmp_path)
    with open_database(tmp_path) as database:
        assert [row["uid"] for row in database.execute("SELECT uid FROM series WHERE dirty")] == ["PT"]
