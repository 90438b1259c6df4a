"""Fetching from a PACS: what a mask names, and what a list names."""

import copy

import pytest
from pydicom.uid import generate_uid

from radharm.errors import InputError
from radharm_daemon.commands import fetch
from radharm_daemon.commands.dismiss import dismiss
from radharm_daemon.commands.retry import retry
from radharm_daemon.config import Tls, load_node_config
from radharm_daemon.network import tls_context
from radharm_daemon.pacs.id_list import Request, read_id_list
from tests.node.archive import Archive
from tests.node.page import buttons, page_of
from tests.node.stow import WRITABLE
from tests.node.studies import NORTH, SOUTH, of_person
from tests.node.support import certificates, free_port, patients

# With these settings every slice counts, so a part of a series would give a plausible wrong number.
NORMALISED = {"features": ["*_Mean"], "extractor": {"params": {"setting": {"normalize": True}}}}


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start(bench, port):
    def start(node=None, **keys):
        pacs = {"host": "127.0.0.1", "port": port, "ae_title": "PACS"}
        return bench.start({"pacs": pacs, **(node or {})}, **keys)

    return start


@pytest.fixture
def archive(bench, port, monkeypatch):
    archive = Archive(patients(0), lambda datasets: bench.store(datasets, "PACS"))
    with archive.serving(port, monkeypatch):
        yield archive


@pytest.fixture
def fetch_list(bench, monkeypatch):
    """Do what `radharm fetch` does, with the bench's node working while it waits."""
    monkeypatch.setattr(fetch, "running_node", lambda _: True)
    monkeypatch.setattr(fetch, "time", copy.copy(bench.clock))
    fetch.time.time, fetch.time.sleep = bench.clock.time, bench.run

    def fetch_list(*ids):
        findings = fetch.search([Request({"PatientID": one}) for one in ids], bench.config)
        return findings, fetch.fetch(findings, bench.config.node)

    return fetch_list


def as_another_series(images, **attributes):
    copies, series_uid = copy.deepcopy(images), generate_uid()
    for image in copies:
        image.update({"SeriesInstanceUID": series_uid, "SOPInstanceUID": generate_uid(), **attributes})
    return copies


def test_a_mask_fetches_only_its_series_and_only_once(start, archive):
    *images, mask = archive.datasets
    archive.datasets += as_another_series(images)
    bench = start()
    bench.receive([mask])
    bench.receive([mask])
    start().outwait()
    assert archive.moves == [images[0].SeriesInstanceUID]
    assert (len(bench.export()), bench.status()["attention"], bench.status()["idle"]) == (1, [], True)


def test_nothing_is_asked_for_a_series_that_is_pushed_after_its_mask(start, archive):
    *images, mask = archive.datasets
    bench = start()
    bench.receive([mask, *images[:2]])
    bench.receive(images[2:])
    bench.outwait()
    assert (archive.queries, len(bench.export())) == ([], 1)


def test_a_series_is_found_in_another_study_of_the_patient_but_not_of_another(start, archive):
    *images, mask = archive.datasets
    mask.StudyInstanceUID, archive.loose = generate_uid(), True
    for image in images:
        image.PatientID = mask.PatientID.lower()
    bench = start()
    bench.receive([mask])
    assert "has no such series for this patient" in bench.reasons("waiting")[0]
    assert not archive.moves
    for image in images:
        image.PatientID = mask.PatientID
    bench.outwait()
    assert len(bench.export()) == 1


@pytest.mark.parametrize("patient_id", ["", "SIM*", "SIM-00?", "SIM-001\\SIM-002"])
def test_a_masks_odd_patient_id_widens_no_query(start, archive, patient_id):
    mask = copy.deepcopy(archive.datasets[-1])
    mask.PatientID, mask.StudyInstanceUID = patient_id, generate_uid()
    start().receive([mask])
    assert {(query.StudyInstanceUID, query.PatientID) for query in archive.queries} == {
        (mask.StudyInstanceUID, "")
    }


