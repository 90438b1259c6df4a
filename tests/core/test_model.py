import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm import InputError, RadharmError
from radharm.model.file import archive as file

FEATURES = [f"original_glcm_F{number}" for number in range(4)]
CONFIG = {"correctors": [{"use": "combat", "batch": "site"}]}


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(20, 4)) + np.repeat([[0], [3]], 10, axis=0)
    labels = {"patient_id": [f"{number:03}" for number in range(20)], "site": ["A"] * 10 + ["B"] * 10}
    return pd.DataFrame(values, columns=FEATURES).assign(**labels, extraction_settings='{"binWidth":25}')


@pytest.fixture
def saved(table, tmp_path):
    radharm.fit(table, CONFIG).save(tmp_path / "model.rhm")
    return tmp_path / "model.rhm"


def rewrite(path, change, by_hand=False):
    """Change a model file, as another release would have written it or as a user would edit it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(parts["model.json"])
    change(document, parts)
    if not by_hand:
        document["checksum"] = file._checksum(document, parts)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**parts, "model.json": json.dumps(document)}.items():
            archive.writestr(name, content)


def test_a_saved_model_is_the_same_model(table, saved, tmp_path):
    model = radharm.fit(table, CONFIG)
    pd.testing.assert_frame_equal(radharm.apply(saved, table), model.apply(table), check_exact=True)
    model.save(tmp_path / "again.rhm")
    assert (tmp_path / "again.rhm").read_bytes() == saved.read_bytes()
    assert radharm.fit(table[1:], CONFIG).id != model.id


def test_apply_keeps_order_and_other_columns(table, saved):
    shuffled = table.sample(frac=1, random_state=1)
    result = radharm.apply(saved, shuffled)
    assert list(result) == [*table, "status", "harmonized_by"]
    assert result.drop(columns=[*FEATURES, "status", "harmonized_by"]).equals(shuffled.drop(columns=FEATURES))


def test_typical_values_are_those_of_the_harmonized_rows(table, saved):
    values = radharm.apply(saved, table)[FEATURES[0]]
    # The mean of the five middle values, which among twenty take half of each outer one.
    middle = np.average(np.sort(values)[7:13], weights=[1, 2, 2, 2, 2, 1])
    expected = [middle, (values.quantile(0.75) - values.quantile(0.25)) / 1.349]
    assert radharm.load_model(saved).chains[""].typical[FEATURES[0]] == pytest.approx(expected)


def test_other_extraction_settings_are_refused(table, saved):
    with pytest.raises(InputError, match=r'"binWidth":10.*"binWidth":25'):
        radharm.apply(saved, table.assign(extraction_settings='{"binWidth": 10}'))
    table.loc[3, "extraction_settings"] = '{"binWidth":10}'
    result = radharm.apply(saved, table)
    assert result.index[result["status"] != "ok"].tolist() == [3]
    assert result.loc[3, FEATURES].isna().all()
    with pytest.raises(InputError, match="different settings"):
        radharm.fit(table, CONFIG)


def test_pyradiomics_own_settings_column_is_checked(table):
    def stating(settings):
        return table.drop(columns="extraction_settings").assign(
            diagnostics_Configuration_Settings=str(settings)
        )

    model = radharm.fit(stating({"binWidth": 25, "label": 1}), CONFIG)
    assert (model.apply(stating({"label": 2, "binWidth": 25}))["status"] == "ok").all()
    with pytest.raises(InputError, match="binWidth"):
        model.apply(stating({"binWidth": 10, "label": 1}))


def test_nothing_is_harmonized_twice(table, saved):
    once = radharm.apply(saved, table)
    with pytest.raises(InputError, match="fitted on raw features"):
        radharm.apply(saved, once)
    second = radharm.fit(once, CONFIG)
    assert second.apply(once)["harmonized_by"][0] == f"{once['harmonized_by'][0]}+{second.id}"
    with pytest.raises(InputError, match="this table is raw"):
        second.apply(table)


def test_features_that_the_model_lacks_are_marked_as_raw(table, saved):
    assert set(radharm.apply(saved, table.assign(original_glcm_New=1.0))["left_raw"]) == {"original_glcm_New"}


def test_a_row_that_one_step_refuses_has_no_feature_left(table):
    steps = [{"use": "combat", "batch": "site", "features": FEATURES[:2]}]
    steps.append({"use": "combat", "batch": "half", "features": FEATURES[2:]})
    table["half"] = ["x", "y"] * 10
    result = radharm.fit(table, {"correctors": steps}).apply(table.assign(half="z"))
    assert result[FEATURES].isna().all(axis=None)


def test_state_of_every_kind_survives(tmp_path):
    frame = pd.DataFrame({"a": [1.5, np.nan], "b": ["x", "y"]}, index=["p", "q"])
    plain = {"$": (1, [np.inf, None]), (2, "b"): {3: True}}
    file.write({"plain": plain, "frame": frame, "series": frame["a"], "array": np.eye(2)}, tmp_path / "m.rhm")
    back = file.read(tmp_path / "m.rhm")
    assert back["plain"] == plain
    assert back["frame"].equals(frame)
    assert back["series"].equals(frame["a"])
    assert np.array_equal(back["array"], np.eye(2))


def test_a_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, lambda document, _: document.update(format_version=4))
    with pytest.raises(InputError, match=r"format version 4.*Upgrade"):
        radharm.load_model(saved)


def test_a_missing_plugin_is_named_with_its_package(saved):
    rewrite(saved, lambda document, _: document["steps"][0].update(use="magic", package="radharm-magic"))
    with pytest.raises(RadharmError, match="Install the package radharm-magic"):
        radharm.load_model(saved)


def test_pickled_arrays_are_never_loaded(saved):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object))
    rewrite(saved, lambda _, parts: parts.update({"arrays/0.npy": buffer.getvalue()}))
    with pytest.raises(InputError, match="damaged"):
        radharm.load_model(saved)


def test_a_damaged_file_is_refused_or_unharmed(table, saved):
    whole, expected = saved.read_bytes(), radharm.load_model(saved).id
    for position in range(0, len(whole), 23):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            found = radharm.load_model(saved).id
        except InputError:
            continue
        assert found == expected


def cut_arrays(_, parts):
    for name in parts.keys() - {"model.json"}:
        buffer = io.BytesIO()
        np.save(buffer, np.load(io.BytesIO(parts[name]))[..., :1])
        parts[name] = buffer.getvalue()


def drop_a_feature(document, _):
    document["features"].pop()


@pytest.mark.parametrize("edit", [cut_arrays, drop_a_feature])
def test_an_edited_model_is_refused(saved, edit):
    rewrite(saved, edit, by_hand=True)
    with pytest.raises(InputError, match=r"model\.rhm.*changed after it was saved"):
        radharm.load_model(saved)


def test_a_format_1_model_that_lost_a_feature_is_refused(tmp_path):
    edited = shutil.copy(Path(__file__).with_name("models-v1") / "combat.rhm", tmp_path)
    rewrite(edited, drop_a_feature, by_hand=True)
    with pytest.raises(InputError, match="`features` are not those of its steps"):
        radharm.load_model(edited)
