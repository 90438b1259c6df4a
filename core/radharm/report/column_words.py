"""What a methods text calls a table's columns."""

import re
from collections.abc import Iterable

from radharm.errors import listed

# The scan parameters to report, by their columns' names after `acq_`, each with its name and unit.
PARAMETERS = {
    "kvp": ("tube voltage", "kVp"),
    "exposure_mas": ("exposure", "mAs"),
    "tube_current_ma": ("tube current", "mA"),
    "pitch": ("pitch", ""),
    "ctdivol_mgy": ("CTDIvol", "mGy"),
    "kernel": ("kernel", ""),
    "iterative": ("iterative reconstruction", ""),
    "field_strength_t": ("field strength", "T"),
    "tr_ms": ("repetition time", "ms"),
    "te_ms": ("echo time", "ms"),
    "ti_ms": ("inversion time", "ms"),
    "flip_angle_deg": ("flip angle", "degrees"),
    "echo_train_length": ("echo train length", ""),
    "averages": ("averages", ""),
    "b_value": ("b-value", "s/mm²"),
    "tracer": ("tracer", ""),
    "dose_mbq": ("injected activity", "MBq"),
    "uptake_time_min": ("uptake time", "min"),
    "frame_duration_s": ("frame duration", "s"),
    "reconstruction": ("reconstruction", ""),
    "iterations": ("iterations", ""),
    "subsets": ("subsets", ""),
    "time_of_flight": ("time of flight", ""),
    "psf": ("point-spread modelling", ""),
    "filter": ("post-filter", ""),
    "contrast": ("intravenous contrast", ""),
    "pixel_spacing_mm": ("pixel spacing", "mm"),
    "slice_thickness_mm": ("slice thickness", "mm"),
    "slice_spacing_mm": ("slice spacing", "mm"),
}
_NAMES = {column: name for column, (name, _) in PARAMETERS.items()} | {"model": "scanner model"}


def in_words(columns: Iterable[str]) -> str:
    """List columns as a sentence would: `CT_acq_model` and `acq_kvp` are `scanner model and tube voltage`."""
    names = [re.sub(r"^(.*_)?acq_", "", column) for column in columns]
    return joined(dict.fromkeys(_NAMES.get(name, name.replace("_", " ")) for name in names))


def joined(phrases: Iterable[str], limit: int = 6) -> str:
    """Join phrases as `a, b and c`. Those beyond the limit are counted."""
    texts = list(phrases)
    if not 1 < len(texts) <= limit:
        return listed(texts, limit)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"
