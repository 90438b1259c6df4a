"""The per-feature table: each scan parameter's effect on each feature, before and after correction.

Rows whose `parameter` starts with `pairs:` compare paired scans after image correctors. They also have each
feature's `error`, and say what was `left_out` of the fit. Several sequences get a column `sequence`.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from radharm.evidence.findings import Findings
from radharm.evidence.images.findings import MIN_PAIRS_FOR_CCC, ImageFindings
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


def feature_effects(findings: Findings, method: str) -> pd.DataFrame:
    """Give a row for each scan parameter and feature. `method` names the correction, if there is one."""
    parts = []
    for parameter in findings.ranked_parameters:
        part = pd.DataFrame({"feature": findings.cohort.features, "parameter": parameter.name})
        part["method"] = method if "after" in findings.measurement.values else None
        repeats = findings.repeats.get(parameter.name)
        for stage, effect in findings.measurement.effects[parameter.name].items():
            association = effect.association
            part[f"effect_r2_{stage}"] = association.r2
            part[f"q_{stage}"] = np.where(association.tested, association.q, np.nan)
            if repeats:
                part[f"icc_{stage}"] = repeats.icc[stage]
                part[f"ccc_{stage}"] = repeats.ccc[stage]
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def pair_effects(findings: ImageFindings) -> Iterator[pd.DataFrame]:
    """Give each batch's rows on the agreement of its paired scans with the reference."""
    for agreement in findings.agreement:
        parameter = f"pairs: {agreement.batch} against {agreement.reference}"
        part = pd.DataFrame({"feature": agreement.features, "parameter": parameter, "method": findings.chain})
        complete = np.isfinite(agreement.before + agreement.after + agreement.target)
        enough = complete.sum(axis=0) >= MIN_PAIRS_FOR_CCC
        for stage, values in (("before", agreement.before), ("after", agreement.after)):
            ratings = np.stack([np.where(complete, values, np.nan), agreement.target], axis=1)
            part[f"icc_{stage}"] = np.where(enough, icc(ratings), np.nan)
            part[f"ccc_{stage}"] = agreement.ccc(values)
            part[f"error_{stage}"] = agreement.error(values)
        part["left_out"] = agreement.left_out
        yield part
