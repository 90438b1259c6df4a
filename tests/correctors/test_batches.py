import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import radharm
from radharm.errors import InputError
from radharm.plugin.fitting.batches import Batches, batch_labels
from radharm.plugin.state import restore_state, state_versions, stored_state
from radharm.testing import example_scans, example_table
from radharm_plugins.correctors.combat import ComBat
from tests.correctors.tables import cohort, features
from tests.images.support import Level


@pytest.mark.parametrize(
    "spellings",
    [
        ["B30f", "b30F", " B30f ", "B 30f", "B30f\xa0"],
        [5, 5.0, "5", "5.0", " 5.00", np.float32(5)],
        [0.7, float(np.float32(0.7)), ".70"],
    ],
)
def test_spellings_are_one_batch_in_fit_apply_and_reference(spellings):
    table = cohort((30, 30))
    varied = [
        spellings[row % len(spellings)] if site == "A" else site for row, site in enumerate(table["site"])
    ]
    expected = features(ComBat(batch="site", reference="A").fit_transform(table))
    fitted = ComBat(batch="site", reference=spellings[-2]).fit(table.assign(site=varied))
    assert len(fitted.batches_) == 2
    assert_array_equal(features(fitted.transform(table.assign(site=varied))), expected)


def test_merged_spellings_are_reported():
    table = cohort()
    table.loc[0, "site"] = "a"
    assert "'a' is read as 'A'" in ComBat(batch="site").fit(table).summary()


def test_labels_from_several_columns_and_from_bins():
    table = pd.DataFrame({"kernel": ["A", "a", "A", "B", None, "B"], "mm": [1, 3.0000001, 3.1, 7, 1, np.nan]})
    assert batch_labels(table, ["kernel", {"column": "mm", "edges": [3, 5]}]).tolist() == [
        *("A / up to 3", "A / up to 3", "A / over 3 up to 5", "B / over 5", None, None)
    ]


def test_long_numbers_stay_apart():
    assert batch_labels(
        pd.DataFrame({"serial": ["12345678901234567890", "12345678901234567891"]}), "serial"
    ).is_unique


def test_a_combined_batch_equals_its_label_column():
    table = cohort((40, 40)).assign(mm=np.tile([1.0, 2.5, 5.0, 7.5], 20))
    fitted = ComBat(batch=["site", {"column": "mm", "edges": 3}], reference="A/up to 3").fit(table)
    joined = table.assign(both=table["site"] + (table["mm"] > 3).astype(str))
    expected = ComBat(batch="both", reference="AFalse").fit_transform(joined)
    np.testing.assert_allclose(features(fitted.transform(table)), features(expected))


def kernels(manufacturers):
    table = cohort()
    kernel = table["site"].map({"A": "STANDARD", "B": "STANDARD", "C": "SOFT"})
    return table.assign(acq_kernel=kernel, acq_manufacturer=table["site"].map(manufacturers))


def test_one_kernel_name_at_two_manufacturers_is_two_batches():
    fitted = ComBat(batch="acq_kernel").fit(kernels({"A": "GE MEDICAL SYSTEMS", "B": "Canon", "C": "GE"}))
    assert fitted.batches_ == ["SOFT", "STANDARD (CANON)", "STANDARD (GE)"]


def test_a_known_kernel_of_another_manufacturer_is_unseen():
    table = kernels({"A": "GE MEDICAL SYSTEMS", "B": "GE Healthcare", "C": None})
    fitted = ComBat(batch="acq_kernel", reference="standard").fit(table)
    new = table[:3].assign(acq_kernel="STANDARD", acq_manufacturer=["ge", None, "Canon"])
    assert fitted.batches_ == ["SOFT", "STANDARD"]
    assert fitted.transform(new)["status"].tolist() == [
        *(
            "ok",
            "ok",
            "not corrected: acq_kernel 'STANDARD (CANON)' was not seen in the fit; "
            "`radharm adopt` can add it",
        )
    ]


def test_too_few_batches_is_an_error_that_lists_them():
    with pytest.raises(InputError, match=r"two batches of at least 5.*A \(20\), B \(4\)"):
        ComBat(batch="site").fit(cohort((20, 4)))
    with pytest.raises(InputError, match="Bin a number"):
        ComBat(batch="age").fit(cohort())


def test_each_part_of_a_reference_is_read_as_its_column_is():
    table = example_table()
    table["software"] = table["acq_kernel"].map({"SOFT": "5.1", "SHARP": "5.10"})
    combat = ComBat(batch=["software", "thickness"]).fit(table.assign(thickness=2.5))
    assert combat.batches_ == ["5.1 / 2.5", "5.10 / 2.5"]
    assert [combat.batch_position(label) for label in ("5.1/2.50", "5.10 / 2.50")] == [0, 1]
    with pytest.raises(InputError, match="not among the batches"):
        combat.batch_position("5.100 / 2.5")
    combat.keeps_codes_ = False  # As in a model of format 1.
    assert combat.batch_position("5.100 / 2.50") == 0


@pytest.mark.parametrize("reference", ["I30f/3 / 1", "I30f/3 / 1.0", "i30f/3/1.00"])
def test_a_reference_is_found_if_a_part_of_it_holds_a_slash(reference):
    table = cohort((20, 20))
    is_first = table["site"] == "A"
    table = table.assign(acq_kernel=np.where(is_first, "I30f/3", "B50"), acq_slice_thickness_mm=2 - is_first)
    combat = ComBat(batch=["acq_kernel", "acq_slice_thickness_mm"], reference=reference).fit(table)
    assert combat.batches_[combat.batch_position(reference)] == "I30f/3 / 1"


def test_an_image_corrector_keeps_old_batches_when_it_adopts_another_manufacturers_scans():
    def scans(**columns):
        return radharm.Scans.from_scans([one.scan for one in example_scans(patients=1)], columns)

    fitted = Level(batch="acq_kernel").fit(scans(acq_kernel=["SHARP", "SOFT"]))
    adopted = fitted.adopt(scans(acq_kernel=["SHARP", "FC08"], acq_manufacturer="Canon"))
    assert adopted.batches_ == ["SHARP", "SOFT", "FC08"]
    rows = radharm.Rows(pd.DataFrame({"acq_kernel": ["SHARP", "FC08"], "acq_manufacturer": "GE"}))
    adopted.check_rows(rows)
    assert rows.batch.tolist() == [0, -1]


def test_any_step_can_keep_batches_in_its_state():
    class Centre(radharm.Corrector):
        state_version = 1
        sites_: Batches

        def prepare_fit(self, rows):
            self.sites_ = Batches.learn(["acq_kernel"], rows)

        def check_rows(self, rows):
            self.sites_.assign(rows)

        def learn(self, values, rows):
            pass

        def correct(self, values, rows):
            return values + rows.batch[:, None]

    table, restored = example_table(), Centre()
    restore_state(restored, stored_state(Centre().fit(table)), state_versions(Centre))
    assert restored.sites_.sizes == {"SHARP": 40, "SOFT": 40}
    name = restored.features_[0]
    assert restored.transform(table)[name].equals(table[name] + (table["acq_kernel"] == "SOFT"))
