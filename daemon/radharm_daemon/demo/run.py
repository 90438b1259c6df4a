"""CT kernels and doses are matched. Then a simulated study is pushed to a node, harmonized and reported."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from pydicom import Dataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage
from pynetdicom import AE

from radharm_daemon.core import (
    SCANNERS,
    CaseResult,
    Patient,
    RadharmError,
    Roi,
    Scan,
    load_config,
    roi_picture,
    say,
    shell_word,
    show_table,
    track,
    write_study,
    write_table,
)
from radharm_daemon.demo.folder import refuse_to_overwrite, staged
from radharm_daemon.demo.matching import EXPOSURES_MAS, MATCHING, match_kernels, show_matching
from radharm_daemon.launch import launch
from radharm_daemon.network import associate
from radharm_daemon.outputs.export import export
from radharm_daemon.state.folder import RunningNode

PATIENTS = 32
NOTE = "This study is simulated. No value in it comes from a person or from a real scanner."
_CONFIG = """\
# The demo's config. It serves `radharm run` on study/, and `fit`, `audit` and `compare` on features.csv.
join: {table: clinical.csv, key: patient_id}
exclude: ["*_shape_*"]
correctors:
  - {use: adaptive, batch: [acq_kernel]}
evaluate: {batch: [acq_kernel], subject: patient_id, target: grade}
"""
_NODE_CONFIG = "node: {state: state, dicom: {port: 0}, web: {port: 0}, min_free_mb: 16}\n"
_NODE_COLUMNS = ["route", "result_id", "config_id"]
_RESULTS = ("features.csv", "harmonized.csv", "model.rhm", "report.html", "summary.json")


def run_demo(output: Path) -> dict[str, Any]:
    """Write the demo's files to `output`, print the scanner's effect, and return the run's summary."""
    matching_results = [Path(MATCHING, name) for name in (*_RESULTS, "matched.csv")]
    refuse_to_overwrite(
        output, ["config.yaml", "matching.yaml", "clinical.csv", *_RESULTS, *matching_results]
    )
    scanners = " and ".join(f"{scanner.kernel} at {scanner.exposure_mas} mAs" for scanner in SCANNERS)
    say(f"{NOTE}\n")
    with TemporaryDirectory(prefix="radharm-demo-") as scratch:
        node_config, log = Path(scratch, "node.yaml"), Path(scratch, "node.log")
        node_config.write_text(_NODE_CONFIG, encoding="utf-8")
        with log.open("wb") as stream, launch(node_config, stream) as node:
            # The node starts meanwhile.
            say(f"1. Matching CT scans at {len(EXPOSURES_MAS)} doses, each reconstructed with two kernels.")
            on_images = match_kernels(output, NOTE)
            say(f"2. Simulating scans of {PATIENTS} other patients on two scanners: {scanners}.")
            patients, files = _write_inputs(output)
            try:
                address = node.address
                say(f"3. Sending {len(files)} files by C-STORE to a node on {address.host}:{address.port}.")
                push(track(files, "Sending"), address)
                say("4. The node is extracting features.")
                done = node.wait_until_idle()["cases"]["done"]
                if done < PATIENTS:
                    raise RadharmError(f"The node finished {done} of {PATIENTS} cases.")
            except (RadharmError, OSError) as error:
                raise RadharmError(
                    f"{error} Its log ends:\n{log.read_text('locale', errors='replace')[-2000:]}"
                ) from error
        raw = export(node_config, raw=True).drop(columns=_NODE_COLUMNS)

    say("5. Harmonizing that table with `adaptive`, as you would without the images.\n")
    from radharm_daemon.core import Recipe, RunJob

    by_id = {patient.patient_id: patient for patient in patients}
    cohort = CaseResult(pictures={row: _picture(by_id[name]) for row, name in enumerate(raw["patient_id"])})
    recipe = Recipe.from_config(load_config(output / "config.yaml"))
    with staged(output) as stage:
        run = RunJob(recipe, stage, NOTE).finish(raw, cohort)
    show_matching(on_images)
    _show(run.summary, output)
    return run.summary


def push(instances: Iterable[Path | Dataset], node: RunningNode) -> None:
    """Send simulated CT images and structure sets to a node, in one association."""
    sender = AE("SIMULATOR")
    for sop_class in (CTImageStorage, RTStructureSetStorage):
        sender.add_requested_context(sop_class, ExplicitVRLittleEndian)
    association = associate(sender, node.host, node.port, ae_title=node.ae_title)
    if not association.is_established:
        raise RadharmError(f"The node on {node.host}:{node.port} accepted no association.")
    try:
        for instance in instances:
            status = association.send_c_store(instance).get("Status")
            if status != 0:
                raise RadharmError(f"The node did not store an instance (status {status}).")
    finally:
        association.release()


def _write_inputs(output: Path) -> tuple[list[Patient], list[Path]]:
    with staged(output) as stage:
        patients = write_study(stage / "study", PATIENTS)
        grades = [(patient.patient_id, patient.grade) for patient in patients]
        write_table(pd.DataFrame(grades, columns=["patient_id", "grade"]), stage / "clinical.csv")
        (stage / "config.yaml").write_text(_CONFIG, encoding="utf-8")
        return patients, [output / path.relative_to(stage) for path in sorted(stage.rglob("*.dcm"))]


def _picture(patient: Patient) -> bytes:
    scan = Scan(patient.grid, patient.voxels().__getitem__, "CT")
    return roi_picture(scan, Roi.from_mask("GTV", patient.mask()))


def _show(summary: dict[str, Any], output: Path) -> None:
    stages = [summary["scanner_effect"][stage] for stage in ("before", "after")]
    show_table(
        ["A table from two scanners: `adaptive`", "before", "after"],
        [
            [
                "Features that differ by scanner",
                *(f"{s['features_affected']} of {s['features_tested']}" for s in stages),
            ],
            ["Variance due to the scanner, median feature", *(f"{s['median_r2']:.0%}" for s in stages)],
            [
                "AUC for telling the scanners apart (0.5 is chance)",
                *(f"{s['auc']['mean']:.2f}" for s in stages),
            ],
        ],
    )
    matching = output / MATCHING
    say(
        "Each patient's `after` comes from a model that was fitted without that patient.\n\n"
        f"Open {matching / 'report.html'} for the images, and {output / 'report.html'} for the table.\n"
        "\nNext, with these scans or a folder of your own:\n"
        f"  radharm plan {shell_word(output / 'study')} -o study.yaml\n"
        f"  radharm run {shell_word(output / 'study')} -c study.yaml -o results"
    )