def test_a_pacs_that_is_down_is_named_and_asked_after_a_restart(bench, start, port, monkeypatch):
    datasets = patients(0)
    bench.start().receive(datasets[-1:])
    start().run(5)
    (item,) = bench.status()["attention"]
    assert f"PACS at 127.0.0.1:{port} cannot be reached" in item["reason"]
    with Archive(datasets, bench.store).serving(port, monkeypatch):
        start().run(3)
    assert len(bench.export()) == 1


@pytest.mark.parametrize(
    ("limit", "status", "counts", "reason"),
    [
        (0, 0xA801, True, "does not know RADHARM"),
        (0, 0xA702, True, "refused the move or gave it up (status 0xA702)"),
        (7, 0xB000, True, "failed to send 1 of the series' objects (status 0xB000), and 7 of 8"),
        (7, 0xB000, False, "answered with a warning"),
        (7, None, False, "stopped answering"),
        (7, 0x0000, True, "as sent to RADHARM, and 7 of 8 objects have come"),
        (0, 0x0000, False, "nothing has come"),
    ],
)
def test_a_move_that_fails_gives_a_reason_and_no_result_from_a_part(
    start, archive, limit, status, counts, reason
):
    archive.limit, archive.status, archive.counts = limit, status, counts
    bench = start(**NORMALISED)
    bench.receive(archive.datasets[-1:])
    bench.outwait()
    bench.outwait()
    (item,) = bench.status()["attention"]
    assert (item["state"], bench.workers.done) == ("waiting", [])
    assert reason in item["reason"]
    archive.limit, archive.status = None, 0x0000
    assert retry(bench.config).fetches == 1
    bench.run(2)
    bench.outwait()
    assert (len(bench.export(history=True)), bench.status()["attention"]) == (1, [])


def test_warnings_about_objects_that_all_came_cost_nothing(start, archive):
    archive.status = 0xB000
    bench = start()
    bench.receive(archive.datasets[-1:])
    bench.outwait()
    assert (len(archive.moves), len(bench.export()), bench.status()["attention"]) == (1, 1, [])


def test_a_dismissed_case_is_not_asked_for_any_more(start, archive):
    archive.limit, archive.status = 0, 0xA801
    bench = start()
    bench.receive(archive.datasets[-1:])
    dismiss(bench.config, [bench.status()["attention"][0]["case"]])
    archive.moves.clear()
    bench.outwait()
    assert (archive.moves, bench.status()["attention"]) == ([], [])


def test_a_mask_that_comes_after_retention_has_its_images_fetched_again(start, archive):
    *images, mask = archive.datasets
    bench = start({"keep_unfinished_days": 1})
    bench.receive(images)
    bench.clock.sleep(2 * 86400)
    bench.run(1)
    assert not bench.stored_files()
    bench.receive([mask])
    bench.outwait()
    assert len(bench.export()) == 1


def test_the_sequences_that_take_a_mask_are_fetched_with_its_series(start, archive):
    *images, mask = archive.datasets
    for image in images:
        image.SeriesDescription = "plain"
    archive.datasets += as_another_series(images, SeriesDescription="late")
    archive.datasets += as_another_series(images, SeriesDescription="scout")
    sequences = {name: {"match": {"SeriesDescription": name}} for name in ("plain", "late")}
    bench = start(sequences=sequences, wide=True, features=["*_Mean"])
    bench.receive([mask])
    bench.outwait()
    assert len(archive.moves) == 2
    (row,) = bench.export(history=True).to_dict("records")
    assert row["plain_original_firstorder_Mean"] == row["late_original_firstorder_Mean"]


def test_a_series_that_no_route_wants_is_left_in_the_pacs(start, archive):
    bench = start(routes=[{"name": "mr", "match": {"Modality": "MR"}}])
    bench.receive(archive.datasets[-1:])
    assert not archive.moves
    assert "no route matches" in bench.reasons("waiting")[0]


