"""What a frozen model costs on one small patient, which is nearly all imports.

A figure is the least CPU time of five whole processes, on a simulated CT with one ROI and a `combat` model.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.support import print_table
from radharm.testing import example_dicom

COMMANDS = {
    "`run --model`": "run one --model fit/model.rhm -o result{}",
    "`apply`": "apply fit/model.rhm result0/features.csv -o harmonized{}.csv",
}


def cpu_seconds(command: str, folder: Path) -> float:
    """Run a command of radharm, and give the CPU time of its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "radharm", *command.split()], cwd=folder, check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        example_dicom(folder / "cohort", patients=12)
        example_dicom(folder / "one", patients=1)
        (folder / "config.yaml").write_text("correctors: [{use: combat, batch: acq_kernel}]")
        cpu_seconds("run cohort -c config.yaml -o fit -j 1", folder)
        rows = []
        for title, command in COMMANDS.items():
            rows.append([title, min(cpu_seconds(command.format(repeat), folder) for repeat in range(5))])
    print_table(["Command", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
