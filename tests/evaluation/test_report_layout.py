"""Reports on paper and on a phone, in Chromium."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import radharm
from radharm.data.scan import Roi, Scan
from radharm.io.picture import roi_picture
from tests.browser import browser
from tests.evaluation.cohorts import simulate
from tests.evaluation.test_reports import report_run

# 210 mm, less the report's two margins of 15 mm.
A4_WIDTH = 680
SCANNERS = [
    f"GE MEDICAL SYSTEMS LightSpeed VCT {number} / STANDARD / 1.25 mm / 120 kVp" for number in range(4)
]
OUTSIDE = """selector => [...document.querySelectorAll(selector)]
    .filter(part => part.checkVisibility() && part.getBoundingClientRect().right > innerWidth)
    .map(part => part.outerHTML.slice(0, 80))"""
# The height in px of each visible plot's smallest text.
SMALLEST_TEXT = """() => [...document.querySelectorAll('#plots figure.card img')]
    .filter(image => image.checkVisibility()).map(image => {
        const svg = atob(image.src.split(',')[1]);
        const sizes = [...svg.matchAll(/font(?:-size)?: (?:\\d+ )?([\\d.]+)px/g)].map(found => +found[1]);
        return Math.min(...sizes) * image.clientWidth / svg.match(/viewBox="0 0 ([\\d.]+)/)[1];
    })"""


@pytest.fixture(scope="module")
def page():
    with browser() as opened:
        yield opened


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    long_names = simulate(120, 6).rename(columns=lambda name: name.replace("_F", "_" + "LongRunEmphasis" * 4))
    table = long_names.assign(site=[f"Site {row % 20}" for row in range(120)], stage=list(range(12)) * 10)
    radharm.audit(table, {"evaluate": {"batch": "site", "target": "stage"}}, folder / "audit")
    table = long_names.assign(acq_kernel=SCANNERS * 30)
    evaluate = {"methods": "combat", "repeats": 2, "target": "grade", "models": ["lasso"], "split": "batch"}
    radharm.compare(table, {"evaluate": evaluate}, folder / "compare", jobs=1)
    png = io.BytesIO()
    Image.new("RGB", (8, 8)).save(png, "PNG")
    table.loc[:4, "patient_id"] = "P0"
    pictures = dict.fromkeys(range(5), png.getvalue())
    report_run(folder / "run", table, [{"use": "combat", "batch": "acq_kernel"}], pictures=pictures)
    return folder


def show(page, folder, width, media="screen"):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto((folder / "report.html").as_uri())


def svg_texts(path):
    """Give a figure's text in one string, after checking that each line starts within the figure."""
    root = ElementTree.parse(path).getroot()
    width, height = map(float, root.get("viewBox").split()[2:])
    texts = root.findall(".//{*}text")
    for text in texts:
        shift = re.match(r"translate\((\S+) (\S+?)\)", text.get("transform", ""))
        x, y = shift.groups() if shift else (text.get("x"), text.get("y"))
        assert 0 <= float(x) <= width
        assert 0 <= float(y) <= height
    return " ".join(text.text for text in texts)


@pytest.mark.parametrize("command", ["audit", "compare", "run"])
def test_all_of_a_report_fits_on_a4(page, reports, command):
    show(page, reports / command, A4_WIDTH, "print")
    assert page.evaluate(OUTSIDE, "main *") == []
    assert page.evaluate("[...document.querySelectorAll('td, pre')].every(part => part.checkVisibility())")
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll, pre')].every(part => part.scrollWidth <= part.clientWidth "
        "&& part.scrollHeight <= part.clientHeight + 1)"
    )
    assert min(page.evaluate(SMALLEST_TEXT)) >= 8  # 6 pt


@pytest.mark.parametrize("command", ["audit", "compare", "run"])
def test_a_report_can_be_read_on_a_phone(page, reports, command):
    show(page, reports / command, 390)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate(OUTSIDE, "main *") == []
    assert min(page.evaluate(SMALLEST_TEXT)) >= 10


