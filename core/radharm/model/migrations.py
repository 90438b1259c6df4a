"""Bringing the content of a model file of any earlier release up to date.

A corrector's own state is upgraded by its `upgrade_state`.
"""

from typing import Any

import numpy as np

from radharm.data.columns import DRAWN
from radharm.model.file.archive import model_id
from radharm.model.scope.training_tables import from_row_digests

# The axes of the built-in correctors' arrays, a letter for each. `F` runs over the step's features and `B`
# over its batches. Any other letter has one length within a record, and `.` may have any.
_PER_FEATURE = ("mean_", "deviation_", "knee_", "significant_", "mean", "deviation", "intercept", "corrects")
_OF_CURVES = ("turns_negative", "floor", "centre", "low", "high", "knee", "weight")
_AXES = dict.fromkeys([*_PER_FEATURE, *_OF_CURVES], "F") | {
    "scale_": "BF",
    "shift_": "BF",
    "slopes_": ".F",
    "score_scale_": "Bc",
    "score_shift_": "Bc",
    "axes": "cF",
    "share": "c",
    "sources_": "BkF",
    "target_": "kF",
    "sources": "Bt",
    "centres": "Bt",
    "widths": "Bt",
    "offsets": "B",
    "target": "t",
    "shift": "pF",
    "slope": "pF",
    "positions": "g",
}
_SLOPES = {"exposure": ".F", "lrm": ".g"}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Give a file's content with every key of today. Raises a ValueError if it is damaged."""
    document = _with_later_keys(stored)
    # Format 1 names files by their whole path, and has neither a checksum nor an ID.
    document["whole_paths"] = stored["format_version"] == 1
    if stored["format_version"] == 1:
        _check_whole(document)
        document["id"] = model_id(
            stored["steps"], stored["extraction"], document["protocols"], format_version=1
        )
    if "parts" in stored:
        models = {name: _with_later_keys(model) for name, model in stored["parts"]["models"].items()}
        document["parts"] = {**stored["parts"], "models": models}
    return document


def _with_later_keys(stored: dict[str, Any]) -> dict[str, Any]:
    absent: dict[str, Any] = {
        "parent": None,
        "adoptions": [],
        "rules": {},
        "protocols": {},
        "exposure_sources": None,
        "roi_origins": [DRAWN],
        "typical_by_roi": {},
        "typical_volumes": {},
        "outcomes": {},
        "training_tables": None,
        "named_tables": {},
    }
    return _without_row_digests(absent | stored)


def _without_row_digests(document: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has a digest of each training row. Make of them one for each table."""
    rows, features = document.pop("training_rows", None), document["features"]
    if rows is not None:
        document["training_tables"] = from_row_digests(rows, features)
    for name, rows in document.pop("rows_of_tables", {}).items():
        document["named_tables"][name] = from_row_digests(rows, features)
        document["training_tables"] |= document["named_tables"][name]
    return document


def _check_whole(document: dict[str, Any]) -> None:
    """Notice an edited file of format 1: its features, or the shapes of its arrays, do not fit together."""
    corrected = {name for step in document["steps"] for name in step["state"]["features_"]}
    if corrected != set(document["features"]):
        raise ValueError("its `features` are not those of its steps")
    for step in document["steps"]:
        if step["package"] == "radharm":
            state = step["state"]
            lengths = {"F": len(state["features_"]), "B": len(state.get("batches_", ()))}
            _check_record(state, _AXES | {"slopes": _SLOPES.get(step["use"], "")}, lengths)


def _check_record(record: Any, axes: dict[str, str], lengths: dict[str, int]) -> None:
    """Check the arrays of a record, and then the records in it."""
    if isinstance(record, dict):
        for name, value in record.items():
            if isinstance(value, np.ndarray) and axes.get(name):
                _check_shape(name, value.shape, axes[name], lengths)
        record = list(record.values())
    if isinstance(record, list | tuple):
        for part in record:
            if isinstance(part, dict | list | tuple):
                _check_record(part, axes, dict(lengths))


def _check_shape(name: str, shape: tuple[int, ...], axes: str, lengths: dict[str, int]) -> None:
    """Compare an array's axes with the lengths known so far, and add the others to them."""
    fits = len(shape) == len(axes) and all(
        axis == "." or lengths.setdefault(axis, length) == length
        for axis, length in zip(axes, shape, strict=True)
    )
    if not fits:
        raise ValueError(f"the shape of its array `{name}` does not fit the rest")
