"""Cohorts whose batches differ in ROI size, and how far a corrector moves them."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.correctors.many_sites import site_table
from tests.correctors.tables import features, lung_table

VOLUME = "morph_volume"


def with_volume(values, site, volume):
    """A table whose `features` are the texture and intensity of `values`."""
    others = values.loc[:, ~values.columns.str.contains("shape|Morphologic|Volumetric")]
    return site_table(others, site).assign(**{VOLUME: np.asarray(volume)})


def lung_cohorts(data, count=None, start=0, shape=False):
    """The six cohorts with `survived`, and `count` of their features or all. `shape` adds all of those."""
    raw = pd.read_csv(data / "tables/multi_site/lung_six_cohorts.csv.gz")
    raw = raw.dropna(subset="original_shape_Volume")
    values = raw.iloc[:, 4:]
    drawn = np.random.default_rng(0).permutation(values.shape[1])[start:][:count]
    table = with_volume(values.iloc[:, np.sort(drawn)], raw["cohort"], raw["original_shape_Volume"])
    if shape:
        table = table.join(raw.filter(like="_shape_").reset_index(drop=True))
    return table.assign(survived=raw["surv2yr"].to_numpy())


def real_cohorts(data, count=250, start=250):
    """Each real cohort that has volumes."""
    cohorts = dict(list(lung_cohorts(data, count, start).groupby("site")))
    lung = lung_table(data)
    cohorts["First lung cohort"] = with_volume(features(lung), lung["CE"], lung["T1_ED_Volumetric_Volume"])
    return cohorts


def split_by_size(table, quantile=0.5):
    return table.assign(site=np.where(table[VOLUME] > table[VOLUME].quantile(quantile), "large", "small"))


def planted(table, kind, size=1.0, seed=0):
    """Give the batch `large` a scanner effect of about `size` SD, which is `added` or `multiplied`."""
    values, rng = features(table), np.random.default_rng(seed)
    shifts = np.outer(table["site"] == "large", size * rng.choice([-1, 1], values.shape[1]))
    changed = values + shifts * values.std().to_numpy()
    if kind == "multiplied":
        logs = np.log(values.where(values > 0)).std(skipna=False).to_numpy()
        changed = (values * np.exp(shifts * logs)).fillna(changed)
    return table.assign(**changed)


def distance(table, truth):
    """For each feature: how far the batches' mean difference is from that in `truth`, in its SDs there."""
    errors = (features(table) - features(truth)).groupby(truth["site"]).mean()
    return (errors.max() - errors.min()) / features(truth).std()


def moved(corrector, table):
    """How far a table that needs no correction is moved, as the mean over its features."""
    return distance(clone(corrector).fit_transform(table), table).mean()


def share_left(corrector, shifted, truth):
    """The share of a scanner effect that is left, for the median feature."""
    return (distance(clone(corrector).fit_transform(shifted), truth) / distance(shifted, truth)).median()


def simulated(seed, ratio, spread=0.8, rows=60, count=40, outcome=0.0):
    """Two batches of `rows`, whose median ROIs differ by `ratio`, without a scanner effect.

    A quarter of the features are powers of the volume, a quarter level off, a quarter are noisier in small
    ROIs, and the rest do not depend on size. `outcome` is the effect of `grade` on the log of the volume.
    """
    rng = np.random.default_rng(seed)
    large, grade = np.arange(2 * rows) % 2, rng.integers(2, size=2 * rows)
    size = np.log(ratio) * (large - 0.5) + outcome * (grade - 0.5) + rng.normal(0, spread, 2 * rows)
    noise = 0.6 * rng.normal(size=(2 * rows, 3)) @ rng.normal(0, 0.6, (3, count))
    noise += 0.8 * rng.normal(size=noise.shape) + np.outer(grade, rng.normal(0, 0.5, count))
    size, parts = size[:, None], np.array_split(noise, 4, axis=1)
    values = [
        np.exp(size * rng.uniform(-1, 1, parts[0].shape[1]) + 0.2 * parts[0]),
        6 - np.exp(-size / 3) + 0.2 * parts[1],
        10 + parts[2] * np.exp(-size / 4),
        10 + parts[3],
    ]
    table = site_table(pd.DataFrame(np.hstack(values)), np.where(large, "large", "small"))
    return table.assign(grade=grade, **{VOLUME: 15 * np.exp(size[:, 0])})


def risks_at_new_site(corrector, table, site, draws, rows=20):
    """Fit a logistic model of `survived` without a site, which is then adopted from a few of its rows.

    Yields the outcomes and the predicted risks of its other rows, for each draw. A corrector that cannot
    adopt is fitted with those few rows.
    """
    training, own = table[table["site"] != site], table[table["site"] == site]
    fitted = corrector and clone(corrector).fit(training)
    can_adopt = not fitted or (hasattr(fitted, "adopt") and fitted.adoption_obstacle() is None)
    model = _risk_model(fitted, training)
    for draw in range(draws):
        shuffled = own.sample(frac=1, random_state=draw)
        few, others = shuffled[:rows], shuffled[rows:].dropna(subset="survived")
        if not can_adopt:
            fitted = clone(corrector).fit(pd.concat([training, few]))
            model = _risk_model(fitted, training)
        if fitted:
            others = (fitted.adopt(few) if can_adopt else fitted).transform(others)
        yield others["survived"].to_numpy(), model.predict_proba(_predictors(others))[:, 1]


def _risk_model(fitted, training):
    training = training.dropna(subset="survived")
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300))
    return model.fit(_predictors(fitted.transform(training) if fitted else training), training["survived"])


def _predictors(table):
    return np.column_stack([features(table), table[VOLUME]])


def scores_at_new_sites(corrector, table, draws):
    """The AUC, the Brier score and the error of the mean risk, as means over the sites left out."""
    scores = [
        [roc_auc_score(outcome, risk), np.mean((risk - outcome) ** 2), abs(np.mean(risk - outcome))]
        for site in table["site"].unique()
        for outcome, risk in risks_at_new_site(corrector, table, site, draws)
    ]
    return np.mean(scores, axis=0)


def after_adoption(corrector, table, rows=20):
    """Fit on two halves of the batch `small`, adopt `large` from a few rows, and correct all."""
    halves = np.where(np.arange(len(table)) // 2 % 2, "a", "b")
    sites = table.assign(site=np.where(table["site"] == "large", "large", halves))
    is_new = sites["site"] == "large"
    adopted = clone(corrector).fit(sites[~is_new]).adopt(sites[is_new][:rows])
    return adopted, adopted.transform(sites).assign(site=table["site"])


def beyond_size(table):
    """The features' ranks, less what a cubic in the rank of the volume explains."""
    ranks, design = features(table).rank(pct=True), np.vander(table[VOLUME].rank(pct=True), 4)
    return table.assign(**(ranks - design @ np.linalg.lstsq(design, ranks, rcond=None)[0]))
