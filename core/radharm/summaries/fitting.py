"""Fitting a model from summaries, and adding the batches of summaries to a model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import HARMONIZED_BY, SOURCE_TABLE
from radharm.data.labels import label_positions
from radharm.errors import InputError, NothingToAdoptError, listed
from radharm.model import Model
from radharm.model.adoption import Adoption
from radharm.model.chain import Chain
from radharm.model.groups import WHOLE
from radharm.model.reading import reading_of
from radharm.model.rules import rules_of
from radharm.model.scope import provenance
from radharm.model.scope.protocols import Protocols, merged_protocols
from radharm.options.roles import Role
from radharm.plugin.correctors.batch_corrector import BatchCorrector, extend_batches
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.fitting.batches import Batches, Manufacturers, column_of
from radharm.plugin.fitting.covariate_units import covariate_range
from radharm.plugin.fitting.design import Term
from radharm.plugin.fitting.magnitudes import magnitudes_within
from radharm.summaries.needs import correctors_of
from radharm.summaries.pool import Pool
from radharm.summaries.summary import Summary
from radharm.summaries.summing import features_of


def fit_summaries(summaries: Sequence[tuple[str, Summary]], config: Config) -> Model:
    """Fit a config's correctors as on the summaries' pooled rows."""
    steps = correctors_of(config)
    pool = Pool.of(summaries, steps)
    fit_in_order(steps, pool, config)
    _note_magnitudes(steps, pool)
    features = list(dict.fromkeys(name for step in steps for name in step.features_))
    sources = sorted({source for _, summary in summaries for source in summary.exposure_sources})
    chain = Chain(steps, features, pool.first.extraction, sources, _scanners(pool))
    stated = _stated(pool)
    return Model(
        {WHOLE: chain},
        features,
        builds_on=pool.first.harmonized_by,
        reading=reading_of(stated, config),
        named_tables=_named_tables(pool),
        rules=rules_of(stated, config),
        roi_origins=sorted({origin for _, summary in summaries for origin in summary.roi_origins}),
    )


def fit_in_order(steps: Sequence[Corrector], pool: Pool, config: Config) -> Pool:
    """Fit each corrector on the result of the one before, and return the last one's result."""
    features = [features_of(step, pool.features, config, steps) for step in steps]
    for step, own in zip(steps, features, strict=True):
        step.start_fit_from_sums(own)
        if isinstance(step, BatchCorrector):
            rows, subjects = _sizes(pool, step)
            step.keep_large_batches(Batches(step.batch, rows, _manufacturers(pool, step.batch)), subjects)
        batch = _positions(pool, step)
        terms = _terms(pool, step, batch)
        step.fit_sums(pool.seen_by(own, terms, batch))
        if (batch < 0).any():
            step.left_out_["their batch has too few subjects"] = int(pool.rows[batch < 0].sum())
        pool = pool.corrected(step, terms, batch)
    return pool


def _note_magnitudes(steps: Sequence[Corrector], pool: Pool) -> None:
    """Give each feature's limits to the first step that reads it, which sees it raw."""
    corrected: set[str] = set()
    for step in steps:
        limits = pool.unit_limits(step.features_)
        limits[..., [name in corrected for name in step.features_]] = np.nan
        step.seen_["magnitudes"] = magnitudes_within(limits, step.features_)
        corrected.update(step.features_)


def adopt_summaries(model: Model, summaries: Sequence[tuple[str, Summary]]) -> Model:
    """Add the summaries' new batches to a copy of the model."""
    if model.images or WHOLE not in model.chains:
        raise InputError("A model of image correctors or of several sequences cannot adopt from summaries.")
    chain, steps = model.chains[WHOLE], copy.deepcopy(model.steps)
    known: Manufacturers = {}
    for step in steps:
        known |= step.manufacturers_ if isinstance(step, BatchCorrector) else {}
        for term in step.design_terms():
            known |= term.manufacturers
    pool = whole = Pool.of(summaries, steps, known)
    stated = _stated(pool)
    try:
        provenance.rows_with_other_settings(stated, chain.extraction)
        provenance.require_harmonized_by(stated, model.builds_on)
    except InputError as error:
        raise InputError(f"{summaries[0][0]}: {error}") from error
    gained = []
    for step in steps:
        terms = step.design_terms()
        for term in terms:
            _require_known_labels(pool, step, term)
        gained.append(_adopt(step, pool, terms) if isinstance(step, BatchCorrector) else [])
        pool = pool.corrected(step, terms, _positions(pool, step))
    if not any(gained):
        names = listed([name for name, _ in summaries], 3)
        raise NothingToAdoptError(f"{names} has no batch with enough subjects that is new to the model.")
    chain = replace(
        chain, steps=steps, adoptions=[*chain.adoptions, Adoption(model.id, gained, _scanners(whole))]
    )
    reading, named = dict(model.reading), _named_tables(whole) | model.named_tables
    if "tables" in reading and SOURCE_TABLE in stated:
        reading["tables"] = sorted({*reading["tables"], *stated[SOURCE_TABLE]})
    return replace(model, chains={WHOLE: chain}, parent=model.id, reading=reading, named_tables=named)


