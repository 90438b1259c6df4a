"""The tables that the correctors are tested and scored on, and the held-out scores."""

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, wilcoxon
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from radharm.data.status import cause_of, is_refused, reason_of
from radharm.plugin.fitting.agreement import correctability, evaluation

PHANTOM = {"exclude": "original_shape_*"}
CALIBRATION = {"exposure": "Exposure", "subject": "ROI_name", "reference": 200, **PHANTOM}
LUNG = {"batch": "KernelResolution", "features": "T1_ED_*"}


def names(count):
    return [f"original_glcm_F{number}" for number in range(count)]


def features(table):
    return table.filter(regex="original_|T1_ED_")


def cohort(sizes=(20, 30, 25), count=12, seed=0, effect=1.0):
    """Normal features of sites A, B, C..., which shift and scale them. `age` and `grade` are biology."""
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    age, grade = rng.normal(60, 10, len(site)), rng.choice(["low", "high"], len(site))
    truth = rng.normal(size=(len(site), count)) + np.outer(age - 60, rng.normal(0, 0.03, count))
    truth += np.outer(grade == "high", rng.normal(0, 0.5, count))
    shift, log_scale = effect * rng.normal(0, [[[1]], [[0.3]]], (2, len(sizes), count))
    values = pd.DataFrame(10 + truth * np.exp(log_scale)[site] + shift[site], columns=names(count))
    labels = {"site": np.array(list("ABCDEFGH"))[site], "age": age, "grade": grade}
    return pd.concat([pd.DataFrame(labels), values], axis=1)


def ladder(subjects=8, count=12, seed=0, exposures=(50, 100, 200, 400), repeats=2):
    """Subjects scanned at several exposures, which multiply each feature; and the truth at 200 mAs."""
    rng = np.random.default_rng(seed)
    subject = np.arange(subjects).repeat(len(exposures) * repeats)
    exposure = np.tile(exposures, subjects * repeats).astype(float)
    truth = np.exp(rng.normal(0, 1, (subjects, count)))[subject]
    values = truth * (exposure[:, None] / 200) ** -rng.uniform(0.3, 1, count)
    values *= np.exp(rng.normal(0, 0.01, values.shape))
    labels = pd.DataFrame(
        {"roi_name": subject, "acq_exposure_mas": exposure, "acq_kernel": "B", "acq_kvp": 120.0}
    )
    return pd.concat([labels, pd.DataFrame(values, columns=names(count))], axis=1), truth


def phantom_table(data):
    table = pd.read_csv(data / "tables/ct_exposure_phantom/features.csv")
    return table.drop(columns=table.filter(like="_shape_").columns).copy()


def lung_table(data):
    """The 204 patients with a kernel, and their 94 complete features."""
    folder = data / "tables/lung_cohort"
    scans = pd.read_excel(folder / "acquisition.xlsx", engine="openpyxl")
    scans = scans.assign(SubjectID=scans["clc"].str[:7])[
        ["SubjectID", "KernelResolution", "CE", "Manufacturer"]
    ]
    table = pd.read_csv(folder / "features.csv", na_values="#NAME?").copy()
    return table.merge(scans.drop_duplicates("SubjectID")).dropna(axis=1)


def phantom_scores(corrector, table):
    """Leave out one material at a time. For each feature: its CS, its median ES, the p-value of the paper's
    test of that against 2, and the spread kept.
    """
    before, material = features(table).to_numpy(float), table["ROI_name"].to_numpy()
    exposure, after = table["Exposure"].to_numpy(), np.empty_like(before)
    for left_out in (material == name for name in np.unique(material)):
        after[left_out] = features(clone(corrector).fit(table[~left_out]).transform(table[left_out]))
    targets = pd.DataFrame(before)[exposure == 200].groupby(material[exposure == 200]).mean()
    es = evaluation(before, after, material)
    return pd.DataFrame(
        {
            "cs": correctability(before, material, exposure, 200),
            "es": np.median(es, axis=0),
            "p": wilcoxon(es - 2, method="approx").pvalue,
            "kept": pd.DataFrame(after).groupby(material).mean().std() / targets.std(),
        }
    )


def batch_signal(corrector, table, batch, seed=0):
    """Over five folds: how many held-out features differ between two batches, and a forest's AUC for them."""
    second = pd.factorize(table[batch])[0] == 1
    held_out, votes = np.empty(features(table).shape), np.empty(len(table))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(table, second):
        corrected = clone(corrector).fit(table.iloc[train]).transform(table) if corrector else table
        values = features(corrected).to_numpy()
        forest = RandomForestClassifier(random_state=seed).fit(values[train], second[train])
        held_out[test], votes[test] = values[test], forest.predict_proba(values[test])[:, 1]
    return int((mannwhitneyu(held_out[second], held_out[~second]).pvalue < 0.05).sum()), roc_auc_score(
        second, votes
    )


def refusal(status):
    """What a refused row's status names, and the code of its cause."""
    assert is_refused(status), status
    cause = cause_of(reason_of(status))
    return reason_of(status).partition(f" {cause}")[0], cause
