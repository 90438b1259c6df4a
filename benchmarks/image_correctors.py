"""What `kernel_match` costs: time beside raw extraction, and the fit's memory at ten times the size.

The scans are the sarcoma CT series and `lung1`. Times are from DICOM files to a table, in one process, for
the scans that the filter changes. For the memory, each scan stands for several patients; the figure is the
most that the fit allocates at one time, on top of the headers.

`adopt` and `match` are timed as whole processes on all cores, on simulated scans of 32 x 128 x 128 voxels
with a kernel that is new to the model.
"""

import logging
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import radharm
from benchmarks.support import command, data_folder, print_table
from radharm.config import Config
from radharm.model.images import ImageChain
from radharm.recipe.calibration import scans_to_correct
from radharm.recipe.cohort import CohortRunner
from radharm.recipe.recipe import Recipe
from radharm.simulation import SCANNERS, Patient, write_study

SHAPE = (32, 128, 128)
MEAN = "original_firstorder_Mean"


def fit(folders: list[Path], config: Config, copies: int) -> tuple[ImageChain, int, float]:
    """Fit on copies of the scans. Also give the number of patients, and the fit's peak in MB."""
    catalog = CohortRunner(jobs=1).find(folders, config)
    cases = []
    for copy in range(copies):
        for case in catalog.cases:
            identity = {**case.identity, "patient_id": f"{case.identity['patient_id']}-{copy}"}
            cases.append(replace(case, identity=identity))
    catalog.cases = cases
    scans = scans_to_correct(catalog, Recipe.from_config(config))
    tracemalloc.start()
    images = ImageChain.fit(config.image_correctors, scans)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return images, len(set(scans.patients)), peak / 2**20


def cpu_seconds(folders: list[Path], config: Config, model: radharm.Model | None) -> float:
    times = []
    for _ in range(3):
        started = time.process_time()
        radharm.extract(folders, config, model=model, jobs=1)
        times.append(time.process_time() - started)
    return min(times)


def time_rows(folders: list[Path], config: Config, images: ImageChain) -> Iterator[tuple[object, ...]]:
    model = radharm.Model.fit(radharm.extract(folders[0], config, jobs=1)[:0], config, images)
    changed = []
    for folder in folders:
        extract = partial(radharm.extract, folder, config, jobs=1)
        matched = extract(model=model)[MEAN]
        if matched.notna().all() and not matched.equals(extract()[MEAN]):
            changed.append(folder)
    raw, both = cpu_seconds(changed, config, None), cpu_seconds(changed, config, model)
    yield len(changed), raw, both, both / raw


def command_rows(work: Path, config: Config) -> Iterator[list[object]]:
    write_study(work / "known", shape=SHAPE)
    radharm.run(work / "known", config, output=work)
    new_scanner = replace(SCANNERS[1], kernel="MEDIUM", blur_pixels=0.55)
    adopt: list[object] = ["`adopt`"]
    match: list[object] = ["`match`"]
    for patients in (12, 120):
        scans, extended = work / f"new-{patients}", work / f"extended-{patients}.rhm"
        for number in range(patients):
            Patient(100 + number, shape=SHAPE, protocol=new_scanner).write(scans / str(number))
        adopt += command("adopt", work / "model.rhm", scans, "-o", extended)
        match += command("match", scans, "--model", extended, "-o", work / f"matched-{patients}")
    yield from (adopt, match)


def main() -> None:
    logging.disable(logging.WARNING)
    folders = [*sorted(data_folder().glob("sarcoma/ct/*")), data_folder() / "lung1"]
    config = radharm.load_config({"correctors": {"use": "kernel_match", "batch": "acq_kernel"}})
    images, _, _ = fit(folders, config, copies=1)
    print_table(
        ["Scans", "Raw: CPU s", "Raw and matched: CPU s", "Ratio"], time_rows(folders, config, images)
    )
    print()
    print_table(["Patients", "Peak MB of the fit"], (fit(folders, config, copies)[1:] for copies in (2, 20)))
    print()
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Command", "12 patients: s", "MB", "120 patients: s", "MB"]
        print_table(header, command_rows(Path(scratch), config))


if __name__ == "__main__":
    main()