def test_legends_and_axes_name_every_batch_in_full(reports):
    sites = svg_texts(reports / "audit/figures/01-rows-by-batch.svg")
    assert len(set(re.findall(r"Site \d+", sites))) == 20
    for figure in ("run/figures/01-rows-by-batch.svg", "compare/figures/02-each-batch-left-out.svg"):
        assert all(scanner in svg_texts(reports / figure) for scanner in SCANNERS)


def test_batches_beyond_the_legend_are_counted(tmp_path):
    report_run(tmp_path, simulate(250, 3).assign(acq_kernel=[f"K{row % 50}" for row in range(250)]))
    assert "5 smaller groups" in svg_texts(tmp_path / "figures/01-rows-by-batch.svg")


def test_outlines_have_captions_of_their_own_and_can_be_enlarged(page, reports):
    show(page, reports / "run", 1200)
    captions = page.locator(".gallery figcaption").all_inner_texts()
    assert len(set(captions)) == 5
    assert captions[1] == f"P0 · {SCANNERS[1]}"
    picture = page.locator(".gallery img").nth(1)
    picture.click()
    assert picture.bounding_box()["width"] > 600
    page.locator(".gallery .close").nth(1).click()
    assert picture.bounding_box()["width"] < 200


def test_the_enlarged_view_has_next_previous_and_escape(page, reports):
    show(page, reports / "run", 1200)
    page.locator(".gallery img").nth(3).click()
    page.locator(":target .next").click()
    seen = [page.evaluate("document.querySelector(':target').id")]
    for key in ("ArrowRight", "ArrowLeft", "ArrowLeft", "Escape"):
        page.keyboard.press(key)
        seen.append(page.evaluate("document.querySelector(':target')?.id"))
    assert seen == ["roi-5", "roi-1", "roi-5", "roi-4", None]
    assert page.errors == []


def test_a_caption_gives_parts_and_notes_and_a_scattered_roi_is_never_left_out(page, tmp_path):
    mask = np.zeros((9, 20, 20), dtype=bool)
    mask[1, 2:7, 2:7] = True
    scan = Scan.from_array(mask * 1.0)
    pictures = dict.fromkeys(range(400), roi_picture(scan, Roi.from_mask("a", mask)))
    mask[7, 12:14, 12:17] = True
    pictures[399] = roi_picture(scan, Roi.from_mask("a", mask))
    raw = simulate(400, 2).assign(acq_kernel="SOFT", notes=[None] * 399 + ["cut by the scan's edge"])
    report_run(tmp_path, raw, pictures=pictures)
    show(page, tmp_path, 1200)
    first, second, *others = page.locator(".gallery figcaption").all_inner_texts()
    parts = "2 separate parts, 29% of the voxels outside the largest"
    assert first.splitlines() == ["P399", parts, "cut by the scan's edge"]
    assert (second.splitlines(), len(others)) == (["P0", "1 part"], 298)


def test_paper_gets_the_first_of_many_features_and_what_else_is_folded(page, tmp_path):
    report_run(tmp_path, simulate(10, 1200))
    show(page, tmp_path, A4_WIDTH, "print")
    assert page.locator("details:has-text('Every feature') tbody tr:visible").count() == 25
    assert page.locator("text=The first 25 of 1,200 rows").is_visible()
    # Older versions of Firefox and Safari cannot unfold by a style.
    closed = page.locator("details:not([open])")
    before = closed.count()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert closed.count() == 0
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert closed.count() == before > 0


def test_compare_tabulates_each_feature_before_and_after(reports):
    effects = pd.read_csv(reports / "compare/feature_effects.csv")
    assert list(effects["method"]) == ["combat"] * 6
    assert effects["effect_r2_after"].mean() < effects["effect_r2_before"].mean() / 2
