"""A machine that changes under the same protocol: the flag, the statuses, and adopting its later scans."""

import dataclasses
import html
import re
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.simulation import SCANNERS, Patient
from radharm_daemon.commands.retry import retry
from radharm_daemon.monitor import changes
from radharm_daemon.monitor.shifts import Readings, may_differ, starts_of_changes, what_changed
from radharm_daemon.state.results import load_outcome
from radharm_daemon.work.routes import AFTER_A_CHANGE, NOT_MATCHED
from tests.node.page import buttons, page_of
from tests.node.stow import WRITABLE

USUAL = SCANNERS[1]
# The header states the same exposure.
LOW_DOSE = dataclasses.replace(USUAL, noise_hu_at_100_mas=2 * USUAL.noise_hu_at_100_mas)
# The wider window also lets less noise through.
SMOOTHER = dataclasses.replace(USUAL, blur_pixels=0.7, noise_hu_at_100_mas=14.6)
SHAPE = (4, 72, 72)
FEATURES = [f"feature_{number}" for number in range(20)]


def drawn(count, seed=0, body=(240, 400), voxels=(100, 10_000)):
    """Scans whose noise follows the body, and whose skewed features follow the ROI's size."""
    rng = np.random.default_rng(seed)
    body, voxels = rng.uniform(*body, count), rng.uniform(*voxels, count)
    table = pd.DataFrame(voxels[:, None] * rng.lognormal(0, 0.3, (count, len(FEATURES))), columns=FEATURES)
    return table.assign(
        acq_body_diameter_mm=body,
        roi_voxels=voxels,
        acq_noise_hu=np.exp(0.0095 * body + rng.normal(0, 0.08, count)),
        acq_noise_frequency=rng.normal(0.3, 0.01, count),
    )


def found(*tables):
    readings = Readings.of(pd.concat(tables, ignore_index=True), FEATURES)
    return [(start, what_changed(readings, start)) for start in starts_of_changes(readings)]


def test_larger_patients_larger_rois_and_a_few_odd_scans_are_no_change():
    odd = drawn(150)
    odd.loc[[60, 61, 63, 120], "acq_noise_hu"] *= 3
    assert found(odd, drawn(30, 1, body=(380, 420)), drawn(30, 2, voxels=(8_000, 12_000))) == []


@pytest.mark.parametrize(
    ("columns", "factor", "words"),
    [
        (["acq_noise_hu"], 2**0.5, "noise +"),
        (["acq_noise_frequency"], 0.8, "noise frequency -"),
        (FEATURES[:8], 3, "8 of 20 features"),
    ],
)
def test_a_step_is_dated_and_named_within_ten_scans(columns, factor, words):
    later = drawn(10, seed=1)
    later[columns] *= factor
    [(start, what)] = found(drawn(40), later)
    assert (start, what[: len(words)]) == (40, words)


def test_four_scans_show_a_quartered_dose_but_not_a_step_that_chance_gives():
    # Four slices of a real CT, which differ much more than their sizes explain.
    full = pd.DataFrame(
        {"acq_noise_hu": [44.0, 23.1, 38.9, 36.3], "acq_body_diameter_mm": [370, 303, 306, 311]}
    )
    assert found(full, full.assign(acq_noise_hu=[96.1, 45.8, 84.7, 77.4])) == [(4, "noise +112%")]
    alike = pd.DataFrame({"acq_noise_hu": [20, 20.1, 20.2, 20.1]})
    assert found(alike, 1.2 * alike) == []


def test_a_known_change_is_not_taken_for_harmless_because_few_scans_show_it_weakly():
    table = pd.DataFrame({"acq_noise_hu": [12, 11.6, 11.7, 12.1, 13.3, 10.6, 9.2, 6.9, 9.3, 12, 8.1, 11.6]})
    assert may_differ(Readings.of(table, []), 6)
    assert not may_differ(Readings.of(drawn(60), FEATURES), 30)


def test_a_new_software_version_is_a_change_at_once_and_a_missing_one_is_none():
    versions = ["5.1", None, "5.1", "5.10"]
    assert found(drawn(4).assign(acq_software=versions)) == [(3, "software 5.1 to 5.10")]


