"""Updating each result's stored status and drift, so that lists, plots and metrics agree with an export.

A result's raw rows never change, but its harmonized rows depend on the model and the joined tables. When
one of those changes, the export's own code works out the status and the distance from the calibration again.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from radharm_daemon.core import AUGMENTATION, STATUS, CaseError, Header, read_header, text, worst
from radharm_daemon.outputs.export import RESULTS_PER_BATCH, measured_rows
from radharm_daemon.state.database import Database
from radharm_daemon.state.names import machine_name, stored_header
from radharm_daemon.state.results import ResultRow, objects_of_result, results_to_assess, update_result
from radharm_daemon.state.spool import Spool
from radharm_daemon.work.routes import Route

if TYPE_CHECKING:
    from radharm_daemon.core import Chain


def _distances_from(typical: Mapping[str, Sequence[float]], table: pd.DataFrame) -> pd.DataFrame:
    """How far each harmonized value lies from the calibration's median, in its standard deviations."""
    features = [name for name, (_, deviation) in typical.items() if deviation > 0]
    medians, deviations = np.array([typical[name] for name in features]).reshape(-1, 2).T
    values = table.reindex(columns=features).to_numpy(dtype=float, na_value=np.nan)
    return pd.DataFrame(np.abs(values - medians) / deviations, table.index, features)


def _distances_by_roi(chain: "Chain", table: pd.DataFrame) -> pd.DataFrame:
    """Compare an ROI that a segmenter made in the fit with its own calibration, and others with all ROIs'."""
    distances = _distances_from(chain.typical, table)
    for name, typical in chain.typical_by_roi.items():
        rows = (table["roi_name"] == name).to_numpy()
        distances.loc[rows] = (
            _distances_from(typical, table[rows]).reindex(columns=distances.columns).to_numpy()
        )
    return distances


def _distances(table: pd.DataFrame, route: Route | None) -> np.ndarray:
    """Compare each row with the calibration of its own modality or sequence."""
    if route is None or route.model is None:
        return np.empty((len(table), 0))
    table = table.reset_index(drop=True)
    distances = [np.empty((len(table), 0))]
    for _, chain, rows in route.model.rows_by_group(table):
        distances.append(_distances_by_roi(chain, rows).reindex(table.index).to_numpy(dtype=float))
    return np.hstack(distances)


def _median(distances: np.ndarray) -> float | None:
    known = distances[np.isfinite(distances)]
    return float(np.median(known)) if known.size else None


def _assessments(table: pd.DataFrame, route: Route | None) -> dict[int, dict[str, object]]:
    """Work out each result's status and drift, leaving out the rows that augmenters made."""
    if AUGMENTATION in table:
        table = table[table[AUGMENTATION].isna()]
    distances = _distances(table, route)
    statuses = table[STATUS].to_numpy()
    assessments: dict[int, dict[str, object]] = {}
    for result_id, rows in table.groupby("result_id").indices.items():
        assessments[int(str(result_id))] = {
            "status": worst(statuses[rows].tolist()),
            "drift": _median(distances[rows]),
        }
    return assessments


def _first_header(database: Database, spool: Spool, result: ResultRow) -> Header | None:
    """Find the header of a result's first image. Prefer the file, since format 1 stored fewer tags."""
    for digest in objects_of_result(database, result["id"])[:1]:
        with suppress(CaseError):
            return read_header(spool.image(digest))
        with suppress(CaseError):
            return stored_header(database, digest)
    return None


def _scan_details(header: Header | None) -> dict[str, object]:
    """Which machine made a scan, and when."""
    if header is None:
        return {"machine": ""}
    digits = text(header.tags, "StudyTime").replace(":", "").partition(".")[0].ljust(6, "0")
    return {
        "machine": machine_name(header),
        "study_date": header.study_date,
        "study_time": f"{digits[:2]}:{digits[2:4]}:{digits[4:6]}",
        "series_description": header.series_description,
    }


def assess(database: Database, spool: Spool, route: str, routes: dict[str, Route], basis: str) -> int:
    """Bring a batch of a route's current results up to date, and return how many they were.

    The config need not have the route any more. `basis` changes whenever its harmonized values may.
    """
    results = results_to_assess(database, route, basis, RESULTS_PER_BATCH)
    if not results:
        return 0
    assessments = _assessments(measured_rows(results, routes), routes.get(route))
    changes = {}
    for result in results:
        changes[result["id"]] = {"assessed": basis, **assessments.get(result["id"], {})}
        if result["machine"] is None:
            changes[result["id"]] |= _scan_details(_first_header(database, spool, result))
    with database:
        for result_id, values in changes.items():
            update_result(database, result_id, values)
    return len(results)
