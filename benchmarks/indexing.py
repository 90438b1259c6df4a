"""Time and memory of indexing a cohort, from 1,000 to 100,000 files.

The cohort is written to a temporary folder: simulated CT series of 99 tiny slices, each with an RTSTRUCT and
a tube current that varies from slice to slice. Each size is indexed in a new process, on one core, with the
files in the page cache; memory is that process's peak resident size. The peers list the same files' series
on the smallest size only: pydicom's `dcmread` without pixels, and SimpleITK's series finder.

    python -m benchmarks.indexing [LARGEST_FILE_COUNT]
"""

import io
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pydicom

from benchmarks.support import print_table
from radharm.io.cases import index
from radharm.simulation import Patient

FILES_PER_PATIENT = 100


def write_cohort(root: Path, patients: int) -> list[Path]:
    """Copies of one patient's files, with the ID and every UID that names an object replaced in the bytes."""
    datasets = list(Patient(shape=(FILES_PER_PATIENT - 1, 16, 16)).datasets())
    templates = []
    for at, dataset in enumerate(datasets):
        for element in [*dataset.iterall(), *dataset.file_meta]:
            if element.VR == "UI" and element.value.is_private:
                element.value = f"2.25.1000000{element.value[-30:].replace('.', '')}"
        dataset.PatientID = "2.25.1000000"
        dataset.XRayTubeCurrent = 100 + at
        written = io.BytesIO()
        dataset.save_as(written, enforce_file_format=True)
        templates.append(written.getvalue())
    folders = [root / str(number) for number in range(patients)]
    for number, folder in enumerate(folders):
        folder.mkdir()
        for at, template in enumerate(templates):
            (folder / f"{at}.dcm").write_bytes(template.replace(b"2.25.1000000", b"2.25.1%06d" % number))
    return folders


def with_radharm(folders: list[Path]) -> int:
    catalog = index(folders)
    assert not catalog.problems
    return len(catalog.cases)


def with_pydicom(folders: list[Path]) -> int:
    headers = [pydicom.dcmread(path, stop_before_pixels=True) for one in folders for path in one.iterdir()]
    return len({header.SeriesInstanceUID for header in headers if header.Modality == "CT"})


def with_simpleitk(folders: list[Path]) -> int:
    from SimpleITK import ImageSeriesReader

    return sum(len(ImageSeriesReader.GetGDCMSeriesIDs(str(folder))) for folder in folders)


def measure(find: Callable[[list[Path]], int], folders: list[Path]) -> tuple[float, int]:
    """CPU seconds, and the peak memory in MB."""
    find(folders[:1])
    started = time.process_time()
    assert find(folders) == len(folders)
    seconds = time.process_time() - started
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 10**6


def rows(folders: list[Path]) -> Iterator[list[object]]:
    few = folders[: max(len(folders) // 100, 1)]
    runs = [("pydicom", with_pydicom, few), ("SimpleITK", with_simpleitk, few)]
    runs += [("radharm", with_radharm, some) for some in (few, folders[: 10 * len(few)], folders)]
    for name, find, some in runs:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            seconds, megabytes = process.submit(measure, find, some).result()
        files = len(some) * FILES_PER_PATIENT
        yield [name, f"{files:,}", seconds, 1000 * seconds / files, megabytes]


def main() -> None:
    files = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as root:
        folders = write_cohort(Path(root), files // FILES_PER_PATIENT)
        print_table(["Reader", "Files", "CPU seconds", "ms per file", "Peak MB"], rows(folders))


if __name__ == "__main__":
    main()
