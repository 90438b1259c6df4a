"""The CPU time of every command, on a small input and on one that is ten times as large.

The tables have 150 or 1,500 rows of 300 features from nine sites, with age as a covariate and with gaps in
a tenth of the features. The folders hold 6 or 60 simulated CTs, which `kernel_match` corrects.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import radharm
from benchmarks.support import command_cpu, print_table
from benchmarks.tables import simulated
from radharm.testing import example_dicom

CONFIGS = {
    "tables.yaml": """
correctors: [{use: adaptive, batch: site, covariates: [age]}]
evaluate: {batch: site, target: grade, repeats: 2}
""",
    "sums.yaml": "correctors: [{use: combat, batch: site, covariates: [age]}]",
    "images.yaml": "correctors: [{use: kernel_match, batch: acq_kernel, reference: SOFT}]",
}
LINES = (
    "--help",
    "plan table.csv -o planned.yaml",
    "fit table.csv -c tables.yaml -o model.rhm",
    "apply model.rhm table.csv -o out.csv",
    "adopt model.rhm new.csv -o extended.rhm",
    "summarize new.csv -c sums.yaml -o summary.json",
    "audit table.csv -c tables.yaml -o audit.d -j 1",
    "plan scans.d -o images_planned.yaml -j 1",
    "run scans.d -c images.yaml -o run.d -j 1",
    "match scans.d --model run.d/model.rhm -o matched.d -j 1",
    "compare table.csv -c tables.yaml -o compare.d -j 1",
)


def write_inputs(folder: Path, scale: int) -> None:
    rng, rows = np.random.default_rng(1), 150 * scale
    table = simulated(rows, 300).assign(age=rng.uniform(20, 80, rows))
    table["site"] += rng.integers(3, size=rows).astype(str)
    gappy = table.filter(like="glcm").columns[::10]
    table[gappy] = table[gappy].mask(rng.random((rows, len(gappy))) < 0.02)
    radharm.write_table(table, folder / "table.csv")
    radharm.write_table(table[table["site"] < "B"].fillna(1).assign(site="D"), folder / "new.csv")
    example_dicom(folder / "scans.d", patients=6 * scale)
    for name, text in CONFIGS.items():
        (folder / name).write_text(text)


def timings(work: Path) -> Iterator[list[object]]:
    folders = [work / "small", work / "large"]
    for folder, scale in zip(folders, (1, 10), strict=True):
        write_inputs(folder, scale)
    for line in LINES:
        words = line.split()
        times = [command_cpu(*(folder / w if "." in w else w for w in words)) for folder in folders]
        yield [f"`{' '.join(words[:2])}`", *times]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Command", "Small, CPU s", "Large, CPU s"], timings(Path(scratch)))
