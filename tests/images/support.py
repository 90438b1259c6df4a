"""Small image correctors whose results can be worked out by hand."""

from dataclasses import replace

import numpy as np

import radharm
from radharm.toolkit import filtered_scan


class Level(radharm.BatchImageCorrector):
    """Subtract each batch's offset from the first batch."""

    name = "level"
    state_version = 1
    means_: list[float]

    def learn(self, scans):
        self.means_ = []
        self.learn_new_batches(scans, range(len(self.batches_)))

    def learn_new_batches(self, scans, new):
        for batch in new:
            means = [one.scan.read().mean() for one in scans.where(scans.rows.batch == batch)]
            self.means_.append(float(np.mean(means)))

    def correct(self, scan, row):
        if row.batch[0] == 0:
            return scan
        return filtered_scan(scan, lambda voxels: voxels - (self.means_[row.batch[0]] - self.means_[0]))

    def slice_reach_mm(self):
        return 0.0


class Halve(radharm.ImageCorrector):
    """Average each two slices."""

    name = "halve"

    def correct(self, scan, row):
        grid = scan.grid
        thick = replace(
            grid,
            shape=(grid.shape[0] // 2, *grid.shape[1:]),
            spacing=(2 * grid.spacing[0], *grid.spacing[1:]),
            origin=tuple(grid.to_patient(np.array([0.5, 0, 0]))),
        )

        def source(box):
            thin = scan.read((slice(2 * box[0].start, 2 * box[0].stop), *box[1:])).astype(float)
            return (thin[::2] + thin[1::2]) / 2

        return radharm.Scan(thick, source, scan.modality)

    def changed_acquisition(self, row):
        return {"acq_slice_spacing_mm": 2 * row.numbers("acq_slice_spacing_mm")[0]}
