import io

import numpy as np
import pytest
from PIL import Image

from radharm.data.scan import Grid, Roi, Scan
from radharm.io.picture import parts_in, roi_picture


def outline(scan, mask):
    pixels = np.array(Image.open(io.BytesIO(roi_picture(scan, Roi.from_mask("a", mask)))).convert("RGB"))
    rows, columns = np.nonzero(pixels[..., 0] != pixels[..., 2])
    return pixels.shape[:2], (rows.min(), rows.max() + 1, columns.min(), columns.max() + 1)


def test_the_outline_is_that_of_the_largest_slice_in_true_proportions():
    mask = np.zeros((3, 16, 64), dtype=bool)
    mask[0, 1, 7] = mask[1, 2:6, 8:40] = True
    scan = Scan.from_array(mask * 100.0, (3, 1, 0.5), "CT")
    assert outline(scan, mask) == ((64, 128), (8, 24, 16, 80))


def test_a_slice_that_is_stored_upside_down_is_shown_upright():
    mask = np.zeros((1, 32, 32), dtype=bool)
    mask[0, 2:6, 4:8] = True
    grid = Grid(mask.shape, axes=np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]]))
    assert outline(Scan(grid, (mask * 1.0).__getitem__), mask)[1] == (104, 120, 96, 112)


@pytest.mark.parametrize(
    ("island", "voxels"), [(np.s_[30:34, 500:505, 500:505], 100), (np.s_[30, 501, 503], 1)]
)
def test_an_island_in_other_slices_is_counted_and_shown(island, voxels):
    mask = np.zeros((40, 512, 512), dtype=bool)
    mask[2:5, 10:20, 10:20] = mask[island] = True
    png = roi_picture(Scan.from_array(np.zeros(mask.shape, np.int8)), Roi.from_mask("a", mask))
    assert parts_in(png) == (2, pytest.approx(voxels / (300 + voxels)))
    red = (np.array(Image.open(io.BytesIO(png)).convert("RGB")) == (255, 40, 70)).all(axis=2)
    on_its_slice, from_the_side = red[:128, 256:], red[128:, 256:]
    assert min(on_its_slice.sum(), from_the_side.sum()) >= 4
    assert not red[:, :256].any()
