"""Refusals, limits, what is read and kept, and the places where `native` departs from pyradiomics."""

import gc
import itertools
import os
import subprocess
import sys
import weakref

import numba
import numpy as np
import pytest

from radharm.data.scan import Grid, Roi, Scan
from radharm.errors import CaseError, RadharmError
from radharm_plugins.extractors.kernels import kernel
from radharm_plugins.extractors.native import Native
from radharm_plugins.extractors.pyradiomics import Pyradiomics
from tests.extractors.combinations import random_params
from tests.extractors.oracle import differences, image_of, native, reference
from tests.support import need_module

VOXELS = np.random.default_rng(0).integers(0, 250, (12, 30, 30)).astype(np.int16)


def block(*shape, corner=(3, 5, 7)):
    return Roi.from_mask("roi", np.ones(shape, bool), corner)


@pytest.mark.parametrize(
    ("roi", "setting", "reason"),
    [
        (block(1, 1, 1), {"minimumROIDimensions": 1}, "single voxel"),
        (block(1, 1, 9), {}, "line of voxels"),
        (block(1, 4, 4), {"minimumROIDimensions": 3}, "plane of voxels"),
        (block(2, 2, 2), {"minimumROISize": 8}, "has 8 voxels"),
        (block(2, 2, 2), {"distances": [2]}, "too small for texture"),
        (block(2, 2, 2), {"resegmentRange": [500]}, "resegmentRange"),
        (block(2, 2, 2), {"resampledPixelSpacing": [20, 20, 20]}, "after resampling"),
        (block(4, 9, 9), {"resampledPixelSpacing": [0.001] * 3}, "limit of 250,000,000"),
        (block(4, 9, 9), {"binWidth": 1e-9}, "65,000 bins"),
    ],
)
def test_refusals_give_their_reason(roi, setting, reason):
    with pytest.raises(CaseError, match=reason):
        Native(params={"setting": setting}).extract(Scan.from_array(VOXELS), roi)


def test_too_many_levels_stop_texture_but_not_first_order():
    scan, roi = Scan.from_array(np.arange(10800.0).reshape(12, 30, 30)), block(9, 25, 23)
    params = {"setting": {"binWidth": 1}}
    with pytest.raises(CaseError, match="5,175 grey levels"):
        Native(params=params).extract(scan, roi)
    found = Native(params=params | {"featureClass": {"firstorder": None}}).extract(scan, roi)
    assert found["original_firstorder_Entropy"] == pytest.approx(np.log2(5175))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("at", "params"),
    [
        ((4, 6, 8), None),
        ((4, 6, 8), {"setting": {"resegmentRange": [0, 100]}}),
        ((0, 0, 0), "mr-normalized"),
        ((2, 6, 8), "ct-1mm-50hu"),
        ((2, 6, 8), {"imageType": {"Wavelet": {}}}),
        ((2, 6, 8), {"imageType": {"LoG": {"sigma": [1]}}}),
        ((2, 6, 8), {"imageType": {"Gradient": {}}}),
        ((0, 0, 0), {"imageType": {"Square": {}}}),
    ],
)
def test_voxels_that_are_not_finite_fail_the_roi(value, at, params):
    voxels = VOXELS.astype(np.float32)
    voxels[at] = value
    with pytest.raises(CaseError, match="NaN or infinite"):
        Native(params=params).extract(Scan.from_array(voxels, (2, 0.9, 0.9)), block(4, 9, 9))


@pytest.mark.parametrize("kind", [Native, Pyradiomics])
def test_a_local_extraction_reads_only_the_box(kind):
    if kind is Pyradiomics:
        need_module("radiomics")
    roi, boxes = block(4, 9, 9), []
    kind().extract(Scan(Grid(VOXELS.shape), lambda box: boxes.append(box) or VOXELS[box]), roi)
    assert boxes == [roi.box]


def test_rois_share_the_whole_scan_figures_and_the_scan_is_let_go():
    sizes = []
    scan = Scan(Grid(VOXELS.shape), lambda box: sizes.append(VOXELS[box].size) or VOXELS[box])
    extractor = Native(params={"setting": {"normalize": True}, "imageType": {"Square": {}}})
    extractor.extract(scan, block(4, 9, 9))
    sizes.clear()
    extractor.extract(scan, block(2, 3, 4))
    assert sizes == [24]
    alive = weakref.ref(scan)
    gc.disable()
    try:
        del scan
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", ["u1", "u2", ">i2", "i8", "u8", "f2", ">f4"])
@pytest.mark.parametrize(
    "params", [None, "mr-normalized", {"imageType": {"Gradient": {}, "LoG": {"sigma": [1]}}}]
)
def test_the_pixel_type_and_layout_do_not_matter(dtype, params):
    extractor, roi = Native(params=params), block(4, 9, 9)
    found = extractor.extract(Scan.from_array(np.asfortranarray(VOXELS.astype(dtype))), roi)
    assert found == extractor.extract(Scan.from_array(VOXELS), roi)


