"""The demo's first part: scans at several doses, each reconstructed twice, get one kernel and noise level."""

from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from typing import Any

from radharm_daemon.core import SCANNERS, Patient, say, show_table
from radharm_daemon.demo.folder import staged

#: The exposure of each patient's scan.
EXPOSURES_MAS = (50, 100, 200, 70, 140)
MATCHING = "matching"
# The study's patients have lower numbers, so the filter can be tried on them as new patients.
_FIRST_NUMBER = 100
_CONFIG = """\
# This config corrects images, so it serves `radharm run` on pairs/ or study/, and no command on a table.
correctors:
  - {use: kernel_match, batch: [acq_kernel], reference: SOFT}
  - {use: noise_match, noise: 12}
"""


def match_kernels(output: Path, note: str) -> dict[str, Any]:
    """Write pairs/ and matching.yaml, run them into matching/, and return the evidence on the images."""
    from radharm_daemon.core import run

    with staged(output) as stage:
        _write_pairs(stage / "pairs")
        (stage / "matching.yaml").write_text(_CONFIG, encoding="utf-8")
        results = stage / MATCHING
        summary = run(stage / "pairs", stage / "matching.yaml", output=results, jobs=1, note=note).summary
        rmtree(results / ".cache")
    return summary["image_correction"]


def _write_pairs(folder: Path) -> None:
    """Reconstruct each scan with both kernels. At one exposure, the simulation gives both the same noise."""
    soft, sharp = SCANNERS
    for number, exposure_mas in enumerate(EXPOSURES_MAS, _FIRST_NUMBER):
        for scanner in (sharp, soft):
            protocol = replace(scanner, model=sharp.model, exposure_mas=exposure_mas)
            patient = Patient(number, protocol=protocol)
            patient.write(folder / patient.patient_id / protocol.kernel)


def show_matching(evidence: dict[str, Any]) -> None:
    """Print how well the two reconstructions agree, and how noisy all scans are, before and after."""
    score = evidence["agreement"][0]
    levels = [[scan[f"hu_{stage}"] for scan in evidence["noise"]] for stage in ("before", "after")]
    compared, high_ccc = score["features_compared"], score["high_ccc"]
    show_table(
        ["Images: `kernel_match` and `noise_match`", "before", "after"],
        [
            ["Noise of the scans, in HU", *(f"{min(hu):.0f} to {max(hu):.0f}" for hu in levels)],
            [
                "Error of the median feature between kernels",
                "100%",
                f"{1 / score['median_fall_in_error']:.0%}",
            ],
            [
                "Features that agree (CCC over 0.9)",
                *(f"{count} of {compared}" for count in high_ccc.values()),
            ],
        ],
    )
    say("")
