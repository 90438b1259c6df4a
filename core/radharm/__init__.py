"""Take the scanner out of radiomic features, and show whether that worked.

Work with `extract`, `fit`, `apply`, `adopt`, `audit`, `compare` and `run`. To write a plugin, subclass
`Corrector`, `Extractor`, `ImageAugmenter`, `TableAugmenter`, `Segmenter` or `Output`, and see
`radharm.toolkit` and `radharm.testing`.

The public names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from radharm.version import __version__ as __version__

if TYPE_CHECKING:
    from radharm.config import load_config as load_config
    from radharm.correction.batch_corrector import BatchCorrector as BatchCorrector
    from radharm.correction.batch_image_corrector import BatchImageCorrector as BatchImageCorrector
    from radharm.correction.corrector import Corrector as Corrector
    from radharm.correction.image_corrector import ImageCorrector as ImageCorrector
    from radharm.correction.keep_features import KeepFeatures as KeepFeatures
    from radharm.correction.rows import Rows as Rows
    from radharm.correction.scans import Scans as Scans
    from radharm.errors import CaseError as CaseError
    from radharm.errors import InputError as InputError
    from radharm.errors import RadharmError as RadharmError
    from radharm.evaluation.augmented import Augmented as Augmented
    from radharm.model import Model as Model
    from radharm.model import apply as apply
    from radharm.model import load_model as load_model
    from radharm.pipeline.augment import augment as augment
    from radharm.pipeline.cohort import extract as extract
    from radharm.pipeline.cohort import inspect as inspect
    from radharm.plugin.augmenter import ImageAugmenter as ImageAugmenter
    from radharm.plugin.augmenter import TableAugmenter as TableAugmenter
    from radharm.plugin.augmenter import Variant as Variant
    from radharm.plugin.extractor import Extractor as Extractor
    from radharm.plugin.hooks import hookimpl as hookimpl
    from radharm.plugin.output import Output as Output
    from radharm.plugin.output import Result as Result
    from radharm.plugin.segmenter import Segmenter as Segmenter
    from radharm.scan import Roi as Roi
    from radharm.scan import Scan as Scan
    from radharm.tables import read_table as read_table
    from radharm.tables import write_table as write_table
    from radharm.workflows.adopt import adopt as adopt
    from radharm.workflows.audit import audit as audit
    from radharm.workflows.compare import compare as compare
    from radharm.workflows.fit import fit as fit
    from radharm.workflows.match import match as match
    from radharm.workflows.run import run as run

_NAMES_BY_MODULE = {
    "config": ["load_config"],
    "correction.batch_corrector": ["BatchCorrector"],
    "correction.corrector": ["Corrector"],
    "correction.batch_image_corrector": ["BatchImageCorrector"],
    "correction.image_corrector": ["ImageCorrector"],
    "correction.scans": ["Scans"],
    "correction.keep_features": ["KeepFeatures"],
    "correction.rows": ["Rows"],
    "evaluation.augmented": ["Augmented"],
    "errors": ["CaseError", "InputError", "RadharmError"],
    "workflows.adopt": ["adopt"],
    "workflows.audit": ["audit"],
    "workflows.compare": ["compare"],
    "model": ["Model", "apply", "load_model"],
    "pipeline.augment": ["augment"],
    "pipeline.cohort": ["extract", "inspect"],
    "workflows.fit": ["fit"],
    "workflows.match": ["match"],
    "workflows.run": ["run"],
    "plugin.augmenter": ["ImageAugmenter", "TableAugmenter", "Variant"],
    "plugin.extractor": ["Extractor"],
    "plugin.hooks": ["hookimpl"],
    "plugin.output": ["Output", "Result"],
    "plugin.segmenter": ["Segmenter"],
    "scan": ["Roi", "Scan"],
    "tables": ["read_table", "write_table"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'radharm' has no attribute {name!r}")
    return getattr(import_module(f"radharm.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
