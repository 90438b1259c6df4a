"""How a scanner's noise depends on its exposure, from the variances of a phantom's uniform inserts."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

from radharm import CaseError, InputError, Rows, read_table
from radharm.toolkit import (
    AUGMENTATION,
    EXTRACTION,
    Acquisition,
    calibration_parameters,
    label_key,
    label_text,
    naming,
)

_VARIANCE = "original_firstorder_Variance"
_SETTINGS_THAT_CHANGE_NOISE = ("resampledPixelSpacing", "normalize", "resegmentRange")
# The law is trusted down to this fraction of the phantom's lowest exposure.
_LOWEST_FRACTION = 0.5


@dataclass(frozen=True)
class NoiseLaw:
    """The noise variance of one protocol, in HU squared: photon / mAs + electronic / mAs squared."""

    protocol: dict[str, str]
    photon: float
    electronic: float
    lowest_mas: float

    def variance(self, mas: float) -> float:
        return self.photon / mas + self.electronic / mas**2


def calibrate(path: Path, exposure: str, roi: str) -> list[NoiseLaw]:
    """Fit a noise law for each protocol that a phantom's table has at more than one exposure."""
    if path.is_dir():
        raise InputError(f"{path}: `phantom` is a table. Make it with: radharm extract {path} -o phantom.csv")
    rows = Rows(read_table(path))
    with naming(path):
        if AUGMENTATION in rows:
            rows = rows.where(rows.labels(AUGMENTATION) == "")
        _check_settings(rows)
        protocol_columns = [one.column for one in calibration_parameters() if one.column in rows]
        scans = pd.DataFrame({name: rows.labels(name) for name in protocol_columns}).assign(
            roi=rows.labels(roi), mas=rows.numbers(exposure), variance=rows.numbers(_VARIANCE)
        )
    scans = scans[(scans["mas"] > 0) & scans["variance"].notna()]
    by_protocol = scans.groupby(protocol_columns) if protocol_columns else [((), scans)]
    laws = []
    for labels, protocol_scans in by_protocol:
        photon, electronic = _median_terms(protocol_scans)
        if photon or electronic:
            protocol = dict(zip(protocol_columns, labels, strict=True))
            laws.append(NoiseLaw(protocol, photon, electronic, protocol_scans["mas"].min()))
    if not laws:
        raise InputError(f"{path}: no ROI's variance falls as {exposure} rises. Scan at several exposures.")
    return laws


def law_for(laws: list[NoiseLaw], acquisition: Acquisition, target_mas: float) -> NoiseLaw:
    """The law of a scan's protocol, if it holds down to `target_mas`."""
    mismatches = []
    for law in laws:
        differences = _protocol_differences(law, acquisition)
        if differences:
            mismatches.append(differences)
        elif target_mas < _LOWEST_FRACTION * law.lowest_mas:
            raise CaseError(f"{target_mas:g} mAs is far below the phantom's lowest, {law.lowest_mas:g} mAs")
        else:
            return law
    closest = min(mismatches, key=len)
    raise CaseError(f"the phantom was not scanned with this protocol: {'; '.join(closest)}")


def _protocol_differences(law: NoiseLaw, acquisition: Acquisition) -> list[str]:
    differences = []
    for name, phantom_value in law.protocol.items():
        scan_value = acquisition.get(name)
        if phantom_value == "none" and not scan_value:
            continue  # The scan's files do not tell, and the phantom had the plainest setting.
        if phantom_value and label_key(phantom_value) != label_key(scan_value):
            differences.append(
                f"{name} is {label_text(scan_value) or 'missing'}, the phantom's {phantom_value}"
            )
    return differences


def _median_terms(scans: pd.DataFrame) -> np.ndarray:
    """The photon and electronic terms, as medians over the inserts that have several exposures."""
    terms = [_insert_terms(insert) for _, insert in scans.groupby("roi") if _exposure_count(insert) > 1]
    if not terms:
        return np.zeros(2)
    return np.median(terms, axis=0)


def _exposure_count(insert: pd.DataFrame) -> int:
    """How many exposures there are, counting those within a tenth of each other once."""
    return 1 + int(np.sum(np.diff(np.log(np.sort(insert["mas"]))) > 0.1))


def _insert_terms(insert: pd.DataFrame) -> np.ndarray:
    """Fit one insert's photon and electronic terms, by least relative error.

    A constant term takes up the insert's own texture. The electronic term needs four exposures.
    """
    mas, variance = insert["mas"].to_numpy(), insert["variance"].clip(lower=1).to_numpy()
    design = np.column_stack([np.ones_like(mas), 1 / mas, (_exposure_count(insert) > 3) / mas**2])
    terms = scipy.optimize.nnls(design / variance[:, None], np.ones_like(mas))[0][1:]
    if variance[mas.argmin()] <= variance[mas.argmax()]:
        return np.zeros(2)
    return terms


def _check_settings(rows: Rows) -> None:
    if EXTRACTION not in rows:
        return
    for text in set(rows.labels(EXTRACTION)):
        for name in _SETTINGS_THAT_CHANGE_NOISE:
            if re.search(rf'"{name}": ?(\[|true)', text):
                raise InputError(
                    f"extracted with {name}, which changes the noise. Extract the phantom without."
                )
