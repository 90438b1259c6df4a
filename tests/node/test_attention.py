"""What the page tells an administrator to do, and how it looks on a desk and on a phone."""

import copy
import re

import pytest

from radharm_daemon.state.database import insert
from radharm_daemon.state.names import with_named_objects
from tests.browser import browser
from tests.node.page import page_of
from tests.node.studies import of_patient
from tests.node.support import model_route, patients

# The cells, figures and notices that end beyond the window, or that hold more than they show.
OUT_OF_VIEW = """() => [...document.querySelectorAll("td, dd, figure, .card, .scroll")]
    .filter(one => one.getBoundingClientRect().right > innerWidth || one.scrollWidth > one.clientWidth + 1)
    .map(one => one.innerText)"""


def with_empty_roi(number):
    *images, mask = patients(number)
    roi, contours = copy.deepcopy(mask.StructureSetROISequence[0]), copy.deepcopy(mask.ROIContourSequence[0])
    roi.ROIName, roi.ROINumber, contours.ReferencedROINumber = "Node", 9, 9
    del contours.ContourSequence
    mask.StructureSetROISequence.append(roi)
    mask.ROIContourSequence.append(contours)
    return [*images, mask]


def with_misplaced_mask(number):
    *images, mask = patients(number)
    mask.StructureSetLabel = "Plan 1"
    for contour in mask.ROIContourSequence[0].ContourSequence:
        contour.ContourData = [value + 900 * (at % 3 == 0) for at, value in enumerate(contour.ContourData)]
    return [*images, mask]


@pytest.fixture
def troubled(bench, cohort):
    """SIM-001 has an empty ROI, SIM-002 has failed, SIM-003 waits for its mask, and SIM-004 is done."""
    done = patients(3)
    for dataset in done:
        dataset.StudyDate, dataset.SeriesDescription = "20240229", "Thorax follow-up"
    bench.start(routes=[model_route(cohort)])
    bench.receive([*with_empty_roi(0), *with_misplaced_mask(1), *patients(2)[:-1], *done])
    return bench


def test_each_item_has_its_whole_reason_and_a_next_step_at_any_width(troubled):
    with page_of(troubled) as client, browser(1280) as page:
        page.goto(client.link)
        assert "token" not in page.url
        failed, waiting, empty = page.locator("#attention tbody tr").all_inner_texts()
        case = troubled.status()["attention"][0]["case"]
        assert "Plan 1" in failed
        assert f"radharm dismiss {case}" in failed
        assert f"radharm dismiss --mask {patients(1)[-1].SOPInstanceUID}" in failed
        assert not re.search(r"[0-9a-f]{64}|\.dcm", failed)
        assert "Next: Send what is missing" in waiting
        assert "ROI 'Node': the ROI has no contours" in empty
        assert re.search(r"SIM-004\s+2024-02-29\s+Thorax follow-up", page.inner_text("#results"))
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            for path in ("", "results/1", "cases/failed", "attention/empty", "?patient=sim"):
                page.goto(f"{client.base_url}{path}")
                assert page.evaluate(OUT_OF_VIEW) == [], (width, path)
        assert page.errors == []


def test_search_finds_part_of_an_id_in_any_case_and_state(troubled):
    with page_of(troubled) as client:

        def found(text):
            return set(re.findall(r">(SIM-\d+)<", client.get("/", params={"patient": text}).text))

        assert found("sim-00") == {"SIM-001", "SIM-002", "SIM-003", "SIM-004"}
        assert (found("002"), found(" m-003 "), found("%"), found("SIM_001")) == (
            {"SIM-002"},
            {"SIM-003"},
            set(),
            set(),
        )
        assert "no mask was found" in client.get("/?patient=sim-003").text


def test_search_puts_the_exact_id_first_and_pages_through_the_rest(bench, monkeypatch):
    monkeypatch.setattr("radharm_daemon.web.pages.RESULTS_A_PAGE", 2)
    bench.start()
    for number, name in enumerate(["P17", "P1", "P12", "P13"]):
        bench.receive(of_patient(patients(number), name))
    for number, name in enumerate(["P14", "P140"], start=4):
        bench.receive(of_patient(patients(number)[:-1], name))
    with page_of(bench) as client:
        first = client.get("/?patient=p1").text
        second = client.get(re.search(r'href="(/\?before.*?)#', first)[1].replace("&amp;", "&")).text
        found = [re.findall(r">(P\d+)<", page) for page in (first, second, client.get("/?patient=P14").text)]
    assert found == [["P1", "P13", "P140", "P14"], ["P140", "P14", "P12", "P17"], ["P14", "P140"]]


def test_a_long_list_gives_its_count_and_leads_to_every_item(bench):
    bench.start().receive(patients(0)[:-1])
    with bench.database as database:
        original = dict(database.execute("SELECT * FROM cases").fetchone())
        for number in range(2, 61):
            insert(database, "cases", original | {"id": number, "key": number, "patient_id": f"SIM-{number}"})
    with page_of(bench) as client:
        assert '<a href="/attention/waiting">See all 60</a>' in client.get("/").text
        first, second = client.get("/attention/waiting").text, client.get("/attention/waiting?skip=50").text
        assert 'href="?skip=50"' in first
        assert len(set(re.findall(r">(SIM-\d+)<", first + second))) == 60


def test_a_stored_reason_names_its_mask_wherever_the_state_folder_was(bench):
    *_, mask = with_misplaced_mask(0)
    bench.start().receive([mask])
    (file,) = bench.stored_files()
    for state in (bench.state, "/moved/state"):
        reason = f"outside: {state}/{file.relative_to(bench.state)} is for another image"
        assert with_named_objects(bench.database, bench.state, reason) == (
            f'outside: mask "Plan 1" ({mask.SOPInstanceUID}) is for another image'
        )


def test_every_page_says_what_fails_the_health_check(bench):
    bench.start().receive(patients(0))
    with page_of(bench) as client:
        assert 'id="health"' not in client.get("/").text
        bench.clock.sleep(1000)
        assert client.get("/healthz").status_code == 503
        for path in ("/", "/results/1", "/cases/done"):
            assert re.search('id="health".*loop is stuck', client.get(path).text, re.DOTALL)


def test_search_leads_from_an_id_that_was_corrected_to_the_new_one(bench):
    datasets = patients(0)
    bench.start().receive(datasets)
    for dataset in datasets:
        dataset.PatientID = "NEW 7"
    bench.receive(datasets)
    bench.outwait()
    with page_of(bench) as client:
        assert '<a href="/?patient=NEW%207">NEW 7</a>' in client.get("/?patient=sim-001").text
        assert "Nothing has arrived" in client.get("/?patient=sim-002").text
