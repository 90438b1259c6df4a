"""The buttons of a writable page."""

import html
import logging
import re
import shutil

import pandas as pd
import pytest
import yaml

from tests.browser import browser
from tests.node.bench import encoded
from tests.node.page import buttons, page_of
from tests.node.stow import WRITABLE, zipped
from tests.node.studies import MEAN, extracted, of_patient, study, under_a_new_uid
from tests.node.support import model_route, patients
from tests.node.test_adoption import BONE
from tests.node.test_mending import misplace


def test_someone_with_the_link_drops_a_study_mends_its_mask_and_downloads_the_table(bench):
    images, mask = study()
    faulty = under_a_new_uid(mask)
    misplace(faulty)
    files = {f"{number}.dcm": encoded(one) for number, one in enumerate([*images, faulty])}
    (bench.folder / "study.zip").write_bytes(zipped(files))
    (bench.folder / "mended.dcm").write_bytes(encoded(mask))
    with page_of(bench.start(WRITABLE)) as client, browser() as page:
        page.goto(client.link)
        for file, advice in (
            ("study.zip", "mended objects"),
            ("mended.dcm", "has taken its place"),
        ):
            with page.expect_navigation():
                page.set_input_files("#drop-files", bench.folder / file)
            bench.outwait()
            page.get_by_text(advice).wait_for()
            assert page.locator("code").count() == 0
        page.get_by_role("button", name="Set mask aside").click()
        assert page.inner_text("[role=status] h3") == f"Set mask {faulty.SOPInstanceUID} aside"
        bench.outwait()
        page.get_by_text("Back").click()
        with page.expect_download() as download:
            page.get_by_text("Download the node's whole table").click()
        assert (page.locator("#attention").count(), page.errors) == (0, [])
        [row] = pd.read_csv(download.value.path()).to_dict("records")
    expected = extracted(bench.folder, [*images, mask])[MEAN].item()
    assert (row["roi_name"], row[MEAN]) == ("GTV", pytest.approx(expected, rel=1e-14))


@pytest.mark.parametrize("label", ["Dismiss case", "Set mask aside"])
def test_a_dismissal_is_logged_and_can_be_undone_later(bench, caplog, label):
    caplog.set_level(logging.INFO, "radharm_daemon.web")
    datasets = of_patient(patients(0), "Doe Jane")
    bench.start(WRITABLE).receive(datasets)
    with page_of(bench) as client:
        for undo_on in (None, "/results/{}", "/cases/skipped"):
            number = bench.export()["result_id"].item()
            answer = client.post(buttons(client.get(f"/results/{number}"))[label])
            bench.outwait()
            assert bench.export().empty
            client.post(buttons(client.get(undo_on.format(number)) if undo_on else answer)["Undo"])
            bench.outwait()
    assert (len(bench.export()), bench.status()["attention"]) == (1, [])
    what = "case 1" if label == "Dismiss case" else f"mask {datasets[-1].SOPInstanceUID}"
    assert (caplog.text.count(what), "Doe" in caplog.text) == (6, False)


def test_only_a_writable_page_has_buttons_and_retry_runs_the_case_again(bench):
    images, mask = study()
    misplace(mask)
    bench.start(WRITABLE).receive([*images, mask])
    with page_of(bench) as client:
        offered = buttons(client.get("/"))
        assert set(offered) == {"Retry", "Set mask aside", "Dismiss case"}
        assert client.get(offered["Dismiss case"]).status_code == 405
        for query in ("dismiss?case=9", "dismiss?case=x", "dismiss?case=1&undo", "dismiss", "adopt?route=ct"):
            assert client.post(f"/press/{query}").status_code == 409
        assert "1 case and 0 deliveries" in client.post(offered["Retry"]).text
        assert bench.status()["cases"]["queued"] == 1
    bench.start().run(2)
    with page_of(bench) as client:
        assert buttons(client.get("/")) == {}
        assert client.post(offered["Dismiss case"]).status_code == 403


def test_adopting_gives_a_model_and_the_line_that_names_it(bench, cohort):
    shutil.copy(cohort / "model.rhm", bench.folder)
    route = model_route(bench.folder, name="lung & 'more'")
    bench.start(WRITABLE, routes=[route]).receive(patients(30, 31, 32, 33, 34, protocol=BONE))
    with page_of(bench) as client:
        answer = client.post(buttons(client.get("/"))["Adopt"])
    line = yaml.safe_load(html.unescape(re.search('id="line">(.*)<', answer.text)[1]))
    assert line == {"model": str(bench.folder / "model-adopted-1.rhm")}
    bench.start(WRITABLE, routes=[route | line]).run(1)
    with page_of(bench) as client:
        assert client.post(buttons(client.get("/"))["Redo outdated results"]).is_success
    bench.run(3)
    assert (set(bench.export()["status"]), bench.status()["notices"]) == ({"ok"}, [])
