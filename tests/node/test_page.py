"""The status page, the health check and the metrics."""

import dataclasses
import io
from itertools import product

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from radharm.simulation import SCANNERS
from tests.browser import browser
from tests.node.page import page_of
from tests.node.support import model_route, patients

SCRIPT = "<script>window.broken = 1</script>"
TOKEN = "a token of some length"


def test_the_page_in_a_browser_shows_users_text_as_text(bench, cohort):
    datasets = patients(0, protocol=dataclasses.replace(SCANNERS[0], kernel="<b>BONE", model="<i>Model"))
    datasets[-1].StructureSetROISequence[0].ROIName = SCRIPT
    bench.start(routes=[model_route(cohort)]).receive([*patients(1, 3), *datasets, *patients(2)[:-1]])
    with page_of(bench) as client, browser() as page:
        page.goto(client.link)
        assert page.locator("#results td").get_by_text(SCRIPT, exact=True).is_visible()
        assert "no mask was found" in page.inner_text("#attention")
        assert page.locator("#scanners .badge").all_inner_texts() == [
            "Outside the calibration: <b>BONE, 120 kV, 2.5 mm (1 scan)"
        ]
        assert page.locator("#scanners circle.done").count() == 4
        assert page.eval_on_selector_all("img", "all => all.map(one => one.naturalWidth > 0)") == [True] * 3
        assert page.locator("script, i, td b").count() == 0
        page.get_by_label("Patient ID").fill("SIM-001")
        page.get_by_role("button", name="Find").click()
        page.wait_for_url("**/?patient=SIM-001#results")
        page.locator(".results").get_by_text("SIM-001").click()
        assert page.inner_text(".roi h3") == SCRIPT
        assert page.locator("script, i, b").count() == 0
        with page.expect_download() as download:
            page.get_by_text("Raw features").click()
        assert pd.read_csv(download.value.path())["roi_name"].tolist() == [SCRIPT]
        assert page.errors == []
        assert all(url.startswith(str(client.base_url)) for url in page.requested)


# The words that a line ends in, although their letters go on in the next one.
BROKEN_WORDS = """() => {
    const broken = [];
    const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/[A-Za-z][a-z]+|[A-Z]+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


def test_long_names_break_between_their_words(bench):
    datasets = patients(0, 1)[:-1]
    for dataset in datasets:
        dataset.PatientID = f"Universitaetsklinikum_Heidelberg_{dataset.PatientID}"
        dataset.SeriesDescription = "Thorax^Abdomen_Kontrastmittel_portalvenoes_Rekonstruktion"
        dataset.StationName = "Computertomograf"
    datasets[8].StructureSetROISequence[0].ROIName = "GrossTumourVolume_mediastinal_lymphnodes_preoperative"
    bench.start().receive(datasets + patients(2)[-1:])
    with page_of(bench) as client, browser() as page:
        page.goto(client.link)
        for address, width in product(["", "cases/skipped", "results/1"], [1200, 920, 390]):
            page.set_viewport_size({"width": width, "height": 900})
            page.goto(f"{client.base_url.join(address)}")
            assert page.evaluate(BROKEN_WORDS) == [], (address, width)
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_scanner_that_drifts_under_a_known_protocol_is_flagged(bench, cohort):
    bench.start(routes=[model_route(cohort)]).receive(patients(20, 22, 24, 21, 23, 25))
    with page_of(bench) as client:
        assert "Drift:" not in client.get("/").text
        noisy = dataclasses.replace(SCANNERS[0], exposure_mas=5, model="Ageing")
        bench.receive(patients(30, 32, 34, protocol=noisy))
        assert client.get("/").text.count("Drift: the last 3 results") == 1


def test_health_metrics_downloads_and_odd_addresses(bench):
    bench.start().receive(patients(0, 1))
    with page_of(bench) as client:
        assert client.get("/healthz").text == "ok\n"
        families = text_string_to_metric_families(client.get("/metrics").text)
        samples = {
            (one.name, *one.labels.values()): one.value for family in families for one in family.samples
        }
        assert samples["radharm_cases", "done"] == 2
        assert samples[("radharm_instances_received_total",)] == 7
        downloaded = pd.read_csv(io.StringIO(client.get("/export.csv").text), engine="pyarrow")
        assert (
            downloaded["original_glcm_Contrast"].tolist() == bench.export()["original_glcm_Contrast"].tolist()
        )
        assert "SIM-002" in client.get("/cases/done").text
        for path in ("/results/99", f"/results/{'9' * 40}", "/results/x", "/results/1/5.png", "/cases/none"):
            assert client.get(path).status_code == 404
        assert client.get("/", params={"before": "'", "patient": "' OR 1=1 --"}).text.count("SIM-") == 0


@pytest.mark.parametrize(
    ("host", "code"),
    [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("node.example", 200),
        ("other.example", 400),
        ("192.0.2.1", 400),
        ("[", 400),
    ],
)
def test_the_host_header_is_checked(bench, host, code):
    with page_of(bench.start({"web": {"port": 0, "allowed_hosts": "Node.example"}})) as client:
        assert client.get("/", headers={"Host": host}).status_code == code


def test_a_configured_token_guards_all_but_the_health_check(bench):
    with page_of(bench.start({"web": {"port": 0, "token": TOKEN}}), signed_in=False) as client:
        for path in ("/", "/metrics", "/export.csv"):
            assert client.get(path).status_code == 401
            assert client.get(path, auth=("", "wrong")).status_code == 401
            assert client.get(path, auth=("anyone", TOKEN)).status_code == 200
            assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert client.get("/healthz").status_code == 200
    assert not any(TOKEN in route.yaml for route in bench.routes.values())
