"""What plugins may build on, beside the classes in `radharm` itself.

The built-in plugins import nothing else from radharm. The manual's page "Write a plugin" lists these names
by task. Each is imported on first use, so that an extractor does not load what correctors need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from radharm.columns import AUGMENTATION as AUGMENTATION
    from radharm.columns import EXPOSURE_PER_REVOLUTION as EXPOSURE_PER_REVOLUTION
    from radharm.columns import EXTRACTION as EXTRACTION
    from radharm.columns import HARMONIZED_BY as HARMONIZED_BY
    from radharm.columns import SOURCE_ROW as SOURCE_ROW
    from radharm.columns import matching as matching
    from radharm.config import Config as Config
    from radharm.correction.adopting_corrector import AdoptingCorrector as AdoptingCorrector
    from radharm.correction.agreement import ccc as ccc
    from radharm.correction.batches import column_of as column_of
    from radharm.correction.batches import columns_of as columns_of
    from radharm.correction.batches import combined_labels as combined_labels
    from radharm.correction.covariate_corrector import CovariateCorrector as CovariateCorrector
    from radharm.correction.design import RANGE_MARGIN as RANGE_MARGIN
    from radharm.correction.design import Term as Term
    from radharm.correction.design import check_range as check_range
    from radharm.correction.design import check_term as check_term
    from radharm.correction.design import design_matrix as design_matrix
    from radharm.correction.design import learn_terms as learn_terms
    from radharm.correction.design import term_matrix as term_matrix
    from radharm.correction.design import term_values as term_values
    from radharm.correction.frames import FeatureFrame as FeatureFrame
    from radharm.correction.regression import Regression as Regression
    from radharm.correction.regression import column_blocks as column_blocks
    from radharm.correction.regression import false_discovery_rates as false_discovery_rates
    from radharm.correction.regression import is_constant as is_constant
    from radharm.correction.regression import missing_patterns as missing_patterns
    from radharm.correction.regression import predict as predict
    from radharm.correction.regression import regress as regress
    from radharm.correction.scans import Matched as Matched
    from radharm.correction.scans import OpenScan as OpenScan
    from radharm.correction.subject_corrector import SubjectCorrector as SubjectCorrector
    from radharm.correction.subjects import count_subjects as count_subjects
    from radharm.correction.voxels import filtered_scan as filtered_scan
    from radharm.correction.voxels import same_grid as same_grid
    from radharm.errors import import_extra as import_extra
    from radharm.errors import listed as listed
    from radharm.errors import nearest as nearest
    from radharm.feature_names import is_size as is_size
    from radharm.feature_names import volume_columns as volume_columns
    from radharm.imaging.single_image import open_image as open_image
    from radharm.imaging.writing import write_image as write_image
    from radharm.labels import SEPARATOR as SEPARATOR
    from radharm.labels import cell_in_status as cell_in_status
    from radharm.labels import label_key as label_key
    from radharm.labels import label_keys as label_keys
    from radharm.labels import label_positions as label_positions
    from radharm.labels import label_text as label_text
    from radharm.labels import unify_labels as unify_labels
    from radharm.modality import Modality as Modality
    from radharm.modality import find_modality as find_modality
    from radharm.model.provenance import settings_by_row as settings_by_row
    from radharm.model.provenance import settings_columns as settings_columns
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
    from radharm.options.section import as_list as as_list
    from radharm.options.yaml_file import read_yaml as read_yaml
    from radharm.plugin.curve import TransferCurve as TransferCurve
    from radharm.plugin.output import Predecessor as Predecessor
    from radharm.plugin.state import rename_keys as rename_keys
    from radharm.plugin.step import checked_options as checked_options
    from radharm.scan import Acquisition as Acquisition
    from radharm.scan import Box as Box
    from radharm.scan import Grid as Grid
    from radharm.tables import naming as naming

_NAMES_BY_MODULE = {
    "columns": [
        "AUGMENTATION",
        "EXPOSURE_PER_REVOLUTION",
        "EXTRACTION",
        "HARMONIZED_BY",
        "SOURCE_ROW",
        "matching",
    ],
    "config": ["Config"],
    "correction.adopting_corrector": ["AdoptingCorrector"],
    "correction.subject_corrector": ["SubjectCorrector"],
    "correction.subjects": ["count_subjects"],
    "correction.agreement": ["ccc"],
    "correction.batches": ["column_of", "columns_of", "combined_labels"],
    "correction.covariate_corrector": ["CovariateCorrector"],
    "correction.design": [
        "RANGE_MARGIN",
        "Term",
        "check_range",
        "check_term",
        "design_matrix",
        "learn_terms",
        "term_matrix",
        "term_values",
    ],
    "correction.frames": ["FeatureFrame"],
    "labels": [
        "SEPARATOR",
        "cell_in_status",
        "label_key",
        "label_keys",
        "label_positions",
        "label_text",
        "unify_labels",
    ],
    "correction.regression": [
        "Regression",
        "column_blocks",
        "false_discovery_rates",
        "is_constant",
        "missing_patterns",
        "predict",
        "regress",
    ],
    "correction.scans": ["Matched", "OpenScan"],
    "correction.voxels": ["filtered_scan", "same_grid"],
    "errors": ["import_extra", "listed", "nearest"],
    "feature_names": ["is_size", "volume_columns"],
    "imaging.single_image": ["open_image"],
    "imaging.writing": ["write_image"],
    "modality": ["Modality", "find_modality"],
    "model.provenance": ["settings_by_row", "settings_columns"],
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
    "options.section": ["Names", "OneOrMore", "as_list"],
    "options.yaml_file": ["read_yaml"],
    "plugin.curve": ["TransferCurve"],
    "plugin.output": ["Predecessor"],
    "plugin.step": ["checked_options"],
    "plugin.state": ["rename_keys"],
    "scan": ["Acquisition", "Box", "Grid"],
    "tables": ["naming"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'radharm.toolkit' has no attribute {name!r}")
    return getattr(import_module(f"radharm.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
