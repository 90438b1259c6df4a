"""A constant outside the field of view or a mask is padding to image correctors, though no file says so."""

from dataclasses import replace

import numpy as np
import pytest

from radharm import Scan, Scans
from radharm.data.fill import with_fill_stated
from radharm.data.planes import Turn
from radharm.model.images import ImageChain
from radharm.simulation import Patient
from radharm_plugins.image_correctors.noise_match import NoiseMatch
from radharm_plugins.image_correctors.thickness_match import ThicknessMatch
from tests.correctors.kernel_pairs import fit_kernel, read_scan, simulated_patient

OUTSIDE = np.broadcast_to(np.hypot(*np.ogrid[-48:48, -48:48]) > 44, (12, 96, 96)).copy()
OUTSIDE[:3] = True


def ct(voxels):
    return Scan.from_array(voxels, (1.0, 0.7, 0.7), "CT")


@pytest.fixture(scope="module")
def chain():
    pair = simulated_patient(0, 20)[:2]
    others = [
        step.fit(Scans.from_scans(pair[:1])) for step in (ThicknessMatch(reference=3), NoiseMatch(noise=9))
    ]
    return ImageChain([fit_kernel(*pair, paired=True), *others])


@pytest.mark.parametrize(("value", "turn"), [(-1024, Turn()), (-1000, Turn((0, 2, 1))), (0, Turn())])
def test_undeclared_fill_gives_what_declared_padding_gives(chain, value, turn):
    tissue = np.random.default_rng(0).normal(140, 30, OUTSIDE.shape).round()
    scan = ct(np.where(OUTSIDE, value, tissue))
    declared = replace(scan, padded=(scan.grid, OUTSIDE.__getitem__))
    found, wanted = (chain.transform(turn.scan(one), {"kernel": "source"}).scan for one in (scan, declared))
    np.testing.assert_array_equal(found.read(), wanted.read())
    np.testing.assert_array_equal(found.padding(), wanted.padding())


def test_a_field_of_view_that_cuts_a_real_body_is_found_and_real_air_is_not(data):
    scans = [read_scan(data / "kernel_pairs" / "chest" / f"{name}.mha") for name in ("B10", "B70")]
    outside = np.hypot(*np.ogrid[-256:256, -256:256])[None] > 200
    for scan in scans:
        assert not with_fill_stated(scan).padding().any()
        found = with_fill_stated(ct(np.where(outside, -1024, scan.read()))).padding()
        assert found[outside].all()
        assert not found[~outside & (scan.read() > -1024)].any()


def test_air_that_is_clipped_throughout_is_no_fill():
    voxels = Patient(1).voxels()
    assert not with_fill_stated(ct(np.where(voxels < -950, -1024, voxels))).padding().any()