def test_the_receivers_tls_is_used_for_the_pacs_too(bench, start, port, monkeypatch, tmp_path):
    files, datasets = certificates(tmp_path / "tls"), patients(0)
    context = tls_context(Tls(**files), server=True)
    with Archive(datasets, bench.store).serving(port, monkeypatch, ssl_context=context):
        start({"dicom": {"port": 0, "tls": files}}).receive(datasets[-1:])
    assert len(bench.export()) == 1


@pytest.mark.parametrize("counts", [True, False])
def test_a_list_is_fetched_exactly_and_resumed(start, archive, fetch_list, counts):
    archive.datasets += patients(1, 2) + patients(3)[:-1]
    ids = sorted({dataset.PatientID for dataset in archive.datasets})
    archive.loose, archive.counts, archive.limit, archive.status = True, counts, 1, 0xB000 * counts
    bench = start()
    if counts:
        _, fetched = fetch_list(ids[0])
        assert (fetched.new, len(fetched.failed)) == (1, 1)
    archive.limit, archive.status = None, 0x0000
    findings, fetched = fetch_list(ids[0], ids[1], ids[2].lower(), ids[3])
    assert ["not found" in findings.missing[0], "no RTSTRUCT" in findings.missing[1]] == [True, True]
    assert (fetched.new + fetched.present, fetched.failed) == (4, [])
    archive.moves.clear()
    _, fetched = fetch_list(ids[0], ids[1])
    bench.outwait()
    assert (fetched.new, fetched.present, archive.moves) == (0, 4, [])
    assert list(bench.export()["patient_id"]) == ids[:2]


@pytest.mark.parametrize("counts", [True, False])
def test_a_pacs_that_confirms_before_it_sends_is_asked_once(start, archive, fetch_list, counts):
    bench, unsent = start(**NORMALISED), []
    archive.deliver, archive.counts = unsent.extend, counts

    def send_one_in_ten_seconds(_):
        bench.run(1)
        bench.clock.sleep(9)
        if unsent:
            bench.store([unsent.pop(0)], "PACS")

    fetch.time.sleep = send_one_in_ten_seconds
    _, fetched = fetch_list("SIM-001")
    assert (fetched.new, fetched.failed, len(archive.moves), unsent) == (2, [], 2, [])
    bench.outwait()
    assert (len(bench.export(history=True)), bench.status()["attention"]) == (1, [])


def test_an_id_that_two_people_have_is_fetched_only_with_its_issuer(start, archive, fetch_list, tmp_path):
    archive.datasets, archive.loose = of_person(patients(0), NORTH) + of_person(patients(1), SOUTH), True
    bench = start()
    findings, fetched = fetch_list("SIM-001")
    assert ("several people" in findings.missing[0], fetched.new, archive.moves) == (True, 0, [])
    path = tmp_path / "list.csv"
    path.write_text("patient_id,issuer_of_patient_id\nSIM-001,SOUTH\n,NORTH\n")
    findings = fetch.search(read_id_list(path), bench.config)
    assert set(findings.wanted) == {archive.datasets[-1].SeriesInstanceUID}
    assert "its ID is empty" in findings.missing[0]


def test_the_pacs_is_asked_for_the_second_person_by_the_id_that_it_knows(start, archive):
    archive.datasets = of_person(patients(1), SOUTH)
    bench = start()
    bench.receive(of_person(patients(0), NORTH) + archive.datasets[-1:])
    bench.outwait()
    assert bench.export()["patient_id"].tolist() == ["SIM-001", "SIM-001 (SOUTH)"]


