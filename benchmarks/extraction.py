"""Feature extraction: `native` beside pictologics 0.9.0 and pyradiomics 3.0.1.

    python -m benchmarks.extraction [--python PYTHON3.12] [--work NAME...] [--all-pyradiomics]
    python -m benchmarks.extraction --noise    # what the noise columns add to `dicom`, without the peers

Each figure is the best CPU time of several warm runs on one thread, with bins of 25 HU. The works:

- memory: from an image and a whole-image mask in memory to the default features.
- resampled: the same after cubic spline resampling to 1 mm.
- filtered: the same on the original, the eight coif1 wavelet bands, and LoG at 1 and 3 mm.
- dicom: from a DICOM folder and its RTSTRUCT to the default features, and for `native` the noise columns.

pictologics computes 124 IBSI features to the others' 107, a few more shape features among them, and runs
in an environment of its own on Python 3.12 (its first import compiles for minutes). pyradiomics is timed
once, and only where that takes seconds, unless --all-pyradiomics is given; it reads no RTSTRUCT.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import ndimage
from threadpoolctl import threadpool_limits

import radharm
from benchmarks.support import data_folder, peer_python, print_table
from radharm.config import load_config
from radharm.data.columns import NOISE_HU
from radharm.data.scan import Roi, Scan
from radharm.io.cases import index, open_case
from radharm_plugins.extractors.native import Native
from radharm_plugins.extractors.pyradiomics import Pyradiomics

PARAMS: dict[str, dict[str, Any]] = {
    "memory": {},
    "resampled": {"setting": {"resampledPixelSpacing": [1, 1, 1]}},
    "filtered": {"imageType": {"Original": {}, "Wavelet": {}, "LoG": {"sigma": [1.0, 3.0]}}},
}
# Folder, ROI, and the subfolders of the images and the RTSTRUCT.
STUDIES = {
    "IBSI CT phantom": ("ibsi/ct_phantom/dicom", "GTV-1", "image", "mask"),
    "STS_002": ("sarcoma/ct/STS_002", "GTV_Mass_CT", "image", "mask"),
    "STS_005": ("sarcoma/ct/STS_005", "GTV_Mass_CT", "image", "mask"),
    "lung1 GTV-1": ("lung1", "GTV-1", "image", "mask_rtstruct"),
    "lung1, a whole lung": ("lung1", "Lung-Right", "image", "mask_rtstruct"),
}
QUICK_IN_PYRADIOMICS = {"IBSI CT phantom", "STS_002", "100 voxels"}
PEER_PYTHON = shutil.which("python3.12") or sys.executable
ONE_THREAD = dict.fromkeys(("PICTOLOGICS_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

Volume = tuple[np.ndarray, np.ndarray, tuple[float, float, float]]


def load(study: str) -> Volume:
    folder, roi, *_ = STUDIES[study]
    opened = open_case(index([data_folder() / folder], None, load_config(None)).cases[0], [roi])
    scan = opened.scan
    return np.array(scan.read()), opened.rois[0].full_mask(scan.grid), scan.grid.spacing


def inputs() -> Iterator[tuple[str, Volume]]:
    for study in ("IBSI CT phantom", "STS_002", "STS_005", "lung1, a whole lung"):
        yield study, load(study)
    voxels, tumour, spacing = load("STS_005")
    z, y, x = np.argwhere(tumour).mean(axis=0).astype(int)
    small = np.zeros_like(tumour)
    small[z : z + 4, y : y + 5, x : x + 5] = 1
    yield "100 voxels", (voxels, small, spacing)
    # The tumour, divided among the nearest of 50 random voxels.
    inside = np.argwhere(tumour)
    seeds = inside[np.random.default_rng(0).choice(len(inside), 50, replace=False)]
    parts = np.zeros(tumour.shape, np.uint8)
    parts[tumour] = 1 + np.argmin(
        [np.square((inside - seed) * spacing).sum(axis=1) for seed in seeds], axis=0
    )
    yield "50 ROIs", (voxels, parts, spacing)


def in_memory(extractor: Native | Pyradiomics, volume: Volume) -> None:
    voxels, labels, spacing = volume
    scan = Scan.from_array(voxels, spacing, "CT")
    if labels.dtype == bool:
        extractor.extract(scan, Roi.from_mask("roi", labels))
        return
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        extractor.extract(scan, Roi("roi", box, labels[box] == label))


def cpu_time(function: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return min(times)


def rows(arguments: argparse.Namespace, ask: Callable[..., float], scratch: Path) -> Iterator[list[object]]:
    def row(
        work: str, name: str, ours: Callable[[], object], oracle: float | None, **job: str
    ) -> list[object]:
        repeats = int(np.clip(1 / cpu_time(ours, 1), 3, 20))
        native, peer = cpu_time(ours, repeats), ask(work=work, repeats=repeats, **job)
        against_oracle = [oracle, f"{oracle / native:.0f}x"] if oracle else ["", ""]
        return [work, name, native, peer, f"{peer / native:.1f}x", *against_oracle]

    for name, volume in inputs() if set(arguments.work) & set(PARAMS) else ():
        arrays = scratch / "input.npz"
        np.savez(arrays, voxels=volume[0], labels=volume[1].astype(np.uint8), spacing=volume[2])
        for work in (work for work in PARAMS if work in arguments.work):
            oracle = None
            if find_spec("radiomics") and (arguments.all_pyradiomics or name in QUICK_IN_PYRADIOMICS):
                reference = Pyradiomics(params=PARAMS[work])
                reference.prepare()
                oracle = cpu_time(partial(in_memory, reference, volume), 1)
            ours = partial(in_memory, Native(params=PARAMS[work]), volume)
            yield row(work, name, ours, oracle, arrays=str(arrays))
    for name in STUDIES if "dicom" in arguments.work else ():
        if from_dicom(name)[NOISE_HU].isna().any():
            sys.exit(f"The noise of {name} was not measured.")
        yield row("dicom", name, partial(from_dicom, name), None, **dicom_job(name))


def from_dicom(name: str) -> pd.DataFrame:
    folder, roi, *_ = STUDIES[name]
    return radharm.extract(data_folder() / folder, {"rois": [roi]}, jobs=1)


def noise_cost(name: str) -> list[object]:
    """Time a study with and without its noise columns, in turns."""
    ours, times = partial(from_dicom, name), []
    for _ in range(10):
        with patch("radharm.recipe.case._with_noise", lambda stated, noise, roi: stated):
            without = cpu_time(ours, 1)
        times.append((without, cpu_time(ours, 1)))
    without, whole = np.min(times, axis=0)
    return [name, without, whole, f"{whole / without - 1:.0%}", from_dicom(name)[NOISE_HU].iloc[0]]


def dicom_job(name: str) -> dict[str, str]:
    """What pictologics needs to measure one of `STUDIES` from its files."""
    folder, roi, images, structures = STUDIES[name]
    study = data_folder() / folder
    return {"images": str(study / images), "rtstruct": str(next((study / structures).iterdir())), "roi": roi}


@contextmanager
def pictologics(python: str) -> Iterator[Callable[..., float]]:
    """Start the peer, and give a function from a job to its CPU time. Both sides run on one thread."""
    interpreter = peer_python("pictologics", ["pictologics==0.9.0"], python)
    command: list[str | Path] = [interpreter, "-P", Path(__file__).with_name("extraction_pictologics.py")]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD
        ) as peer,
        threadpool_limits(1),
    ):

        def ask(**job: object) -> float:
            assert peer.stdout
            print(json.dumps(job), file=peer.stdin, flush=True)
            return float(peer.stdout.readline() or sys.exit("pictologics stopped."))

        yield ask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=PEER_PYTHON)
    parser.add_argument("--work", nargs="+", choices=[*PARAMS, "dicom"], default=[*PARAMS, "dicom"])
    parser.add_argument("--all-pyradiomics", action="store_true")
    parser.add_argument("--noise", action="store_true")
    arguments = parser.parse_args()
    if arguments.noise:
        with threadpool_limits(1):
            print_table(["Input", "Without (s)", "With (s)", "Added", "Noise (HU)"], map(noise_cost, STUDIES))
        return
    Native(params=PARAMS["filtered"]).prepare()
    with pictologics(arguments.python) as ask, tempfile.TemporaryDirectory() as scratch:
        header = ["Work", "Input", "native (s)", "pictologics (s)", "Faster", "pyradiomics (s)", "Faster"]
        print_table(header, rows(arguments, ask, Path(scratch)))


if __name__ == "__main__":
    main()
