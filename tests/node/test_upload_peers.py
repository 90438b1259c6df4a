"""Uploads from Chromium, dicomweb-client and Orthanc."""

import pandas as pd
import pytest

from radharm_daemon.web.token import page_token
from tests.browser import browser
from tests.node.bench import encoded
from tests.node.page import page_of
from tests.node.stow import WRITABLE, dicomweb_plugin, zipped
from tests.node.studies import MEAN, extracted, study
from tests.node.support import assert_same_rows, orthanc, patients
from tests.support import need_module


def drop(page, path):
    """Drag a file or folder from the disk onto the page."""
    session = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 120, "data": dragged})


def test_a_dropped_folder_leads_to_the_reason_for_no_result_and_a_zip_to_the_result(bench):
    images, mask = study()
    (bench.folder / "study" / "ct").mkdir(parents=True)
    for number, image in enumerate(images):
        (bench.folder / "study" / "ct" / f"{number}.dcm").write_bytes(encoded(image))
    (bench.folder / "study" / "a &amp; ü.txt").write_text("notes")
    (bench.folder / "mask.ZIP").write_bytes(zipped({"mask": encoded(mask)}))
    with page_of(bench.start(WRITABLE)) as client, browser() as page:
        page.goto(client.link)
        drop(page, bench.folder / "study")
        page.wait_for_url("**/uploads/*")
        assert page.inner_text("h1") == "8 files stored, 1 refused"
        assert page.inner_text("#refused td") == "study/a &amp; ü.txt"
        assert page.is_visible("#working")
        bench.outwait()
        assert "no mask was found" in page.inner_text("#attention")
        with page.expect_navigation():
            page.set_input_files("#drop-files", bench.folder / "mask.ZIP")
        bench.outwait()
        with page.expect_download() as download:
            page.get_by_text("Download the node's whole table").click()
        table = pd.read_csv(download.value.path())
        assert table[MEAN].item() == pytest.approx(
            extracted(bench.folder, [*images, mask])[MEAN].item(), rel=1e-14
        )
        assert (page.locator("#working, #attention").count(), page.errors) == (0, [])


def test_dicomweb_client_stores_studies(bench):
    dicomweb, first, second = need_module("dicomweb_client"), patients(0), patients(1)
    with page_of(bench.start(WRITABLE)) as page:
        session = need_module("requests").Session()
        session.trust_env, session.auth = False, ("anyone", page_token(bench.config.node))
        client = dicomweb.DICOMwebClient(f"{page.base_url}dicom-web", session, chunk_size=10_000)
        assert len(client.store_instances(first).ReferencedSOPSequence) == len(first)
        answer = client.store_instances([first[0], *second], second[0].StudyInstanceUID)
    assert [item.ReferencedSOPInstanceUID for item in answer.FailedSOPSequence] == [first[0].SOPInstanceUID]
    bench.outwait()
    assert_same_rows(bench.export(), extracted(bench.folder, [*first, *second]))


@pytest.mark.usefixtures("with_orthanc")
def test_orthanc_sends_a_study_and_notices_a_refusal(isolated, bench):
    datasets, large = patients(0), study(1)[0][0]
    large.PixelData = bytes(2**21)
    with page_of(bench.start({**WRITABLE, "dicom": {"max_object_mb": 1}})) as page:
        server = [f"{page.base_url}dicom-web/", "orthanc", page_token(bench.config.node)]
        with orthanc(bench.folder, **dicomweb_plugin(Servers={"node": server})) as (_, api):
            ids = [api.post("/instances", content=encoded(one)).json()["ID"] for one in [*datasets, large]]
            for chosen, succeeds in ((ids[:-1], True), (ids[-2:], False)):
                sent = api.post(
                    "/dicom-web/servers/node/stow", json={"Resources": chosen, "Synchronous": True}
                )
                assert sent.is_success == succeeds, sent.text
    bench.outwait()
    assert_same_rows(bench.export(), extracted(bench.folder, datasets))
