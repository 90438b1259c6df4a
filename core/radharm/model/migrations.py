"""Noticing that a model file of format 1, which has no checksum, was changed after it was saved."""

from typing import Any

import numpy as np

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


def check_whole(document: dict[str, Any]) -> None:
    """Raise a ValueError if the model's features, or the shapes of its arrays, do not fit together."""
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