def scans(numbers, protocol=USUAL, **tags):
    """Patient N is scanned on day N of 2024."""
    datasets = []
    for number in numbers:
        day = f"{date(2024, 1, 1) + timedelta(number):%Y%m%d}"
        for dataset in Patient(number, shape=SHAPE, protocol=protocol).datasets():
            dataset.update({"StudyDate": day, "StationName": "CT1", **tags})
            datasets.append(dataset)
    return datasets


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for number in range(100, 116):
        Patient(number, shape=SHAPE).write(folder / str(number))
    return folder


def start_with(bench, study, corrector):
    table = radharm.run(
        study, {"exclude": ["*_shape_*"], "correctors": [corrector]}, jobs=1, output=bench.folder / "fit"
    )
    table.model.save(bench.folder / "model.rhm")
    bench.start(routes=[{"name": "ct", "model": "model.rhm"}])


def command(bench, *words):
    return CliRunner().invoke(build_app(), [*map(str, words), "-c", str(bench.folder / "node.yaml")]).output


def refreshed(bench):
    with page_of(bench) as client:
        assert "cannot be brought" not in client.get("/").text
    return [(change["day"], change["scans"], change["verdict"]) for change in bench.status()["changes"]]


def after_a_change(table):
    return table["status"].str.contains(AFTER_A_CHANGE).tolist()


def report_row(bench, table):
    return load_outcome(bench.database, int(table["result_id"].iloc[-1])).finished[0]


def test_scans_after_a_change_are_extrapolated_until_they_are_adopted(bench, study):
    start_with(bench, study, {"use": "combat", "batch": "acq_kernel"})
    bench.receive(scans(range(10)) + scans(range(10, 16), LOW_DOSE))
    command(bench, "export", "-o", bench.folder / "before.csv")
    before = radharm.read_table(bench.folder / "before.csv")
    assert after_a_change(before) == [False] * 10 + [True] * 6
    assert "changed on 2024-01-11: noise +" in command(bench, "status")
    with page_of(bench) as client:
        home, result = (html.unescape(client.get(path).text) for path in ("/", "/results/16"))
        metrics = client.get("/metrics").text
    assert "radharm_machines_changed 1.0" in metrics
    assert re.findall('verdict="open",what="(.*)"', metrics) == ["noise", "features"]
    assert ("changed on 2024-01-11" in home, "has 6 rows of " in home) == (True, True)
    assert ('waiting">extrapolated' in result, 'id="changed"' in result) == (True, False)

    bench.receive(scans([16], LOW_DOSE))
    assert AFTER_A_CHANGE in report_row(bench, bench.export())["status"]
    assert refreshed(bench) == [("2024-01-11", 7, "open")]
    command(bench, "export", "--raw", "-o", bench.folder / "raw.csv")
    radharm.adopt(bench.folder / "model.rhm", bench.folder / "raw.csv").save(bench.folder / "adopted.rhm")
    bench.start(routes=[{"name": "ct", "model": "adopted.rhm"}])
    retry(bench.config, outdated=True)
    bench.outwait()
    bench.receive(scans([17], LOW_DOSE))
    assert refreshed(bench) == [("2024-01-11", 8, "adopted")]
    after, features = bench.export(), before.filter(like="original_").columns
    assert not any(after_a_change(after))
    np.testing.assert_array_equal(after[features][:10], before[features][:10])
    variance = "original_firstorder_Variance"
    gap, left = (rows[variance][10:].mean() - rows[variance][:10].mean() for rows in (before, after))
    assert abs(left) < gap / 5
    assert report_row(bench, after)[variance] == after[variance].iloc[-1]


