"""A node that gets one mask for two breathing phases."""

import pytest

from tests.imaging.test_mask_references import EXHALE, INHALE, phases, structure_set


@pytest.mark.parametrize("listed", [8, 16])
def test_each_phase_gets_its_own_contours_though_the_second_comes_late(bench, listed):
    files, first, second = phases()
    exhale = (second, EXHALE["beside"])
    mask = structure_set(files[:listed], GTV=[(first, INHALE), exhale], exhale=[exhale])
    bench.start().receive([mask, *files[:8]])
    bench.outwait()
    assert bench.export().query("roi_name == 'GTV'")["roi_voxels"].tolist() == [72]
    bench.receive(files[8:])
    bench.outwait()
    rows = bench.export()[["original_firstorder_Mean", "roi_name", "roi_voxels"]]
    assert sorted(rows.to_numpy().tolist()) == [[1, "GTV", 72], [2, "GTV", 90], [2, "exhale", 90]]
