"""The real tables of many sites, a simulation of follow-up scans, and the held-out scores taken on them."""

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from radharm.plugin.fitting.agreement import evaluation
from tests.correctors.tables import features, lung_table, names, phantom_table


def site_table(values, site, subject=None):
    """A table with `site`, `subject`, and the complete features that vary, under names that are found."""
    values = values.select_dtypes("number").dropna(axis=1)
    values = values.loc[:, values.std() > 0].to_numpy(float)
    subject = np.arange(len(values)) if subject is None else pd.factorize(subject)[0]
    labels = pd.DataFrame({"site": np.asarray(site).astype(str), "subject": subject})
    return pd.concat([labels, pd.DataFrame(values, columns=names(values.shape[1]))], axis=1)


def six_lung_cohorts(data, count=250):
    """With features drawn from those that `adaptive` was not designed on."""
    raw = pd.read_csv(data / "tables/multi_site/lung_six_cohorts.csv.gz")
    raw = raw.dropna(subset="original_shape_Volume")
    values = features(site_table(raw.iloc[:, 4:], raw["cohort"]))
    drawn = np.random.default_rng(0).permutation(values.shape[1])[250 : 250 + count]
    return site_table(values.iloc[:, np.sort(drawn)], raw["cohort"])


def abide(data):
    raw = pd.read_csv(data / "tables/multi_site/abide.csv")
    return site_table(raw.iloc[:, 5:], raw["site"])


def travelling_heads(data):
    """Each person's first scan on each scanner."""
    raw = pd.read_csv(data / "tables/multi_site/travelling_heads.csv").query("repeat == 1")
    return site_table(raw.iloc[:, 3:], raw["scanner"], raw["subject"])


def liver(data):
    raw = pd.read_csv(data / "tables/multi_site/liver_eight_settings.csv.gz")
    return site_table(raw.iloc[:, 4:], raw["setting"], raw["subject"])


def first_lung_cohort(data):
    raw = lung_table(data)
    return site_table(features(raw), raw["KernelResolution"])


def exposure_phantom(data):
    raw = phantom_table(data)
    return site_table(features(raw), raw["Exposure"], raw["ROI_name"])


def weakened(table, rows, shuffled, seed=0):
    """Some rows of the four largest sites, with this share of their labels shuffled."""
    rng = np.random.default_rng(seed)
    largest = table["site"].value_counts().index[:4]
    table = table[table["site"].isin(largest)].sample(rows, random_state=seed)
    site, chosen = table["site"].to_numpy(copy=True), rng.random(rows) < shuffled
    site[chosen] = rng.permutation(site[chosen])
    return table.assign(site=site)


def passed_on(corrector, table):
    """Fit at the largest site alone, and let each other site adopt itself from its own rows."""
    start, *sites = table["site"].value_counts().index
    fitted = clone(corrector).set_params(reference=start).fit(table[table["site"] == start])
    for site in sites:
        fitted = fitted.adopt(table[table["site"] == site])
    return fitted


def pooled(corrector, table):
    return clone(corrector).fit(table)


def _folds(table, count, seed):
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    return folds.split(table, table["site"], table["subject"])


def site_auc(corrector, table, seed, trees=100, fit=pooled):
    """Fit on half of the subjects, and cross-validate a forest for the site inside the other half."""
    training, held_out = (table.iloc[rows] for rows in next(_folds(table, 2, seed)))
    if corrector:
        held_out = fit(corrector, training).transform(held_out)
    values, site = features(held_out).to_numpy(), pd.factorize(held_out["site"])[0]
    votes = np.zeros((len(site), site.max() + 1))
    for train, test in _folds(held_out, 3, seed):
        forest = RandomForestClassifier(trees, random_state=seed).fit(values[train], site[train])
        votes[np.ix_(test, forest.classes_)] = forest.predict_proba(values[test])
    return np.mean([roc_auc_score(site == code, column) for code, column in enumerate(votes.T)])