def test_a_model_that_corrects_images_adopts_a_change_from_the_stored_scans(bench, study):
    start_with(bench, study, {"use": "kernel_match", "batch": "acq_kernel"})
    bench.receive(scans(range(10)) + scans(range(10, 16), SMOOTHER))
    assert refreshed(bench) == [("2024-01-11", 6, "open")]
    before = bench.export()
    assert "`radharm extend ct -o " in bench.status()["notices"][0]
    assert "Wrote model" not in command(bench, "extend", "ct", "-o", bench.folder / "model.rhm")
    assert "after change-" in command(bench, "extend", "ct", "-o", bench.folder / "adopted.rhm")

    bench.start(routes=[{"name": "ct", "model": "adopted.rhm"}])
    assert bench.export()["status"].tolist() == ["ok"] * 10 + [NOT_MATCHED] * 6
    retry(bench.config, outdated=True)
    bench.outwait()
    bench.receive(scans([16], SMOOTHER) + scans([17], SCANNERS[0]))
    assert refreshed(bench) == [("2024-01-11", 7, "adopted")]
    after, features = bench.export(), before.filter(like="original_").columns
    assert set(after["status"]) == {"ok"}
    np.testing.assert_array_equal(after[features][:10], before[features][:10])
    contrast = "original_glcm_Contrast"
    gap, left = (rows[contrast][10:17].mean() - rows[contrast][:10].mean() for rows in (before, after))
    assert abs(left) < abs(gap) / 3
    assert report_row(bench, after[:17])[contrast] == after[contrast][16]

    # These are corrected as the adopted batch until the machine is seen to have changed back.
    bench.receive(scans(range(18, 24)))
    refreshed(bench)
    assert bench.export()["status"].tolist()[18:] == [NOT_MATCHED] * 6
    assert retry(bench.config, outdated=True).cases == 6
    bench.outwait()
    assert refreshed(bench)[1] == ("2024-01-19", 6, "absorbed")
    assert set(bench.export()["status"]) == {"ok"}


def test_a_filter_that_cannot_undo_a_change_of_dose_does_not_adopt_it(bench, study):
    start_with(bench, study, {"use": "kernel_match", "batch": "acq_kernel"})
    bench.receive(scans(range(6)) + scans(range(6, 11), LOW_DOSE))
    with page_of(bench.start(WRITABLE, routes=[{"name": "ct", "model": "model.rhm"}])) as client:
        answer = client.post(buttons(client.get("/"))["Adopt"])
    assert (answer.status_code, "also has noise_match" in answer.text) == (409, True)


def test_scans_from_before_a_flag_are_marked_with_it_and_an_upgrade_is_harmless_only_once_shown(bench, study):
    start_with(bench, study, {"use": "combat", "batch": "acq_kernel"})
    bench.receive(scans(range(10), SoftwareVersions="1") + scans([10], SoftwareVersions="2"))
    assert refreshed(bench) == [("2024-01-11", 1, "open")]
    assert "too few to tell" in command(bench, "status")
    assert after_a_change(bench.export()) == [False] * 10 + [True]
    bench.receive(
        scans(range(11, 18), SoftwareVersions="2") + scans([18, 19], LOW_DOSE, SoftwareVersions="2")
    )
    refreshed(bench)
    bench.receive(scans(range(20, 24), LOW_DOSE, SoftwareVersions="2"))
    assert refreshed(bench) == [("2024-01-11", 8, "absorbed"), ("2024-01-19", 6, "open")]
    assert after_a_change(bench.export()) == [False] * 18 + [True] * 6
    with page_of(bench) as client:
        assert 'waiting">extrapolated' in client.get("/results/19").text


def test_with_noise_match_a_change_of_dose_is_shown_and_does_no_harm(bench, study):
    start_with(bench, study, {"use": "noise_match", "noise": 55})
    bench.receive(scans(range(10)) + scans(range(10, 16), LOW_DOSE))
    bench.outwait()
    bench.run(5)
    assert refreshed(bench) == [("2024-01-11", 6, "absorbed")]
    assert set(bench.export()["status"]) == {"ok"}


def test_a_route_without_a_model_follows_the_scans_dates_through_a_change_and_back(bench, monkeypatch):
    monkeypatch.setattr(changes, "SCANS_PER_BATCH", 7)
    bench.start().receive(scans(range(10, 18), LOW_DOSE))
    assert refreshed(bench) == []
    bench.receive(scans(range(10)))
    assert refreshed(bench) == [("2024-01-11", 8, "open")]
    bench.receive(scans(range(18, 24)))
    assert refreshed(bench) == [("2024-01-11", 8, "open"), ("2024-01-19", 6, "absorbed")]
    assert bench.export()["machine_change"].notna().tolist() == [False] * 10 + [True] * 8 + [False] * 6


def test_a_change_is_described_without_the_scans_of_the_next_one(bench):
    bench.start().receive(scans(range(10)) + scans(range(10, 18), LOW_DOSE))
    refreshed(bench)
    described = bench.status()["changes"][0]["what_changed"]
    for numbers in (range(18, 20), range(20, 26)):
        bench.receive(scans(numbers))
        periods = refreshed(bench)
    assert [(day, count) for day, count, _ in periods] == [("2024-01-11", 8), ("2024-01-19", 8)]
    assert bench.status()["changes"][0]["what_changed"] == described
