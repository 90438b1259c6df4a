"""Model files of each released format, fitted on simulated data, with what they gave when they were written.

These files are never regenerated: users hold ones like them.
"""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import radharm

SCANS = Path(__file__).with_name("models-v2-images") / "scans.csv"
MODELS = sorted(Path(__file__).parent.glob("models-v*/*.rhm"))
IMAGE_MODELS = [path for path in MODELS if path.parent.name.endswith("-images")]
TABLE_MODELS = [path for path in MODELS if path not in IMAGE_MODELS]


def expected_of(path):
    expected = radharm.read_table(path.with_name("expected.csv")).query("model == @path.stem")
    return expected.drop(columns="model").dropna(axis=1, how="all").reset_index(drop=True)


@pytest.mark.parametrize("path", TABLE_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_model_gives_what_it_gave(path):
    expected = expected_of(path)
    result = radharm.apply(path, path.with_name("input.csv"))
    pd.testing.assert_frame_equal(result, expected, rtol=1e-9, atol=0, check_like=True, check_dtype=False)


@pytest.mark.parametrize("path", IMAGE_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_model_corrects_images_as_it_did(path):
    expected, model = expected_of(path), radharm.load_model(path)
    result = model.apply(radharm.extract(SCANS, model=model, jobs=1))
    if path.parent == SCANS.parent and path.stem in ("n4", "nyul"):
        # These two do not find the body. The MR's row keeps its values, and says that they can be wrong.
        assert result["status"][2].startswith(f"extrapolated: this {path.stem} model")
        expected.loc[2, "status"] = result["status"][2]
    # Corrected voxels are rounded, and another processor may round a few of them the other way.
    pd.testing.assert_frame_equal(result[expected.columns], expected, rtol=1e-3, check_dtype=False)
    assert all(step.name in model.describe() for step in model.images.steps)
    assert (model.parent is not None) == path.stem.endswith("adopted")


@pytest.mark.parametrize("name", ["adaptive", "combat", "covbat", "exposure-additive", "svd", "zscore"])
def test_a_format_1_model_with_any_array_cut_is_refused(name, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("models-v1-single") / f"{name}.rhm") as stored:
        parts = {part: stored.read(part) for part in stored.namelist()}
        arrays = {part: np.load(stored.open(part)) for part in parts if part.endswith(".npy")}
    for cut, array in arrays.items():
        with zipfile.ZipFile(tmp_path / "cut.rhm", "w") as edited:
            for part in parts.keys() - {cut}:
                edited.writestr(part, parts[part])
            with edited.open(cut, "w") as member:
                np.save(member, array[..., :1])
        with pytest.raises(radharm.InputError, match="shape of its array"):
            radharm.load_model(tmp_path / "cut.rhm")