def _adopt(step: BatchCorrector, pool: Pool, terms: Sequence[Term]) -> list[str]:
    """Add the pool's new batches to a step, and give their labels."""
    rows, subjects = _sizes(pool, step)
    old = step.batching
    is_new = dict(zip(rows, label_positions(list(rows), old.labels) < 0, strict=True))
    new = {label: size for label, size in rows.items() if is_new[label] and subjects[label] >= old.min_size}
    if new:
        manufacturers = _manufacturers(pool, step.batch)
        extend_batches(step, replace(old, sizes=old.sizes | new, manufacturers=manufacturers))
        step.adopt_sums(pool.seen_by(step.features_, terms, label_positions(pool.labels(step.batch), new)))
    return list(new)


def _require_known_labels(pool: Pool, step: Corrector, term: Term) -> None:
    labels = pool.columns(term.variable)[0].labels
    if term.is_numeric == bool(labels):
        raise InputError(f"{term.column} holds labels in only one of the model and the summaries.")
    unknown = [label for label in labels if label_positions([label], term.levels)[0] < 0]
    if unknown:
        raise InputError(
            f"{step.name} was fitted without {term.column} {listed(map(repr, unknown))}. "
            "Summarize the other rows, or fit again on all summaries."
        )


def _sizes(pool: Pool, step: BatchCorrector) -> tuple[dict[str, int], dict[str, int]]:
    """The rows and the subjects of each of a step's batches."""
    totals = (
        pd.DataFrame({"rows": pool.rows, "subjects": pool.subjects}).groupby(pool.labels(step.batch)).sum()
    )
    return totals["rows"].to_dict(), totals["subjects"].to_dict()


def _positions(pool: Pool, step: Corrector) -> np.ndarray:
    """Each cell's position in a step's batches. For a step without batches, each cell is one."""
    if isinstance(step, BatchCorrector):
        return label_positions(pool.labels(step.batch), step.batches_)
    return np.arange(len(pool.cells))


def _manufacturers(pool: Pool, variables: Sequence[Any]) -> Manufacturers:
    names = list(map(column_of, variables))
    return {name: kernels for name, kernels in pool.manufacturers.items() if name in names}


def _terms(pool: Pool, step: Corrector, batch: np.ndarray) -> list[Term]:
    """A term for each of a step's covariates and predictors, as the cells of its batches have them."""
    variables = step.role_values(Role.COVARIATES, Role.PREDICTORS)
    sums = pool.sums.with_features(np.empty(0, dtype=int)).pooled(np.where(batch < 0, -1, 0))
    rows, means, products = sums.design.counts[0], sums.design.means[0], sums.design.products[0]
    terms = []
    for named in variables:
        variable, columns = pool.columns(named)
        first = columns[0]
        if variable.labels:
            levels = [
                label for label, share in zip(variable.labels, means[columns], strict=True) if share > 0
            ]
            terms.append(Term(named, levels=levels, manufacturers=_manufacturers(pool, variables)))
        elif named in step.role_values(Role.PREDICTORS):
            terms.append(Term(named, *sums.ranges[0, first].tolist()))
        else:
            low, high = covariate_range(means[first], np.sqrt(products[first, first] / rows))
            terms.append(Term(named, low, high, knots=list(getattr(step, "knots", {}).get(named, ()))))
    return terms


def _scanners(pool: Pool) -> Protocols:
    """The scan parameters that every summary states."""
    stated: list[Protocols] = [summary.scanners for _, summary, _ in pool.cells]
    merged = reduce(merged_protocols, stated)
    return {column: seen for column, seen in merged.items() if all(column in one for one in stated)}


def _named_tables(pool: Pool) -> dict[str, dict[str, int]]:
    return {name: digests for _, summary, _ in pool.cells for name, digests in summary.named_tables.items()}


def _stated(pool: Pool) -> pd.DataFrame:
    """A row for each cell, with the features' names and what a table would say of their origin."""
    marks: dict[str, Any] = {**pool.first.extraction, HARMONIZED_BY: pool.first.harmonized_by}
    if SOURCE_TABLE in pool.first.summed["batch"]:
        marks[SOURCE_TABLE] = pool.labels([SOURCE_TABLE])
    return pd.DataFrame(pool.sums.means, columns=pool.features).assign(**marks)
