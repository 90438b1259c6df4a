"""Simulated feature tables with a known truth, and the configs of the real ones."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def simulate(
    rows: int = 160,
    features: int = 30,
    *,
    scanner: float = 1,
    biology: float = 0.9,
    agreement: float = 0.5,
    seed: int = 0,
) -> pd.DataFrame:
    """Two sites. `agreement` is the share of patients whose grade is their site's usual one.

    The site shifts and scales every feature by about `scanner` SD. The grade shifts five by `biology` SD,
    and raises the hazard.
    """
    rng = np.random.default_rng(seed)
    site = np.arange(rows) % 2
    grade = np.where(np.arange(rows) // 2 < agreement * rows / 2, site, 1 - site)
    values = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
    values[:, :5] += biology * grade[:, None]
    values = values * (1 + 0.2 * scanner * site[:, None]) + scanner * np.outer(
        site, rng.normal(size=features)
    )
    time, follow_up = rng.exponential(400 * np.exp(-1.5 * grade)), rng.uniform(200, 1200, rows)
    labels = {
        "patient_id": [f"P{row}" for row in range(rows)],
        "acq_kernel": np.array(["SOFT", "SHARP"])[site],
        "grade": grade,
        "days": np.minimum(time, follow_up).round(),
        "event": (time <= follow_up).astype(int),
    }
    return pd.concat([pd.DataFrame(labels), pd.DataFrame(values + 10).add_prefix("original_glcm_F")], axis=1)


def lung(data: Path, **evaluate: Any) -> tuple[Path, dict[str, Any]]:
    """The lung cohort's table, and a config with the kernel as its batch and survival as its outcome."""
    folder = data / "tables/lung_cohort"
    scans = {"table": folder / "acquisition.xlsx", "table_key": "clc", "key_pattern": "^.{7}"}
    return folder / "features.csv", {
        "features": ["T1_ED_*"],
        "join": [{"key": "SubjectID", **scans}, {"key": "SubjectID", "table": folder / "clinical.csv"}],
        "missing": {"Manufacturer": 0, "KVP": 0},
        "evaluate": {
            "batch": ["KernelResolution"],
            "subject": "SubjectID",
            "survival": {"time": "days", "event": "event"},
            **evaluate,
        },
    }


DISEASE_FEATURES = [f"original_glcm_F{number}" for number in range(4)]


def sites(sick, healthy, *, scanner=1.0, biology=1.2, features=12, seed=0) -> pd.DataFrame:
    """Sites A, B and so on, with the given numbers of patients. The disease raises `DISEASE_FEATURES`."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.tile(np.arange(len(sick)), 2), [*sick, *healthy])
    is_sick = np.arange(len(site)) < sum(sick)
    values = 0.9 * rng.normal(size=(len(site), features)) + 0.44 * rng.normal(size=(len(site), 1))
    values[:, : len(DISEASE_FEATURES)] += biology * is_sick[:, None]
    gains = np.exp(0.15 * scanner * rng.normal(size=(len(sick), features)))
    offsets = scanner * rng.normal(size=(len(sick), features))
    table = pd.DataFrame(values * gains[site] + offsets[site] + 10).add_prefix("original_glcm_F")
    return table.assign(
        patient_id=[f"P{row}" for row in range(len(site))],
        site=np.array(list("ABCDEFGH"))[site],
        diagnosis=np.where(is_sick, "sick", "healthy"),
    )


def healthy_levels(table: pd.DataFrame) -> np.ndarray:
    """How sick each site's healthy patients look, in SDs over the disease's features."""
    healthy = table[table["diagnosis"] == "healthy"].groupby("site")[DISEASE_FEATURES]
    spread = (table[DISEASE_FEATURES] - healthy.transform("mean")).std()
    return (healthy.mean() / spread).mean(axis=1).to_numpy()
