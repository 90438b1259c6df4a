"""The per-feature table: each scan parameter's effect on each feature, before and after correction.

Rows whose `parameter` starts with `pairs:` compare paired scans after image correctors. They also have each
feature's `error`, and say what was `left_out` of the fit. Several sequences get a column `sequence`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from radharm.evidence.audit import EffectEvidence
from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.images.results import MIN_PAIRS_FOR_CCC, ImageEvidence
from radharm.evidence.scanner.effect import measure
from radharm.evidence.scanner.repeats import repeats_by_parameter
from radharm.evidence.scoring.method import Method
from radharm.evidence.scoring.ranking import Comparison
from radharm.plugin.fitting.agreement import icc

COLUMNS = (
    "feature",
    "parameter",
    "method",
    "effect_r2_before",
    "effect_r2_after",
    "q_before",
    "q_after",
    "icc_before",
    "icc_after",
    "ccc_before",
    "ccc_after",
)


def feature_effects(evidence: EffectEvidence, method: str) -> pd.DataFrame:
    """Give a row for each scan parameter and feature. `method` names the correction, if there is one."""
    parts = []
    for parameter in evidence.ranked_parameters:
        part = pd.DataFrame({"feature": evidence.cohort.features, "parameter": parameter.name})
        part["method"] = method if "after" in evidence.measurement.values else None
        repeats = evidence.repeats.get(parameter.name)
        for stage, effect in evidence.measurement.effects[parameter.name].items():
            association = effect.association
            part[f"effect_r2_{stage}"] = association.r2
            part[f"q_{stage}"] = np.where(association.tested, association.q, np.nan)
            if repeats:
                part[f"icc_{stage}"] = repeats.icc[stage]
                part[f"ccc_{stage}"] = repeats.ccc[stage]
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def pair_effects(evidence: ImageEvidence) -> Iterator[pd.DataFrame]:
    """Give each batch's rows on the agreement of its paired scans with the reference."""
    for agreement in evidence.agreement:
        parameter = f"pairs: {agreement.batch} against {agreement.reference}"
        part = pd.DataFrame({"feature": agreement.features, "parameter": parameter, "method": evidence.chain})
        for stage in ("before", "after"):
            ratings = np.stack(agreement.sides(stage), axis=1)
            enough = np.isfinite(ratings[:, 0]).sum(axis=0) >= MIN_PAIRS_FOR_CCC
            part[f"icc_{stage}"] = np.where(enough, icc(ratings), np.nan)
            part[f"ccc_{stage}"] = agreement.ccc(stage)
            part[f"error_{stage}"] = agreement.error(stage)
        part["left_out"] = agreement.left_out
        yield part


def leading_method(comparison: Comparison) -> Method | None:
    """Give the recommended correction or, if there is none, the one that leaves the batch hardest to find."""
    chosen = comparison.choice[0]
    if chosen is not comparison.raw:
        return chosen
    return min(
        comparison.methods[1:], key=lambda method: method.estimate("scanner_auc")["mean"], default=None
    )


def effects_of_method(cohort: Cohort, method: Method | None) -> pd.DataFrame:
    """Cross-validate one of `compare`'s methods as `audit` would, but without a classifier."""
    chain = partial(correct, cohort, method.candidate.config) if method else None
    measurement = measure(cohort, [], chain)
    evidence = EffectEvidence(cohort, measurement, repeats_by_parameter(cohort, measurement.values))
    return feature_effects(evidence, method.label if method else "")