def test_a_listed_mask_that_the_pacs_refuses_needs_attention(start, archive, fetch_list):
    archive.limit, archive.status = 0, 0xA801
    bench = start()
    _, fetched = fetch_list(archive.datasets[0].PatientID)
    (item,) = bench.status()["attention"]
    assert (item["kind"], item["reason"]) == ("fetching", fetched.failed[0]["reason"])

    uid = archive.datasets[-1].SeriesInstanceUID
    assert f"`radharm dismiss --series {uid}`" in item["next_step"]
    with page_of(start(WRITABLE)) as client:
        undo = buttons(client.post(buttons(client.get("/"))["Stop fetching"]))["Undo"]
    asked = len(archive.moves)
    retry(bench.config)
    start().run(60)
    assert (len(archive.moves), bench.status()["attention"], bench.status()["idle"]) == (asked, [], True)
    with pytest.raises(InputError, match="not asking"):
        dismiss(bench.config, series=["1.2.3"])
    with page_of(start(WRITABLE)) as client:
        assert client.post(undo).is_success
    bench.run(3)
    assert len(archive.moves) > asked


def test_ids_that_would_widen_a_query_are_named_and_never_sent(start, archive, tmp_path):
    archive.datasets[0].PatientID = "Müller 007"
    path = tmp_path / "list.csv"
    path.write_text("Patient ID;site\n*;a\nSIM-00?;a\nA\\B;a\n;a\n Müller 007 ;a\n", encoding="utf-8")
    findings = fetch.search(read_id_list(path), start().config)
    assert ["not asked for" in sentence for sentence in findings.missing] == [True] * 4
    assert [query.PatientID for query in archive.queries if "PatientID" in query] == ["Müller 007"]
    assert len(findings.wanted) == 1


def test_a_list_keeps_ids_as_text_and_an_empty_cell_does_not_mean_all_studies(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("PatientID,Accession Number\n007,1.10\n007,1.10\n008,\n")
    first, second = read_id_list(path)
    assert first == Request({"PatientID": "007", "AccessionNumber": "1.10"})
    assert "empty cell" in second.refusal
    path.write_text("patient_id,study_uid\n007,\n,1.2.3\n")
    assert read_id_list(path) == [Request({"PatientID": "007"}), Request({"StudyInstanceUID": "1.2.3"})]
    path.write_text("Patient ID\n007\nAB 12\n8\n9\n")
    assert [request.keys["PatientID"] for request in read_id_list(path)] == ["007", "AB 12", "8", "9"]
    path.write_text("A1\nA2\n")
    with pytest.raises(InputError, match="names a column patient_id"):
        read_id_list(path)


def test_a_case_that_is_forced_on_a_part_of_its_series_says_so_until_the_rest_comes(start, archive):
    archive.limit, archive.status = 7, 0xB000
    (study,) = archive.datasets[-1].ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence
    study.RTReferencedSeriesSequence[0].ContourImageSequence.pop()  # The mask alone would not show the gap.
    bench = start(**NORMALISED)
    bench.receive(archive.datasets[-1:])
    retry(bench.config, [bench.status()["attention"][0]["case"]])
    bench.run(2)
    assert "slices may be missing" in bench.export()["notes"].item()
    archive.limit = None
    bench.outwait()
    bench.outwait()
    assert "slices may be missing" not in bench.export().to_csv()


@pytest.mark.parametrize(
    ("segmenter", "count"),
    [
        ({"use": "command", "run": ["true", "{image}", "{mask}"]}, 2),
        ({"use": "command", "run": ["true", "{image}", "{mask}"], "modality": "MR"}, 1),
        ({"use": "threshold", "share": 0.4}, 1),
    ],
)
def test_a_route_that_draws_its_own_rois_wants_series_without_a_mask(archive, port, segmenter, count):
    node = {"pacs": {"host": "127.0.0.1", "port": port, "ae_title": "PACS"}}
    config = load_node_config({"node": node, "routes": [{"name": "all", "segmenters": [segmenter]}]})
    findings = fetch.search([Request({"PatientID": archive.datasets[0].PatientID})], config)
    assert len(findings.wanted) == count
