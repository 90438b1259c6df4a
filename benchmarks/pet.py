"""From PET DICOM and an RTSTRUCT to features, against z-rad and MIRP.

A time is the best CPU time of three warm runs on one thread, and covers reading the files, converting to
SUV, filling the contours and computing the features in bins of 0.25 SUV. radharm computes its default 110
features. The peers crop to the ROI and compute only their first-order features and the same five texture
families: their shape and peak features are left out, which favours them. Every peer's highest SUV must
agree with radharm's.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import radharm
from benchmarks.support import data_folder, peer_python, print_table
from radharm.data.scan import Grid
from radharm.simulation import PET_SCANNERS, SCANNERS, dicom
from radharm.simulation.anatomy import Lesion
from radharm.simulation.pet import pet_images

PEERS = {"z-rad": ("z-rad", ["z-rad==26.9.0"]), "MIRP": ("mirp", ["mirp==2.7.0"])}


def write_whole_body(folder: Path) -> tuple[Path, Path]:
    """A series of 250 slices of 168 x 168 with one lesion of 4 cm."""
    grid = Grid((250, 168, 168), (3.0, 4.0, 4.0))
    lesion = Lesion(np.array([120.2, 80.3, 90.4]), np.array([7.0, 5.0, 5.0]))
    suv = np.random.default_rng(0).gamma(25, 1 / 25, grid.shape) * (1 + 7 * lesion.mask(grid.shape))
    series = dicom.Series("SIM", grid, SCANNERS[0], "whole body", "PET")
    images = pet_images(series, suv, PET_SCANNERS[0])
    (folder / "images").mkdir()
    for image in images:
        image.save_as(folder / f"images/{image.InstanceNumber:03d}.dcm", enforce_file_format=True)
    structure_set = dicom.structure_set(series, images, lesion.outlines())
    structure_set.save_as(folder / "rtstruct.dcm", enforce_file_format=True)
    return folder / "images", folder / "rtstruct.dcm"


def compare(name: str, images: Path, structure_set: Path) -> list[object]:
    times = []
    for _ in range(4):  # The first run warms up.
        started = time.process_time()
        (row,) = radharm.extract([images, structure_set]).to_dict("records")
        times.append(time.process_time() - started)
    ours = min(times[1:])
    cells: list[object] = [f"{name}, {row['roi_voxels']:,} voxels in the ROI", round(1000 * ours)]
    for peer, environment in PEERS.items():
        script = Path(__file__).with_name("pet_peers.py")
        command = [peer_python(*environment), "-P", script, peer, images, structure_set, row["roi_name"]]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=one_thread).stdout
        result = json.loads(output.splitlines()[-1])
        np.testing.assert_allclose(result["maximum"], row["original_firstorder_Maximum"], rtol=1e-4)
        cells += [round(1000 * result["seconds"]), result["seconds"] / ours]
    return cells


def rows() -> Iterator[list[object]]:
    sarcoma, reference = (
        data_folder() / "sarcoma/pet/STS_002",
        data_folder() / "pet/reference_objects/DRO_0_0",
    )
    yield compare("`STS_002`, 48 x 27 x 30", sarcoma / "image", next((sarcoma / "mask").iterdir()))
    yield compare("`DRO_0_0`, 20 x 256 x 256", reference / "PT", next((reference / "RS").iterdir()))
    with tempfile.TemporaryDirectory() as folder:
        yield compare("Simulated, 250 x 168 x 168", *write_whole_body(Path(folder)))


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(["Input", "radharm, ms", "z-rad, ms", "Faster", "MIRP, ms", "Faster"], rows())
