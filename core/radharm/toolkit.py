"""What plugins may build on, beside the classes in `radharm` itself.

The built-in plugins import nothing else from radharm. The manual's page "Write a plugin" lists these names
by task. Each is imported on first use, so that an extractor does not load what correctors need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from radharm.columns import AUGMENTATION as AUGMENTATION
    from radharm.columns import EXPOSURE_PER_REVOLUTION as EXPOSURE_PER_REVOLUTION
    from radharm.errors import import_extra as import_extra
    from radharm.errors import nearest as nearest
    from radharm.options.batch import Bins as Bins
    from radharm.options.roles import BatchOption as BatchOption
    from radharm.options.roles import CategoricalOption as CategoricalOption
    from radharm.options.roles import CovariatesOption as CovariatesOption
    from radharm.options.roles import MaskLabelOption as MaskLabelOption
    from radharm.options.roles import PredictorsOption as PredictorsOption
    from radharm.options.roles import ReferenceOption as ReferenceOption
    from radharm.options.roles import Role as Role
    from radharm.options.roles import SubjectOption as SubjectOption
    from radharm.options.section import Names as Names
    from radharm.options.section import OneOrMore as OneOrMore
    from radharm.options.yaml_file import read_yaml as read_yaml
    from radharm.scan import Acquisition as Acquisition
    from radharm.scan import Box as Box
    from radharm.scan import Grid as Grid

_NAMES_BY_MODULE = {
    "columns": ["AUGMENTATION", "EXPOSURE_PER_REVOLUTION"],
    "errors": ["import_extra", "nearest"],
    "options.batch": ["Bins"],
    "options.roles": [
        "BatchOption",
        "CategoricalOption",
        "CovariatesOption",
        "MaskLabelOption",
        "PredictorsOption",
        "ReferenceOption",
        "Role",
        "SubjectOption",
    ],
    "options.section": ["Names", "OneOrMore"],
    "options.yaml_file": ["read_yaml"],
    "scan": ["Acquisition", "Box", "Grid"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'radharm.toolkit' has no attribute {name!r}")
    return getattr(import_module(f"radharm.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