def test_an_roi_may_fill_the_image():
    padded = np.pad(np.ones(VOXELS.shape, bool), 1)
    found = native(image_of(VOXELS), np.ones(VOXELS.shape, bool))
    assert differences(found, reference(image_of(np.pad(VOXELS, 1)), padded)) == {}


def test_shape_2d_of_a_solid_is_refused_only_if_asked_for():
    scan, roi, params = Scan.from_array(VOXELS), block(4, 9, 9), {"setting": {"force2D": True}}
    assert len(Native(params=params).extract(scan, roi)) == 107
    with pytest.raises(CaseError, match="one plane"):
        Native(params=params | {"featureClass": {"shape2D": None}}).extract(scan, roi)


@pytest.mark.parametrize(
    ("axis", "shape", "area"), [(0, (1, 4, 5), 120), (1, (4, 1, 5), 60), (2, (4, 5, 1), 40)]
)
def test_shape_2d_works_across_every_axis(axis, shape, area):
    params = {"setting": {"force2D": True, "force2Ddimension": axis}, "featureClass": {"shape2D": None}}
    found = Native(params=params).extract(Scan.from_array(VOXELS, (1, 2, 3)), block(*shape))
    assert found["original_shape2D_PixelSurface"] == area
    assert found["original_shape2D_MeshSurface"] == pytest.approx(area * 19.5 / 20)


def test_independent_neighbours_give_exact_zeros():
    voxels = np.array([list(itertools.product((0, 90, 90), repeat=2))], np.int16)
    mask = np.zeros((1, 18, 2), bool)
    mask[:, ::2] = True
    found = native(image_of(voxels.repeat(2, axis=1)), mask)
    assert [found[f"original_glcm_{name}"] for name in ("Imc1", "Imc2")] == [0, 0]
    assert found["original_glcm_MCC"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_the_pyradiomics_plugin_gives_the_same_features(seed):
    need_module("radiomics")
    params = random_params(np.random.default_rng(seed)) if seed else None
    scan, roi = Scan.from_array(VOXELS, (2, 0.9, 0.9), "MR"), block(6, 15, 15)
    assert (
        differences(Native(params=params).extract(scan, roi), Pyradiomics(params=params).extract(scan, roi))
        == {}
    )


def test_the_pyradiomics_plugin_gives_reasons():
    need_module("radiomics")
    with pytest.raises(CaseError, match="too few dimensions"):
        Pyradiomics().extract(Scan.from_array(VOXELS), block(1, 1, 9))


def test_compiling_is_announced_and_cached_where_the_source_folder_cannot_be_written(tmp_path):
    source = (
        "from radharm_plugins.extractors.kernels import kernel\n@kernel('(f8,)')\ndef twice(x): return 2 * x"
    )
    (tmp_path / "loops.py").write_text(source)
    # A file in the cache folder's place stops root too.
    (tmp_path / "__pycache__").touch()
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}

    def messages(home):
        command = [sys.executable, "-c", "import loops; assert loops.twice(2) == 4"]
        folders = {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment | folders, capture_output=True, check=True
        )
        return done.stderr.decode()

    assert "Compiling" in messages(tmp_path / "home")
    assert messages(tmp_path / "home") == ""
    # On Windows, no variable moves the user's cache folder to where it cannot be written.
    if os.name == "posix":
        assert "NUMBA_CACHE_DIR" in messages(tmp_path / "__pycache__")


def test_a_mask_whose_true_bytes_are_255_gives_the_same_features():
    """Pillow's one-bit images become such arrays."""
    scan, inside = Scan.from_array(VOXELS), VOXELS > 100
    from_pillow = Roi.from_mask("roi", (inside * np.uint8(255)).view(bool))
    assert Native().extract(scan, from_pillow) == Native().extract(scan, Roi.from_mask("roi", inside))


def test_the_kernels_refuse_to_run_uncompiled(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RadharmError, match="Unset NUMBA_DISABLE_JIT"):
        kernel("(f8,)")(lambda number: number)
