"""Every built-in passes every check, and every check fails on a plugin that is broken in its way."""

import threading
import weakref
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from pynetdicom import AE, StoragePresentationContexts, evt

from radharm import (
    BatchCorrector,
    Corrector,
    Extractor,
    ImageAugmenter,
    Output,
    Scan,
    Scans,
    TableAugmenter,
    Variant,
    testing,
)
from radharm.io.tables import write_table
from radharm.options.section import Names
from radharm.plugin.registry import lookup, offers
from radharm.testing import (
    ContractError,
    check_plugin,
    checks_for,
    example_result,
    example_scans,
    example_table,
)
from radharm.toolkit import CovariateCorrector, Role
from tests.support import need_module

KERNEL = {"batch": "acq_kernel"}
SIDE_STUDY = {"subject": "patient_id", "condition": "acq_exposure_mas"}
OPTIONS = {
    "combat": {**KERNEL, "covariates": ["age"]},
    "exposure": {"subject": "patient_id", "reference": 200},
    "stability_filter": {**SIDE_STUDY, "threshold": 0.5},
    "kernel_match": KERNEL,
    "thickness_match": {"reference": 6},
    "pixel_match": {"reference": 1.1},
    "noise_match": {"noise": None},
    "n4": {"levels": 2, "iterations": 10},
    "nyul": {"low": 1},
    "dafit": SIDE_STUDY,
    "mirp": {"params": {"base_feature_families": ["statistics", "glcm"]}},
}
BUILT_IN = [
    (kind, name)
    for kind in ("extractor", "corrector", "augmenter")
    for name, package in offers(kind).packages.items()
    if package.name == "radharm"
]


@pytest.mark.parametrize(("kind", "name"), BUILT_IN)
def test_built_ins_keep_the_contract(kind, name, tmp_path):
    plugin = lookup(kind, name)
    options = OPTIONS.get(name) or (plugin.options_for(["acq_kernel"]) if kind == "corrector" else {})
    if name == "pyradiomics":
        need_module("radiomics")
    if name == "mirp":
        need_module("mirp")
    if "condition" in options:
        write_table(example_table(seed=1), tmp_path / "side.csv")
        options = {**options, "side_study": tmp_path / "side.csv"}
    check_plugin(plugin(**options), example_mr_scans() if name in ("n4", "nyul") else None)


def example_mr_scans():
    examples = list(example_scans())
    scans = [Scan.from_array(one.scan.read() + 1100.0, one.scan.grid.spacing, "MR") for one in examples]
    return Scans.from_scans(scans, rois=[one.rois for one in examples])


@pytest.mark.parametrize("name", ["combat", "adaptive"])
def test_built_ins_keep_the_reference_batch(name):
    corrector = lookup("corrector", name)(batch="acq_kernel", covariates="age", reference="SOFT")
    (check,) = (check for check in checks_for(corrector) if str(check) == "keeps_the_reference_batch")
    check()


def test_the_built_in_output_keeps_the_contract():
    received = []
    pacs = AE("PACS")
    pacs.supported_contexts = StoragePresentationContexts
    store = (evt.EVT_C_STORE, lambda event: received.append(event.request.AffectedSOPInstanceUID) or 0)
    server = pacs.start_server(("127.0.0.1", 0), block=False, evt_handlers=[store])
    try:
        port = server.server_address[1]
        check_plugin(lookup("output", "dicom_sr")(host="127.0.0.1", port=port, ae_title="PACS"))
    finally:
        server.shutdown()
    assert len(received) == 7


class Centre(BatchCorrector):
    name = "centre"
    batch: Names = ("acq_kernel",)

    def learn(self, values, rows):
        self.means_ = np.array([np.nanmean(values[rows.batch == batch], axis=0) for batch in (0, 1)])

    def correct(self, values, rows):
        return values - self.means_[rows.batch]


class Mean(Extractor):
    name = "mean"

    def extract(self, scan, roi):
        return {"mean": scan.read(roi.box)[roi.mask].mean()}


class Brighter(ImageAugmenter):
    name = "brighter"

    def augment(self, scan, roi, acquisition):
        yield Variant("brighter", replace(scan, source=lambda box: self.read(scan, box)), {})

    def read(self, scan, box):
        return scan.read(box) + 1


class Double(TableAugmenter):
    name = "double"

    def augment(self, table, features):
        return table.assign(augmentation="double", **{name: 2 * table[name] for name in features})


class Discard(Output):
    name = "discard"

    def deliver(self, result):
        pass


def like(base, **changes):
    return type("Broken", (base,), changes)


def after_transform(change):
    return like(Centre, transform=lambda self, X: change(Centre.transform(self, X)))


