"""Memory does not grow with the number of ROIs, even if a stray voxel makes each box as large as the scan."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import radharm
from radharm.data import scan as roi_list
from radharm.data.scan import Grid
from tests.imaging import build
from tests.imaging.test_seg import by_highdicom

GRID = Grid((8, 160, 160), spacing=(1.0, 1.0, 1.0), origin=(-10.0, 20.0, 30.0))
VOXELS = 8 * 160 * 160
FEW, MANY = 3, 23
CONFIG = {"extractor": {"use": "native", "params": {"featureClass": {"firstorder": ["Mean"]}}}}


def labels(count):
    values = np.zeros(GRID.shape, np.uint8)
    for label in range(1, count + 1):
        values[:, 1:4, 3 * label : 3 * label + 2] = label
        values[:, -2, -1 - label] = label
    return values


def label_map(folder, count):
    image = build.save_image(folder / "image.nii", build.noise(GRID.shape), GRID)
    return image, build.save_image(folder / "labels.nii", labels(count), GRID)


def rtstruct(folder, count):
    images, rois = build.series(build.noise(GRID.shape), GRID), []
    for label in range(count):
        near = build.block(range(8), rows=(1, 4), columns=(label, label + 3), grid=GRID)
        rois.append((f"roi{label}", [*near, build.rectangle(7, (155, 157), (155, 157), GRID)]))
    build.save(folder, images, build.rtstruct(images, rois))
    return folder, None


def segmentation(folder, count):
    images = build.series(build.noise(GRID.shape), GRID)
    names = [f"roi{label}" for label in range(count)]
    build.save(folder, images, by_highdicom(images, labels(count), "LABELMAP", names))
    return folder, None


def mask_files(folder, count):
    build.save_image(folder / "image.nii", build.noise(GRID.shape), GRID)
    lines = ["patient_id,Image,Mask"]
    for label in range(1, count + 1):
        build.save_image(folder / f"{label}.nii", (labels(count) == label).astype(np.uint8), GRID)
        lines.append(f"one,image.nii,{label}.nii")
    (folder / "manifest.csv").write_text("\n".join(lines))
    return folder / "manifest.csv", None


@pytest.mark.parametrize("write", [label_map, rtstruct, segmentation, mask_files])
def test_memory_is_the_same_for_few_and_many_rois(tmp_path, monkeypatch, write):
    monkeypatch.setattr(roi_list, "MAX_KEPT_VOXELS", VOXELS)
    inputs = {}
    for count in (FEW, MANY):
        (tmp_path / str(count)).mkdir()
        inputs[count] = write(tmp_path / str(count), count)
    config = {**CONFIG, "correctors": [{"use": "thickness_match", "reference": 2}]}
    model = radharm.run(inputs[FEW][0], config, mask=inputs[FEW][1], output=tmp_path / "run", jobs=1).model

    def peak(count, function, **options):
        paths, mask = inputs[count]
        tracemalloc.start()
        try:
            table = function(paths, CONFIG, mask=mask, model=model, jobs=1, **options)
            assert list(table["status"]) == ["ok"] * count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for function, options in ((radharm.extract, {}), (radharm.match, {"output": tmp_path / "matched"})):
        few = peak(FEW, function, **options)
        assert peak(MANY, function, **options) - few < (MANY - FEW) * VOXELS / 4


def test_rois_that_are_not_kept_are_made_again_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(roi_list, "MAX_KEPT_VOXELS", 2 * VOXELS)
    rois = build.open_one(*label_map(tmp_path, 4)).rois
    assert rois[0] is rois[0]
    assert rois[-1] is not rois[-1]
    assert [roi.name for roi in rois[2:]] == ["label_3", "label_4"]
    for label, roi in enumerate(rois, 1):
        assert np.array_equal(roi.full_mask(GRID), labels(4) == label)


def test_memory_does_not_grow_with_a_segmenters_rois(tmp_path, monkeypatch):
    config = {**CONFIG, "segmenters": [{"use": "threshold", "level": -1e6}]}
    peaks, tables = [], []
    for count, kept in ((MANY, 2 * MANY), (FEW, 1), (MANY, 1)):
        monkeypatch.setattr(roi_list, "MAX_KEPT_VOXELS", kept * VOXELS)
        image, mask = label_map(tmp_path, count)
        tracemalloc.start()
        tables.append(radharm.extract(image, config, mask=mask, jobs=1))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(tables[2]) == 2 * MANY
    assert tables[2].equals(tables[0])
    assert peaks[2] - peaks[1] < (MANY - FEW) * VOXELS / 4


def test_a_segmenters_folder_of_masks_is_read_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(roi_list, "MAX_KEPT_VOXELS", VOXELS)
    copy = "import shutil, sys; shutil.copytree(*sys.argv[2:])"

    def peak(count):
        masks = tmp_path / f"masks-{count}"
        masks.mkdir(exist_ok=True)
        mask_files(masks, count)
        image = (masks / "image.nii").replace(tmp_path / "image.nii")
        command = {"use": "command", "run": [sys.executable, "-c", copy, "{image}", str(masks), "{mask}"]}
        gc.disable()  # The command line collects garbage rarely.
        tracemalloc.start()
        try:
            assert len(radharm.extract(image, {**CONFIG, "segmenters": [command]}, jobs=1)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    peak(FEW)  # Imports and compiles.
    # Python's own tables grow now and then, by megabytes. What grows with the ROIs shows in both runs.
    assert min(peak(MANY), peak(MANY)) - peak(FEW) < (MANY - FEW) * VOXELS / 2
