"""What `inspect` shows, and that it and a plain `run` point to `plan`."""

from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.testing import example_dicom


def test_inspect_shows_pixel_size_dose_and_rois(tmp_path):
    scans = example_dicom(tmp_path / "scans")
    series = radharm.inspect(scans).iloc[0]
    printed = CliRunner().invoke(build_app(), ["inspect", str(scans), "-o", str(tmp_path / "s.csv")]).stdout
    numbers = [f"{series[name]:.4g}" for name in ("acq_pixel_spacing_mm", "acq_exposure_mas")]
    assert next(line for line in printed.splitlines() if "SOFT" in line).split()[-3:] == [*numbers, "1"]
    assert "GTV (2)" in printed
    assert "radharm plan" in printed


def test_a_run_without_correctors_points_to_plan(tmp_path):
    arguments = ["run", str(example_dicom(tmp_path / "scans")), "-o", str(tmp_path / "out"), "-j", "1"]
    assert "radharm plan" in CliRunner().invoke(build_app(), arguments).stdout
