"""`plan` and then `run` on simulated cohorts whose truth is known; and the time and memory of `plan`."""

import argparse
import contextlib
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import radharm
from benchmarks.support import command, print_table
from radharm.simulation import write_study
from radharm.workflows.run import RunJob
from radharm_plugins.extractors.native import Native
from tests.planning.cohorts import Subject, write_cohort

RIVALS = ("combat", "covbat", "adaptive")
PATIENTS = 20
#: The other structures have a tenth of a tumour's volume.
_SMALLEST_TUMOUR_MM3 = 2000


def truth(subjects: Sequence[Subject], run: Any, repeat: int = 0) -> pd.DataFrame:
    """The features of the same acquisitions at the target protocol. Another `repeat` draws other noise."""
    steps = {}
    for step in run.model.images.steps if run.model else ():
        steps.setdefault(step.name, step)
    first, extractor = subjects[0], Native()
    columns = [subject.columns for subject in subjects]
    target = replace(
        first,
        kernel=steps["kernel_match"].reference or first.kernel if "kernel_match" in steps else first.kernel,
        thickness_mm=steps["thickness_match"].reference if "thickness_match" in steps else first.thickness_mm,
        columns=sorted(columns)[len(columns) // 10],
    )
    noise_hu = np.median(
        [replace(target, exposure_mas=one.exposure_mas).scanner.noise_hu for one in subjects]
    )
    if "noise_match" in steps:
        noise_hu = steps["noise_match"].noise_
    exposure_mas = target.exposure_mas * (target.scanner.noise_hu / noise_hu) ** 2
    rows = {}
    for subject in subjects:
        again = replace(target, number=subject.number, exposure_mas=exposure_mas, repeat=repeat)
        scan = radharm.Scan.from_array(again.voxels(), again.grid.spacing, modality="CT")
        rows[subject.patient_id] = extractor.extract(scan, radharm.Roi.from_mask("GTV", again.mask()))
    table = pd.DataFrame(rows).T
    return table.loc[:, ~table.columns.str.contains("_shape_") & (table.std() > 0)]


def error(table: pd.DataFrame, true: pd.DataFrame) -> float:
    """The median feature's error, in SDs between patients. An offset that all patients share is no error."""
    return float(((table.loc[true.index, true.columns] - true).std() / true.std()).median())


def ct_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The CT's columns of a long or wide table, by patient."""
    if "CT_acq_kernel" in table:
        return table.set_index("patient_id").filter(regex="^CT_").rename(columns=lambda name: name[3:])
    return table[table["modality"] == "CT"].set_index("patient_id")


def rival_errors(raw: pd.DataFrame, true: pd.DataFrame) -> list[float]:
    """Correct the raw features by site and by kernel. A row that a corrector refuses stays raw."""
    errors = []
    table = raw[[*true.columns, "acq_model", "acq_kernel", "original_shape_VoxelVolume"]]
    for use in RIVALS:
        for batch in ("acq_model", "acq_kernel"):
            try:
                config = {"correctors": [{"use": use, "batch": batch, "min_batch_size": 3}]}
                corrected = radharm.apply(radharm.fit(table.reset_index(), config), table.reset_index())
            except radharm.InputError:
                continue
            errors.append(error(corrected.set_index("patient_id")[true.columns].fillna(raw), true))
    return errors


def cohort(seed: int, folder: Path) -> dict[str, Any]:
    """Plan and run one cohort."""
    subjects = write_cohort(folder / "scans", seed, PATIENTS)
    plan = radharm.plan(folder / "scans", output=folder / "study.yaml", jobs=1)
    run = radharm.run(folder / "scans", folder / "study.yaml", output=folder / "results", jobs=1)
    result = run.raw if run.harmonized is None else run.harmonized
    done = set(result.loc[~result["status"].str.startswith("not corrected"), "patient_id"])
    raw, harmonized = ct_rows(run.raw), ct_rows(result)
    kept = [subject for subject in subjects if subject.patient_id in done]
    true = truth(kept, run)
    is_tumour = raw["original_shape_VoxelVolume"] > _SMALLEST_TUMOUR_MM3
    rivals = rival_errors(raw.loc[true.index].rename_axis("patient_id"), true)
    best, planned = min(rivals, default=error(raw, true)), error(harmonized, true)
    return {
        "seed": seed,
        "lost": len(plan.lost),
        "lost unforeseen": len({subject.patient_id for subject in subjects} - done - set(plan.lost)),
        "wrongly named lost": len(done & set(plan.lost)),
        "other structures": int((~is_tumour).sum()),
        "none": error(raw, true),
        "best feature corrector": best,
        "second scan": error(truth(kept, run, repeat=1), true),
        "plan": planned,
        "plan / best": planned / best,
        "steps": " ".join(step["use"] for step in plan.config.get("correctors", [])),
    }


def accuracy(seeds: range, reports: bool) -> None:
    """Print each cohort's errors. "second scan" is that of scanning all again with the target protocol."""
    rows = []
    for seed in seeds:
        drawing = (
            contextlib.nullcontext() if reports else patch.object(RunJob, "_report", lambda *_: ({}, []))
        )
        with tempfile.TemporaryDirectory() as folder, drawing:
            rows.append(cohort(seed, Path(folder)))
        if len(rows) == 1:
            print(*rows[0], sep=", ")
        print(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in rows[-1].values()), flush=True)
    table = pd.DataFrame(rows)
    print(table.loc[:, "lost":"other structures"].sum().to_string())
    lines = []
    for name in ("none", "best feature corrector", "second scan"):
        ratios, pooled = table["plan"] / table[name], table["plan"].sum() / table[name].sum()
        lines.append([name, pooled, ratios.median(), ratios.max(), (ratios <= 0.5).sum(), (ratios > 1).sum()])
    header = ["Planned error over that of", "Pooled", "Median", "Largest", "Cohorts up to 0.5", "Above 1"]
    print_table(header, lines)


def speed() -> None:
    rows = []
    for patients in (65, 260):
        with tempfile.TemporaryDirectory() as folder:
            scans = Path(folder, "scans")
            write_study(scans, patients, shape=(24, 256, 256))
            rows.append(
                [patients, *command("inspect", scans), *command("plan", scans, "-o", f"{scans}.yaml")]
            )
    print_table(["Patients", "inspect, s", "MB", "plan, s", "MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument("--seeds", nargs=2, type=int, default=[200, 250], metavar=("FIRST", "STOP"))
    parser.add_argument("--reports", action="store_true", help="also draw each run's report, which is slow")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    accuracy(range(*arguments.seeds), arguments.reports) if arguments.what == "accuracy" else speed()
