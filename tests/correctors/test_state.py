"""What a model file holds of a corrector, and how it opens after the corrector has changed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import radharm
from radharm import InputError
from radharm.errors import PluginError
from radharm.model.file import archive as file
from radharm.plugin.state import StateError, restore_state, state_versions, stored_state
from radharm.testing import example_table
from radharm.toolkit import rename_keys
from radharm_plugins.correctors.combat import ComBat
from tests.core.test_model import rewrite

STORED = Path(__file__).parents[1] / "core"
COMBAT = {"correctors": [{"use": "combat", "batch": "acq_kernel"}]}


class Undeclared(radharm.BatchCorrector):
    """As the manual of radharm 0.1 allows: an annotation that is no declaration, and an attribute without."""

    name = "shift"
    batch_count_: str

    def learn(self, values, rows):
        self.batch_count_ = len(self.batches_)
        self.offset_ = np.array(
            [values[rows.batch == code].mean(axis=0) for code in range(self.batch_count_)]
        )

    def correct(self, values, rows):
        return values - self.offset_[rows.batch]


@dataclass
class Means:
    by_batch: np.ndarray


class Declared(radharm.BatchCorrector):
    """The next release of `Undeclared`."""

    name = "shift"
    state_version = 2
    means_: Means

    @classmethod
    def upgrade_state(cls, state, version):
        del state["batch_count_"]
        state["means_"] = {"by_batch": state.pop("offset_")}
        return state

    def correct(self, values, rows):
        return values - self.means_.by_batch[rows.batch]


@pytest.mark.parametrize("release", [Undeclared, Declared])
def test_a_third_partys_format_1_state_opens_before_and_after_it_declares_state(release):
    fitted = Undeclared(batch="acq_kernel").fit(example_table())
    state = stored_state(fitted)
    rename_keys(state, manufacturers_="makers_")
    del state["keeps_codes_"]
    restored = release(batch="acq_kernel")
    restore_state(restored, state, versions={})
    assert_frame_equal(restored.transform(example_table()), fitted.transform(example_table()))

    again = release(batch="acq_kernel")
    restore_state(again, stored_state(restored), state_versions(release))
    assert_frame_equal(again.transform(example_table()), fitted.transform(example_table()))


def test_a_changed_state_without_an_upgrade_is_refused():
    state = stored_state(Undeclared(batch="acq_kernel").fit(example_table()))
    with pytest.raises(StateError, match=r"means_: Field required.*offset_: not declared"):
        restore_state(Declared(batch="acq_kernel"), state, state_versions(Declared))


def test_a_raised_version_without_an_upgrade_refuses_older_files():
    class Negated(radharm.BatchCorrector):
        """The same names as before, with another meaning."""

        name = "shift"
        state_version = 2
        batch_count_: int
        offset_: np.ndarray

    state = stored_state(Undeclared(batch="acq_kernel").fit(example_table()))
    with pytest.raises(StateError, match="shift has version 1, and the installed code reads only 2"):
        restore_state(Negated(batch="acq_kernel"), state, state_versions(Undeclared))


@pytest.mark.parametrize("path", sorted(STORED.glob("models-v1*/*.rhm")), ids=lambda path: path.stem)
def test_a_format_1_model_keeps_its_id_and_values_when_saved_again(path, tmp_path):
    radharm.load_model(path).save(tmp_path / "again.rhm")
    assert file.read(tmp_path / "again.rhm")["format_version"] == 3
    table = path.with_name("input.csv")
    assert_frame_equal(
        radharm.apply(tmp_path / "again.rhm", table), radharm.apply(path, table), check_exact=True
    )


@pytest.fixture
def saved(tmp_path):
    radharm.fit(example_table(), COMBAT).save(tmp_path / "model.rhm")
    return tmp_path / "model.rhm"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda step: step["state"].pop("shift_"), "shift_: Field required"),
        (lambda step: step["state"].update(scale_="wide"), "scale_: Input should be an instance of ndarray"),
        (lambda step: step["state"].update(stray_=1), "stray_: not declared"),
        (lambda step: step["state_versions"].update(combat=99), "version 99.*Upgrade the package radharm"),
    ],
)
def test_stored_state_is_checked_against_the_declaration(saved, change, message):
    rewrite(saved, lambda document, _: change(document["steps"][0]))
    with pytest.raises(InputError, match=f"model.rhm: .*{message}"):
        radharm.load_model(saved)


def test_state_that_is_not_declared_is_not_saved(tmp_path):
    model = radharm.fit(example_table(), COMBAT)
    model.steps[0].stray_ = 1
    with pytest.raises(PluginError, match="stray_: not declared"):
        model.save(tmp_path / "model.rhm")


def test_combats_state_gives_its_result_by_the_papers_formula():
    table = example_table()
    combat = ComBat(batch="acq_kernel").fit(table)
    batch = (table["acq_kernel"] == "SOFT").to_numpy(dtype=int)
    standardized = (table[combat.features_].to_numpy() - combat.alpha_) / combat.pooled_sd_
    adjusted = (standardized - combat.gamma_star_[batch]) / np.sqrt(combat.delta_star_[batch])
    assert_allclose(combat.transform(table)[combat.features_], adjusted * combat.pooled_sd_ + combat.alpha_)
