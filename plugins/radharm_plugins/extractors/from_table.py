"""Working out a parameter file from a table: its settings, and the names of its features."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from radharm_plugins.extractors import names
from radharm_plugins.extractors.parameters import IMAGE_TYPES

_FEATURE = re.compile(r"(?P<image>[^_]+)_(?P<family>[^_]+)_(?P<name>[^_]+)")
_LOG = re.compile(r"log-sigma-(\d+(?:-\d+)?)-mm-3D")
_WAVELET = re.compile(r"wavelet(\d*)-[HL]+")
_PLAIN_IMAGE_TYPES = {name.lower(): name for name in IMAGE_TYPES} | {"lbp-2D": "LBP2D", "lbp-3D": "LBP3D"}
# These classes are measured on the mask or the SUV, whichever image types are chosen.
_WITHOUT_FILTER = ("shape", "shape2D", "pet")


def parameters_for(settings: Mapping[str, Any], features: Sequence[str]) -> dict[str, Any] | None:
    """Give the content of a parameter file that yields these features.

    Args:
        settings: The table's `extraction_settings`, which say nothing of filters and feature classes.
        features: The table's feature columns. Those of other tools are passed over.

    Returns:
        The content, or None if no feature is one of pyradiomics'.
    """
    image_types: dict[str, dict[str, Any]] = {}
    classes: dict[str, dict[str, None]] = {}
    for match in filter(None, map(_FEATURE.fullmatch, features)):
        family, name = match["family"], match["name"]
        if name in names.DEFAULT.get(family, ()) + names.OPTIONAL.get(family, ()):
            classes.setdefault(family, {})[name] = None
            if family not in _WITHOUT_FILTER:
                _add_image_type(image_types, match["image"])
    if not classes:
        return None

    parameters = dict(settings)
    for name, own_settings in settings.get("imageType", {}).items():
        if name in image_types:
            image_types[name].update(own_settings)
    if image_types not in ({}, {"Original": {}}) or "imageType" in settings:
        parameters["imageType"] = image_types
    usual_classes = (names.DEFAULT.keys() - {"shape2D", "pet"}) | classes.keys()
    usual = {family: set(names.DEFAULT[family]) for family in usual_classes}
    if {family: set(chosen) for family, chosen in classes.items()} != usual:
        parameters["featureClass"] = {family: list(chosen) for family, chosen in classes.items()}
    return parameters


def _add_image_type(image_types: dict[str, dict[str, Any]], image: str) -> None:
    log, wavelet = _LOG.fullmatch(image), _WAVELET.fullmatch(image)
    if log:
        sigmas = image_types.setdefault("LoG", {"sigma": []})["sigma"]
        # A feature's name keeps the spelling of its sigma: 2 gives `2`, and 2.0 gives `2-0`.
        sigma = float(log[1].replace("-", ".")) if "-" in log[1] else int(log[1])
        if sigma not in sigmas:
            sigmas.append(sigma)
    elif wavelet:
        options = image_types.setdefault("Wavelet", {})
        options["level"] = max(options.get("level", 1), int(wavelet[1] or 1))
    else:
        name = _PLAIN_IMAGE_TYPES.get("lbp-3D" if image.startswith("lbp-3D") else image)
        if name:
            image_types.setdefault(name, {})
