"""What summaries show of the differences between their sites."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.labels import label_positions
from radharm.errors import InputError, listed
from radharm.plugin.fitting.batches import batch_name
from radharm.plugin.fitting.regression import f_test, false_discovery_rates
from radharm.plugin.fitting.sums import Sums
from radharm.summaries.fitting import fit_in_order
from radharm.summaries.needs import correctors_of
from radharm.summaries.pool import Pool
from radharm.summaries.summary import Summary

#: A ratio of sites' SDs that is more often due to a wild value or another unit than to a scanner.
UNEVEN = 100


@dataclass(frozen=True)
class Difference:
    """How the sites differ in a covariate or in size: a row for each, and their share of its variance."""

    name: str
    by_site: pd.DataFrame
    r2: float
    is_size: bool = False


@dataclass(frozen=True)
class SiteEvidence:
    """The sites' subjects, their share of each feature's variance, and how their patients differ."""

    batch: str
    subjects: dict[str, int]
    rows: int
    covariates: list[str]
    method: str
    #: By feature: `effect_r2_before`, `q_before`, and the same for `after` if there is a correction.
    effects: pd.DataFrame
    differences: list[Difference]
    #: The features whose SD is implausibly large at one site, each with that site.
    uneven: dict[str, str]


def audit_summaries(summaries: Sequence[tuple[str, Summary]], config: Config) -> SiteEvidence:
    """Compare the summaries' batches, or without any the summaries, before and after the correctors."""
    steps = correctors_of(config) if config.correctors else []
    pool = Pool.of(summaries, steps)
    batch = pool.first.summed["batch"] and (config.evaluate.batch or pool.first.summed["batch"])
    if any(variable not in pool.first.summed["batch"] for variable in batch):
        raise InputError(f"The summaries were not summed by {batch_name(batch)}, so they cannot show it.")

    def labels(part: Pool) -> np.ndarray:
        return part.labels(batch) if batch else np.array([name for name, _, _ in part.cells], dtype=object)

    names = sorted(set(labels(pool)))
    if len(names) < 2:
        raise InputError(f"An audit needs two sites, and the summaries have only {listed(names)}.")
    site, covariates = label_positions(labels(pool), names), pool.first.summed["covariates"]
    kept = [column for name in covariates for column in pool.columns(name)[1]]
    stages = {"before": pool, **({"after": fit_in_order(steps, pool, config)} if steps else {})}
    effects = pd.DataFrame(index=pd.Index(pool.features, name="feature"))
    for stage, part in stages.items():
        sums = part.sums.pooled(label_positions(labels(part), names))
        r2, p_values = _site_effect(sums.with_design(np.eye(sums.products.shape[1])[:, kept]))
        effects[f"effect_r2_{stage}"], effects[f"q_{stage}"] = r2, false_discovery_rates(p_values)
    return SiteEvidence(
        batch_name(batch) or "summary",
        dict(zip(names, np.bincount(site, pool.subjects).astype(int).tolist(), strict=True)),
        int(pool.rows.sum()),
        covariates,
        "+".join(step.name for step in steps),
        effects,
        [*_sizes(pool, site, names), *_variables(pool, site, names)],
        _uneven(pool, site, names),
    )


def _uneven(pool: Pool, site: np.ndarray, names: list[str]) -> dict[str, str]:
    sds = pool.sums.pooled(site).sds
    uneven = sds.max(axis=0) > UNEVEN * np.where(sds > 0, sds, np.inf).min(axis=0)
    return {pool.features[at]: names[sds[:, at].argmax()] for at in np.flatnonzero(uneven).tolist()}


def _site_effect(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    """The sites' share of the variance that the design leaves in each feature, and its p-value."""
    whole = sums.pooled()
    total, within = whole.regression()[1].squares[0], sums.regression()[1].squares.sum(axis=0)
    r2 = np.clip(1 - np.divide(within, total, out=np.ones_like(total), where=total > 0), 0, 1)
    columns = sums.ranks() + (sums.counts > 0).sum(axis=0)
    return r2, f_test(r2, columns - whole.ranks() - 1, whole.counts[0] - columns)


def _variables(pool: Pool, site: np.ndarray, names: list[str]) -> list[Difference]:
    design = pool.sums.with_features(np.empty(0, dtype=int)).pooled(site).design
    squares, differences = design.products.diagonal(axis1=1, axis2=2), []
    for named in pool.variables:
        columns = pool.columns(named.column)[1][: len(named.labels) or 1]
        means, own = design.means[:, columns], squares[:, columns]
        table = pd.DataFrame(means, names, named.labels) if named.labels else None
        differences.append(_difference(named.name, names, design.counts, means, own, table))
    return differences


def _sizes(pool: Pool, site: np.ndarray, names: list[str]) -> list[Difference]:
    differences = []
    for column in pool.cells[0][2].log_volumes:
        if all(column in cell.log_volumes for _, _, cell in pool.cells):
            mean, sd = np.array([cell.log_volumes[column] for _, _, cell in pool.cells]).T
            counts = np.bincount(site, pool.rows)
            means = np.bincount(site, pool.rows * mean) / counts
            squares = np.bincount(site, (pool.rows - 1) * sd**2 + pool.rows * (mean - means[site]) ** 2)
            table = pd.DataFrame({"geometric mean": np.exp(means)}, names)
            differences.append(_difference(column, names, counts, means[:, None], squares, table, True))
    return differences


def _difference(
    name: str,
    sites: list[str],
    counts: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    table: pd.DataFrame | None,
    is_size: bool = False,
) -> Difference:
    between = (counts @ (means - counts @ means / counts.sum()) ** 2).sum()
    if table is None:
        sds = np.sqrt(squares[:, 0] / np.maximum(counts - 1, 1))
        table = pd.DataFrame({"mean": means[:, 0], "SD": sds}, sites)
    varies = np.ptp(means, axis=0).any()
    return Difference(name, table, float(between / (between + squares.sum())) if varies else 0.0, is_size)