def shift_between_sites(corrector, table, seed, fit=pooled):
    """Fit on half of the subjects. In the other half, each site's RMS shift from all sites, averaged."""
    training, held_out = (table.iloc[rows] for rows in next(_folds(table, 2, seed)))
    if corrector:
        held_out = fit(corrector, training).transform(held_out)
    return np.mean([max(squared_shift(held_out, rows), 0) ** 0.5 for _, rows in held_out.groupby("site")])


def squared_shift(harmonized, rows):
    """The mean square of the rows' mean normal score in the harmonized table, less its sampling variance."""
    scores = []
    for known, new in zip(np.sort(features(harmonized), axis=0).T, features(rows).to_numpy().T, strict=True):
        ranks = (np.searchsorted(known, new, "left") + np.searchsorted(known, new, "right") + 1) / 2
        scores.append(ndtri(ranks / (len(known) + 1)))
    return np.mean(np.mean(scores, axis=1) ** 2 - np.var(scores, axis=1, ddof=1) / len(rows))


def shifts_after_adoption(corrector, table, site, draws, sizes=(5, 20)):
    """Leave a site out and adopt it from a few rows. For each size, the shift in the site's other rows
    without correction and with it, and what the corrector said would be left.
    """
    training, own = table[table["site"] != site], table[table["site"] == site]
    fitted = clone(corrector).fit(training)
    harmonized, squares = fitted.transform(training), []
    for size in sizes:
        for draw in range(draws):
            shuffled = own.sample(frac=1, random_state=100 * size + draw)
            adopted, others = fitted.adopt(shuffled[:size]), shuffled[size:]
            before, after = (squared_shift(harmonized, rows) for rows in (others, adopted.transform(others)))
            squares.append([size, before, after, (adopted.adopted_[site].shift_left or np.nan) ** 2])
    means = pd.DataFrame(squares, columns=["size", "before", "after", "said"]).groupby("size").mean()
    return np.sqrt(means.clip(lower=0))


def travelling_es(corrector, table):
    """Leave out one subject at a time. Each feature's ES, as its median over the subjects."""
    before, subject = features(table).to_numpy(), table["subject"].to_numpy()
    after = np.empty_like(before)
    for left_out in (subject == code for code in np.unique(subject)):
        after[left_out] = features(clone(corrector).fit(table[~left_out]).transform(table[left_out]))
    return pd.Series(np.median(evaluation(before, after, subject), axis=0)).dropna()


def follow_up(seed, patients=120, movers=0.25, case_mix=0.8, count=30):
    """Two visits of each patient, some of whom change from scanner A to B; and the values without scanners.

    Those who start on B differ from the others by `case_mix` SD in every feature.
    """
    rng = np.random.default_rng(seed)
    starts_at_b = np.arange(patients) % 2 == 1
    moves = ~starts_at_b & (rng.random(patients) < 2 * movers)
    at_b = np.column_stack([starts_at_b, starts_at_b | moves]).ravel()
    levels = 0.7 * rng.normal(size=(patients, 1)) + 0.7 * rng.normal(size=(patients, count))
    levels += case_mix * starts_at_b[:, None]
    visit = np.tile([0, 1], patients)
    truth = 10 + levels.repeat(2, axis=0) + 0.2 * visit[:, None] + rng.normal(0, 0.2, (2 * patients, count))
    scanner = np.random.default_rng(0).normal(0, [[1], [0.1]], (2, count))
    at_scanner_b = 10 + (truth - 10) * np.exp(scanner[1]) + scanner[0]
    values = pd.DataFrame(np.where(at_b[:, None], at_scanner_b, truth))
    table = site_table(values, np.where(at_b, "B", "A"), np.arange(patients).repeat(2))
    return table.assign(visit=visit), truth


def error_of_change(corrector, seed, **design):
    """Fit on one cohort. In another, the RMS error of the change of the patients who changed scanner."""
    table, truth = follow_up(seed + 1000, **design)
    if corrector:
        table = clone(corrector).fit(follow_up(seed, **design)[0]).transform(table)
    errors, site = features(table).to_numpy() - truth, table["site"].to_numpy()
    return np.sqrt(np.mean((errors[1::2] - errors[::2])[site[1::2] != site[::2]] ** 2))
