"""The config's top level, and loading it with errors that name the line."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator
from pydantic_core import ErrorDetails

from radharm.errors import InputError
from radharm.options.batch import label_columns_of
from radharm.options.evaluate import Evaluate
from radharm.options.imaging import ImagingOptions, SequenceName, SequenceRule
from radharm.options.roles import LABEL_ROLES, Role
from radharm.options.section import Names, OneOrMore, as_list, nested_values, paths_in
from radharm.options.tables import TableOptions
from radharm.options.yaml_file import KeyPath, Lines, read_yaml, to_yaml
from radharm.plugin.registry import available, corrects_images
from radharm.plugin.step import (
    AugmenterStep,
    CorrectorStep,
    ExtractorStep,
    SegmenterStep,
    Step,
    values_in_steps,
)


class SequenceEntry(SequenceRule):
    """An entry of `sequences`: the rule that finds the series, and the extractor if it has its own."""

    extractor: ExtractorStep | None = None


class Config(TableOptions, ImagingOptions):
    """A checked config, as `load_config` gives it. Every key is optional.

    The keys on how tables and images are read are inherited. A plugin adds top-level keys in a subclass.

    Args:
        rois: Patterns of the ROI names to measure. By default, all.
        segmenters: The steps that make ROIs, for scans without a mask or beside drawn ones.
        extractor: The step that computes the features.
        sequences: The named sequences, of any modality. Each may have its own extractor.
        correctors: The steps that harmonize them, in order.
        augmenters: The steps that simulate scans or rows.
        evaluate: The batch, subject and outcome for `audit` and `compare`.
        min_subjects: The fewest subjects that `summarize` sums as a group.

    Example:
        >>> Config(rois="GTV*").rois
        ['GTV*']
    """

    rois: Names | None = None
    segmenters: Annotated[Sequence[SegmenterStep], OneOrMore] = ()
    extractor: ExtractorStep = Step(use="native")
    sequences: Mapping[SequenceName, SequenceEntry] = Field(default_factory=dict)
    correctors: Annotated[Sequence[CorrectorStep], OneOrMore] = ()
    augmenters: Annotated[Sequence[AugmenterStep], OneOrMore] = ()
    evaluate: Evaluate = Field(default_factory=Evaluate)
    min_subjects: PositiveInt = 5

    @field_validator("correctors")
    @classmethod
    def _image_correctors_come_first(cls, steps: Sequence[Step]) -> Sequence[Step]:
        for earlier, later in pairwise(steps):
            if corrects_images(later.plugin) and not corrects_images(earlier.plugin):
                raise ValueError(
                    f"{later.use} corrects images, which comes before extraction. "
                    f"List it ahead of {earlier.use}, which corrects features."
                )
        return steps

    @property
    def image_correctors(self) -> list[Step]:
        """Those of the `correctors` that change a scan before extraction."""
        return [step for step in self.correctors if corrects_images(step.plugin)]

    @property
    def feature_correctors(self) -> list[Step]:
        """Those of the `correctors` that change a table."""
        return [step for step in self.correctors if not corrects_images(step.plugin)]

    @property
    def extraction_steps(self) -> list[Step]:
        """The extractors, augmenters and segmenters: all steps but the correctors."""
        own = [sequence.extractor for sequence in self.sequences.values() if sequence.extractor]
        return [self.extractor, *self.augmenters, *self.segmenters, *own]

    def without_image_correctors(self) -> Self:
        """A copy with the feature correctors alone, for a table that has had its image correction."""
        return self.model_copy(update={"correctors": self.feature_correctors})

    def tables_named(self) -> list[Path]:
        """The files that joins and plugins read, which no output may replace."""
        return paths_in(self.model_dump(include={"join", "correctors", "augmenters"}))

    def to_yaml(self) -> str:
        """The keys that were set, as YAML that `load_config` can read from a file."""
        return to_yaml(self.to_data())

    def label_columns(self) -> set[str]:
        evaluated = [*(self.evaluate.batch or ()), self.evaluate.subject]
        return label_columns_of([*evaluated, *values_in_steps(self.correctors, *LABEL_ROLES)])

    def named_columns(self) -> set[str]:
        # A plugin may name a column in an option without a role, so all options count.
        options = [step.options for step in (*self.correctors, *self.augmenters)]
        return set(nested_values([options, self.evaluate.model_dump(exclude_unset=True)], str))

    def feature_patterns(self) -> list[Sequence[str] | None]:
        patterns = [step.role_values(Role.FEATURES) or self.features for step in self.feature_correctors]
        return patterns or [self.features]

    def excluded_patterns(self) -> list[str]:
        return [*self.exclude, *values_in_steps(self.correctors, Role.EXCLUDE)]


ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None


def _describe_error(error: ErrorDetails, data: Mapping[str, Any], source: str, lines: Lines) -> str:
    """Say where in the config an error is and what is wrong: `FILE, line N: KEY (PLUGIN): MESSAGE`."""
    # pydantic puts the names of a union's members into the path; the file has no such keys.
    key_path: KeyPath = ()
    for part in error["loc"]:
        if not lines or (*key_path, part) in lines:
            key_path = (*key_path, part)
    if key_path in lines:
        source += f", line {lines[key_path]}"
    key = ".".join(part for part in key_path if isinstance(part, str))
    plugin = _plugin_at(data, error["loc"])
    if plugin:
        key += f" ({plugin})"

    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        message = f"the key {error['loc'][-1]!r} is required"
    elif error["type"] not in ("key", "value_error") and not isinstance(error["input"], dict | list):
        message += f", not {error['input']!r}"
    return ": ".join(filter(None, [source, key, message]))


def _plugin_at(data: Any, key_path: KeyPath) -> str | None:
    """Give the name of the plugin whose option this key path leads to, if it leads to one."""
    for part in key_path:
        if isinstance(part, int):
            # One item may stand for a list of one.
            data = dict(enumerate(as_list(data) or ())).get(part)
        elif part == "use":
            return None
        elif isinstance(data, str) and key_path[0] in ("segmenters", "extractor", "correctors", "augmenters"):
            return data  # A step may be given by its name alone.
        elif not isinstance(data, Mapping):
            return None
        elif isinstance(data.get("use"), str):
            return data["use"]
        else:
            data = data.get(part)
    return None


def _schema_for(keys: Collection[str]) -> type[Config]:
    """Choose `Config`, or the subclass from a plugin that knows the most of these top-level keys."""
    if Config.model_fields.keys() >= set(keys):
        return Config
    schemas = [Config, *available("config").values()]
    return max(schemas, key=lambda schema: (len(schema.model_fields.keys() & keys), len(schema.model_fields)))


def load_config(
    source: ConfigSource = None, only: Collection[str] | None = None, schema: type[Config] | None = None
) -> Config:
    """Read a config and check it.

    Args:
        source: A YAML file, a mapping of the same form, or None for the defaults.
        only: The top-level keys to read. The others keep their defaults, so their plugins are not imported.
        schema: The subclass of `Config` to give. By default, the one that knows the keys in `source`.

    Returns:
        The config, with its paths made absolute.

    Raises:
        InputError: A key or value is wrong. The message names the file and the line.

    Example:
        >>> import radharm
        >>> radharm.load_config({"correctors": [{"use": "combat", "batch": "site"}]}).correctors[0].use
        'combat'
    """
    if isinstance(source, schema or Config):
        return source
    if isinstance(source, Config):
        source = source.to_data()
    lines: Lines = {}
    if source is None or isinstance(source, Mapping):
        data, name, folder = source, "config", Path.cwd()
    else:
        data, lines = read_yaml(Path(source))
        name, folder = str(source), Path(source).absolute().parent
    if not isinstance(data, Mapping | None):
        raise InputError(f"{name}: a config is a set of `key: value` lines, such as `correctors: [...]`.")
    data = data or {}
    if not {"setting", "imageType", "featureClass"}.isdisjoint(data):
        raise InputError(
            f"{name}: this is a pyradiomics parameter file. Give it to `extract` with --params, "
            "or name it in a config: `extractor: {params: FILE}`."
        )
    schema = schema or _schema_for(data)
    unread = set() if only is None else schema.model_fields.keys() - only
    filled = {key: value for key, value in data.items() if value is not None and key not in unread}
    try:
        return schema.model_validate(filled, context={"folder": folder})
    except ValidationError as error:
        messages = dict.fromkeys(_describe_error(detail, filled, name, lines) for detail in error.errors())
        raise InputError("\n".join(messages)) from None
