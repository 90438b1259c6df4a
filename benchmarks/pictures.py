"""What `run`'s pictures and report add to the extraction of many small ROIs.

947 discs of 197 pixels lie in six real CT slices of `dose_pairs`. A figure is the least CPU time of three
whole processes with one job, without correctors.
"""

import tempfile
from contextlib import chdir
from itertools import islice, product

import numpy as np
import SimpleITK as sitk

from benchmarks.support import command_cpu, data_folder, print_table

ROIS = 947


def write_images() -> None:
    files = sorted((data_folder() / "dose_pairs" / "L096_D45f" / "full").iterdir())[:6]
    scan = np.concatenate([sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in files])
    labels, (rows, columns) = np.zeros(scan.shape, np.uint16), np.ogrid[:512, :512]
    centres = product(range(len(scan)), range(140, 380, 19), range(130, 380, 19))
    for label, (level, row, column) in enumerate(islice(centres, ROIS), 1):
        labels[level][(rows - row) ** 2 + (columns - column) ** 2 <= 64] = label
    for name, voxels in (("ct.nii", scan), ("labels.nii", labels)):
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing((0.7, 0.7, 3))
        sitk.WriteImage(image, name)


def main() -> None:
    inputs = ("ct.nii", "--mask", "labels.nii", "-j", 1, "-o")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_images()
        times = [
            (command_cpu("extract", *inputs, f"{repeat}.csv"), command_cpu("run", *inputs, repeat))
            for repeat in range(3)
        ]
    extract, run = np.min(times, axis=0)
    print_table(["`extract`, CPU s", "`run`, CPU s", "Ratio"], [[extract, run, run / extract]])


if __name__ == "__main__":
    main()