def after_augment(change):
    return like(Double, augment=lambda self, table, features: change(Double.augment(self, table, features)))


def chance():
    return np.random.default_rng().random()


def overwrite(array):
    array += 1
    return array


class WritesToTable(Centre):
    def transform(self, X):
        X["age"] += 1
        return super().transform(X)


class Drifts(Centre):
    def correct(self, values, rows):
        self.means_ = 0.9 * self.means_ + 0.1 * values.mean(axis=0)
        return super().correct(values, rows)


class ForgetsUnderscore(Corrector):
    def learn(self, values, rows):
        self.mean = values.mean(axis=0)

    def correct(self, values, rows):
        return values - self.mean


class CachesByName(Mean):
    def extract(self, scan, roi):
        return vars(self).setdefault(roi.name, super().extract(scan, roi))


class MarksInPlace(Double):
    def augment(self, table, features):
        table["augmentation"] = "same"
        return table


FEATURE = "original_firstorder_Mean"


class IgnoresReference(CovariateCorrector):
    name = "ignores_reference"
    batch: Names = ("acq_kernel",)
    reference: str | None = "SOFT"

    def learn(self, values, rows):
        self.means_ = np.array([values[rows.batch == batch].mean(axis=0) for batch in (0, 1)])

    def correct(self, values, rows):
        return values - self.means_[rows.batch]


class ForgetsOldBatches(BatchCorrector):
    name = "forgets"

    def learn(self, values, rows):
        self.shift_ = np.ones(len(self.batches_))

    def learn_new_batches(self, values, rows, new):
        self.shift_ = np.zeros(len(self.batches_))

    def correct(self, values, rows):
        return values + self.shift_[rows.batch, None]


BROKEN = {
    "has_a_name": like(Mean, name="My Mean"),
    "options_fit_a_config": like(Mean, __annotations__={"size": int}, size="large"),
    "can_be_sent_to_workers": like(Mean, __post_init__=lambda self: setattr(self, "ref", weakref.ref(Mean))),
    "options_suit_their_roles": like(Centre, __annotations__={"size": Annotated[int, Role.BATCH]}, size=3),
    "delivers_a_result": like(Discard, deliver=lambda self, result: result.table["age"]),
    "accepts_a_result_twice": like(
        Discard, deliver=lambda self, result: (result.files[0].parent / result.uid).mkdir()
    ),
    "leaves_the_result_unchanged": like(Discard, deliver=lambda self, result: result.files[0].unlink()),
    "copes_with_a_refused_row": like(Discard, deliver=lambda self, result: result.table[FEATURE].astype(int)),
    "copes_with_a_replacement": like(Discard, deliver=lambda self, result: {0: 0}[len(result.predecessors)]),
    "corrects_the_rows_it_was_fitted_on": like(Centre, correct=lambda self, values, rows: values * np.nan),
    "keeps_rows_and_other_columns": after_transform(lambda table: table.drop(columns="age")),
    "leaves_its_input_unchanged": WritesToTable,
    "same_result_for_a_row_alone": like(
        Centre, correct=lambda self, values, rows: values - values.mean(axis=0)
    ),
    "same_result_in_any_order": like(Centre, correct=lambda self, values, rows: values - values[0]),
    "fit_is_repeatable": like(
        Centre, learn=lambda self, *_: setattr(self, "means_", np.full((2, 1), chance()))
    ),
    "transform_changes_no_state": Drifts,
    "survives_saving": like(ForgetsUnderscore, name="forgets"),
    "stores_no_patients_value": like(
        Centre, learn=lambda self, values, rows: setattr(self, "means_", values[:2])
    ),
    "declares_the_columns_it_reads": like(
        Centre, correct=lambda self, x, rows: x - rows.numbers("age")[:, None]
    ),
    "a_nan_stays_one_nan": like(
        Centre, correct=lambda self, values, rows: values - values.mean(axis=1)[:, None]
    ),
    "a_constant_feature_passes_through": like(
        Centre, learn=lambda self, values, rows: setattr(self, "means_", np.linalg.inv(np.cov(values.T))[:2])
    ),
    "keeps_the_reference_batch": IgnoresReference,
    "refuses_an_unseen_batch": like(
        Centre, check_rows=lambda self, rows: setattr(rows, "batch", rows.labels("acq_kernel") == "SOFT")
    ),
    "refuses_a_missing_parameter": after_transform(
        lambda table: table.fillna(dict.fromkeys(table.filter(like="original_"), 0))
    ),
    "adopts_a_new_batch": lambda: ForgetsOldBatches(**KERNEL),
    "gives_named_numbers": like(Mean, extract=lambda self, scan, roi: {"row": scan.read()[0, 0]}),
    "leaves_scan_and_mask_unchanged": like(
        Mean, extract=lambda self, scan, roi: {"x": overwrite(scan.read()).sum()}
    ),
    "same_result_after_other_scans": CachesByName,
    "copes_with_tiny_and_flat_rois": like(
        Mean, extract=lambda self, scan, roi: {"x": float(roi.mask[1].sum())}
    ),
    "states_its_settings": like(Mean, settings=lambda self, modality: {"extractor": repr(self)}),
    "is_local_only_if_it_is": like(
        Mean, is_local=lambda self, modality: True, extract=lambda self, scan, roi: {"x": scan.read().mean()}
    ),
    "labels_its_variants": like(Brighter, augment=lambda self, scan, *_: [Variant("same", scan, {})] * 2),
    "keeps_the_grid": like(
        Brighter, augment=lambda self, scan, *_: [Variant("x", Scan.from_array(scan.read()), {})]
    ),
    "leaves_the_scan_unchanged": like(Brighter, read=lambda self, scan, box: overwrite(scan.read(box))),
    "same_voxels_for_the_same_seed": like(Brighter, read=lambda self, scan, box: scan.read(box) + chance()),
    "same_voxels_in_any_box": like(
        Brighter, read=lambda self, scan, box: np.random.default_rng(0).normal(scan.read(box))
    ),
    "marks_its_rows": after_augment(lambda rows: rows.assign(augmentation=None)),
    "names_each_source_row": after_augment(lambda rows: rows.set_axis(rows.index[::-1])),
    "leaves_the_table_unchanged": MarksInPlace,
    "same_rows_for_the_same_seed": after_augment(lambda rows: rows.assign(**{FEATURE: chance()})),
    "same_copies_for_a_row_alone": after_augment(
        lambda rows: rows.assign(**{FEATURE: np.random.default_rng(0).normal(rows[FEATURE])})
    ),
    "a_nan_stays_in_its_cell": after_augment(
        lambda rows: rows.assign(**{FEATURE: rows[FEATURE].to_numpy().mean()})
    ),
}
SOUND = [Centre(), Mean(), Brighter(), Double(), Discard()]


