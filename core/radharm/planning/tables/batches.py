"""How a table's rows divide: into patients, batches, sequences and structures."""

import glob
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import load_config
from radharm.data.columns import SOURCE_TABLE, patient_columns, squeezed_name
from radharm.data.parameters import may_describe_scan, without_sequence
from radharm.errors import InputError, listed
from radharm.evidence.cohort.parameters import (
    acquisition_columns,
    combine_variables,
    read_parameter,
)
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.evidence.cohort.subjects import MIN_SUBJECTS, default_subject_column
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.statistics.association import associate
from radharm.planning.tables import columns
from radharm.planning.tables.columns import named_like
from radharm.planning.tables.files import Study
from radharm.plugin.fitting.batches import columns_of

# The share of rows that sites must put into large enough batches, and that a scan parameter may cost.
_COVERED_BY_SITES, _MOST_LOST = 0.8, 0.02
# Structures that explain this share of the features' variance cannot share a correction.
_UNLIKE_STRUCTURES = 0.2


def scanner_columns(study: Study) -> list[str]:
    """List the sites and scan parameters that divide the rows."""
    table = study.table
    names = [*columns.site_columns(table, study.features), *acquisition_columns(table)]
    names += filter(may_describe_scan, table.columns.difference(study.features, sort=False))
    # The field of view follows the patient's size.
    fields = named_like("fov|view|diameter", names)
    return [name for name in dict.fromkeys(names) if name not in fields and _covered(table, name)]


def _covered(table: pd.DataFrame, name: str) -> float:
    """The share of the rows that a column puts into large enough groups, or 0 without two such groups."""
    parameter = read_parameter(table, name, np.ones(len(table), dtype=bool))
    return float(parameter.sizes.sum() / len(table)) if parameter.varies else 0


def subject_column(table: pd.DataFrame) -> str | None:
    """Choose the patient's column, or the ROI's in a phantom, whose inserts stand for patients."""
    subject = default_subject_column(table, load_config(None))
    ids = [subject] if subject else patient_columns(table.columns)
    if ids and table[ids[0]].nunique() == 1:
        return next((name for name in roi_columns(table) if table[name].nunique() >= MIN_SUBJECTS), subject)
    return subject


def roi_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if name.casefold() == "roi_name" and table[name].nunique() > 1]


def cohort_of(study: Study, config: dict[str, Any], subject: str | None, scanners: list[str]) -> Cohort:
    """Take the finest site column as the batch. Without one, `audit`'s rule chooses among scan parameters."""
    table = study.table
    covered = {name: _covered(table, name) for name in scanners}
    named = [*columns.site_columns(table, study.features), SOURCE_TABLE]
    sites = [name for name in named if covered.get(name, 0) >= _COVERED_BY_SITES]
    batch = max(sites, key=lambda name: table[name].nunique(), default=None)
    # A parameter with rare values would cost those patients their rows.
    covering = [name for name in scanners if covered[name] >= max(covered.values()) - _MOST_LOST]
    hidden = [name for name in acquisition_columns(table) if name not in (*covering, batch)]
    evaluate = {"subject": subject, "batch": batch, "parameters": covering}
    cohort = prepare_cohort(table.drop(columns=hidden), load_config({**config, "evaluate": evaluate}))
    return replace(cohort, table=cohort.table.join(table[hidden]))


def by_sequence(study: Study, whole: Cohort, subject: str | None, scanners: list[str]) -> dict[str, Cohort]:
    """In a wide table, `CT_acq_kernel` says nothing of the PET. Give each prefix's own batches."""
    prefixes = {name: name.removesuffix(without_sequence(name)) for name in study.table.columns}
    if not all(prefixes[name] for name in columns_of(whole.batch.variables)):
        return {}
    cohorts = {}
    for prefix in dict.fromkeys(filter(None, map(prefixes.get, scanners))):
        features = [name for name in study.features if name.startswith(prefix)]
        table = study.table.drop(columns=[name for name, own in prefixes.items() if own not in ("", prefix)])
        own = [name for name in scanners if prefixes[name] == prefix]
        with suppress(InputError):
            part = replace(study, table=table, features=features)
            cohorts[prefix] = cohort_of(part, {"features": list(map(glob.escape, features))}, subject, own)
    return cohorts


def mixed_structures(cohort: Cohort) -> str:
    """Name a column that sorts the patients' rows into unlike structures, such as tumour and lung."""
    patients = len(set(cohort.subjects))
    for name in cohort.table.columns.drop([*cohort.features, cohort.subject_column], errors="ignore"):
        if re.fullmatch(columns.STRUCTURE, squeezed_name(name)) and patients < len(cohort.table):
            structures = combine_variables(cohort.table, [name], cohort.real)
            # A phantom has more inserts than there are phantoms.
            if 1 < len(structures.levels) < patients:
                link = associate(cohort.values, structures.design, np.arange(len(cohort.table)))
                if link.mean_share >= _UNLIKE_STRUCTURES:
                    return f"{name} ({listed(structures.levels)})"
    return ""
