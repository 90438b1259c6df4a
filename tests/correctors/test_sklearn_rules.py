"""Correctors keep scikit-learn's rules, and their options mean only what they are declared to mean."""

from typing import Annotated, Any

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import radharm
from radharm.plugin.registry import lookup
from radharm.testing import example_table
from radharm.toolkit import Names, Role
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.zscore import ZScore


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("combat", {"batch": "acq_kernel", "covariates": "age", "exclude": "*Mean", "min_batch_size": "5"}),
        ("adaptive", {"batch": "acq_exposure_mas", "reference": 100, "fit_on": {"roi_name": "GTV"}}),
        ("lrm", {"predictors": "acq_kernel"}),
        ("exposure", {"subject": "patient_id", "protocol": "acq_kernel"}),
    ],
)
def test_fit_leaves_the_options_as_given(name, options):
    corrector = lookup("corrector", name)(**options)
    before = corrector.get_params()
    assert set(corrector.fit_transform(example_table())["status"]) == {"ok"}
    assert corrector.summary().startswith(name)
    for option, value in before.items():
        assert corrector.get_params()[option] is value
    assert clone(corrector).get_params() == before == corrector.get_params()


def test_changed_options_are_checked_and_a_wrong_one_is_an_error_only_in_use():
    table, covariates = example_table(), ["age"]
    combat = ComBat(batch="site", covariates=covariates, min_batch_size=-1)
    with pytest.raises(radharm.InputError, match="min_batch_size"):
        clone(combat).fit(table)
    combat.set_params(min_batch_size="5").batch = "acq_kernel"
    assert (combat.batch, combat.get_params()["batch"]) == (["acq_kernel"], "acq_kernel")
    covariates.append("grade")
    assert [term.column for term in combat.fit(table).terms_] == ["age", "grade"]
    with pytest.raises(radharm.InputError, match="batch"):
        combat.set_params(batch=[]).transform(table)


def test_a_plugins_methods_see_checked_options():
    class Reader(radharm.BatchCorrector):
        name = "reader"
        extra: Names = ()

        def columns_needed(self):
            return [*self.batch, *self.extra]

        def learn(self, values, rows):
            self.options_seen_ = [self.batch, self.extra]

        def correct(self, values, rows):
            return values + len(self.batch)

    table = example_table()
    reader = Reader(batch="acq_kernel", extra="age").fit(table)
    assert reader.options_seen_ == [["acq_kernel"], ["age"]]
    assert reader.columns_needed() == ["acq_kernel", "age"]
    assert reader.transform(table)[reader.features_].equals(table[reader.features_] + 1)


def test_a_chain_spares_columns_without_changing_exclude():
    config = {"features": "*", "exclude": ["age"], "correctors": ["zscore"], "evaluate": {"target": "grade"}}
    (step,) = radharm.fit(example_table(), config).steps
    assert list(step.exclude) == []
    assert len(step.features_) == 8


@pytest.mark.parametrize("columns", [{}, {"status": "alive"}, {"status": "ok"}])
def test_a_corrector_names_the_columns_that_it_gives(columns):
    class Dropper(ZScore):
        def learn(self, values, rows):
            super().learn(values, rows)
            self.drop(np.array([1]), "unstable")

    table = example_table().assign(**columns)
    pipeline = make_pipeline(Dropper(), ZScore()).fit(table)
    assert pipeline.get_feature_names_out().tolist() == list(pipeline.transform(table))


def test_keep_features_takes_the_features_of_the_correctors_before_it():
    table = example_table()
    table.columns = [*table.columns[:6], "a1", "a2", "a3", "b1", "b2", "c1", "c2", "original_glcm_Raw"]
    steps = (
        ComBat(batch="acq_kernel", features="a?"),
        ZScore(features="b?"),
        radharm.KeepFeatures(exclude="a3"),
    )
    pipeline = make_pipeline(*steps, LogisticRegression()).fit(table, table["grade"])
    assert pipeline[:-1].get_feature_names_out().tolist() == ["a1", "a2", "b1", "b2"]
    assert not table.attrs
    assert radharm.KeepFeatures().fit(table).features_ == ["original_glcm_Raw"]


def test_an_option_named_batch_need_not_be_one(monkeypatch):
    class Chunked(ZScore):
        name = "chunked"
        batch: int = 32

    monkeypatch.setattr("radharm.plugin.step.lookup", lambda kind, name: Chunked)
    model = radharm.fit(example_table(), {"correctors": [{"use": "chunked", "batch": 8}]})
    assert set(model.apply(example_table())["status"]) == {"ok"}
    assert Chunked.options_for(["site"]) == {}


def test_compare_fills_options_by_role_and_by_name_where_the_type_allows():
    class Mixed(ZScore):
        sites: Annotated[Names, Role.BATCH]
        predictors: str
        covariates: Any = None
        subject: int = 3

    expected = {"sites": ["site"], "predictors": "site", "covariates": ["age"]}
    assert Mixed.options_for(["site"], ["age"], "patient_id") == expected
    assert Mixed.options_for(["site", "kernel"]) is None