@pytest.mark.parametrize("plugin", SOUND, ids=lambda plugin: plugin.name)
def test_the_plugins_pass_before_they_are_broken(plugin):
    check_plugin(plugin)


@pytest.mark.parametrize("rule", sorted({str(check) for plugin in SOUND for check in checks_for(plugin)}))
def test_each_check_fails_on_a_plugin_that_is_broken_in_its_way(rule):
    (check,) = (check for check in checks_for(BROKEN[rule]()) if str(check) == rule)
    with pytest.raises(ContractError, match=f"fails {rule}. "):
        check()


def test_check_plugin_lists_every_broken_rule_but_those_skipped():
    with pytest.raises(ContractError) as raised:
        check_plugin(like(Drifts, name="")(), skip=["same_result_in_any_order"])
    assert "has_a_name" in str(raised.value)
    assert "transform_changes_no_state" in str(raised.value)
    assert "same_result_in_any_order" not in str(raised.value)


def test_checks_run_on_the_authors_own_data_and_leave_it_alone():
    table = example_table().rename(columns={"acq_kernel": "site"})
    check_plugin(Centre(batch="site"), table)
    with pytest.raises(ContractError, match="leaves_its_input_unchanged"):
        check_plugin(WritesToTable(batch="site"), table)
    pd.testing.assert_series_equal(table["age"], example_table()["age"])


def test_a_class_in_place_of_a_plugin_is_explained():
    with pytest.raises(TypeError, match="with its options"):
        testing.checks_for(Centre)


def test_only_an_output_may_hold_what_cannot_be_pickled():
    def hold_a_lock(self):
        self.lock = threading.Lock()

    check_plugin(like(Discard, __post_init__=hold_a_lock)())
    with pytest.raises(ContractError, match="can_be_sent_to_workers"):
        check_plugin(like(Mean, __post_init__=hold_a_lock)())


def test_a_faulty_output_cannot_harm_the_authors_files(tmp_path):
    result = example_result(tmp_path)
    with pytest.raises(ContractError, match="leaves_the_result_unchanged"):
        check_plugin(BROKEN["leaves_the_result_unchanged"](), result)
    assert all(path.exists() for path in result.files)


def test_a_batch_of_numbers_must_be_refused_when_unseen():
    def take_any_grade(self, rows):
        rows.batch = (rows.required_numbers("grade") > 0).astype(int)

    check_plugin(Centre(batch="grade"))
    with pytest.raises(ContractError, match="refuses_an_unseen_batch"):
        check_plugin(like(Centre, check_rows=take_any_grade)(batch="grade"))
