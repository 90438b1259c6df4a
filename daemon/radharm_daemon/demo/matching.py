"""The demo's first part: a kernel filter is learned from scans that were reconstructed twice."""

from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from typing import Any

from radharm_daemon.core import SCANNERS, Patient, say, show_table
from radharm_daemon.demo.folder import staged

PAIRED_PATIENTS = 6
MATCHING = "matching"
# The study's patients have lower numbers, so the filter can be tried on them as new patients.
_FIRST_NUMBER = 100
_CONFIG = """\
# This config corrects images, so it serves `radharm run` on pairs/ or study/, and no command on a table.
correctors:
  - {use: kernel_match, batch: [acq_kernel], reference: SOFT}
"""


def match_kernels(output: Path, note: str) -> dict[str, Any]:
    """Write pairs/ and matching.yaml, run them into matching/, and return the pairs' scores."""
    from radharm_daemon.core import run

    with staged(output) as stage:
        _write_pairs(stage / "pairs")
        (stage / "matching.yaml").write_text(_CONFIG, encoding="utf-8")
        results = stage / MATCHING
        summary = run(stage / "pairs", stage / "matching.yaml", output=results, jobs=1, note=note).summary
        rmtree(results / ".cache")
    return summary["image_correction"]["agreement"][0]


def _write_pairs(folder: Path) -> None:
    """Reconstruct each scan with both kernels. At one exposure, the simulation gives both the same noise."""
    soft, sharp = SCANNERS
    for number in range(_FIRST_NUMBER, _FIRST_NUMBER + PAIRED_PATIENTS):
        for protocol in (sharp, replace(soft, model=sharp.model, exposure_mas=sharp.exposure_mas)):
            patient = Patient(number, protocol=protocol)
            patient.write(folder / patient.patient_id / protocol.kernel)


def show_matching(score: dict[str, Any]) -> None:
    """Print how well the two reconstructions agree before and after matching."""
    compared, high_ccc = score["features_compared"], score["high_ccc"]
    show_table(
        ["One scan with two kernels: `kernel_match`", "before", "after"],
        [
            ["Error of the median feature", "100%", f"{1 / score['median_fall_in_error']:.0%}"],
            [
                "Features that agree (CCC over 0.9)",
                *(f"{count} of {compared}" for count in high_ccc.values()),
            ],
        ],
    )
    say("")
