"""The config's top level, and loading it with errors that name the line."""

from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from radharm.errors import InputError
from radharm.options.evaluate import Evaluate
from radharm.options.imaging import ImagingOptions
from radharm.options.section import Names, OneOrMore, paths_in
from radharm.options.tables import TableOptions
from radharm.options.yaml_file import Lines, read_yaml, to_yaml
from radharm.plugin.registry import available
from radharm.plugin.step import AugmenterStep, CorrectorStep, ExtractorStep, Step


class Config(TableOptions, ImagingOptions):
    """Every key is optional."""

    rois: Names | None = None
    extractor: ExtractorStep = Step(use="native")
    correctors: Annotated[Sequence[CorrectorStep], OneOrMore] = ()
    augmenters: Annotated[Sequence[AugmenterStep], OneOrMore] = ()
    evaluate: Evaluate = Field(default_factory=Evaluate)

    def tables_named(self) -> list[Path]:
        """The files that joins and plugins read, which no output may replace."""
        return paths_in(self.model_dump(include={"join", "correctors", "augmenters"}))

    def to_yaml(self) -> str:
        return to_yaml(self.to_data())


ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None


def _describe(error: ErrorDetails, source: str, lines: Lines) -> str:
    # pydantic puts the names of a union's members into the path; the file has no such keys.
    at: tuple[str | int, ...] = ()
    for part in error["loc"]:
        if not lines or (*at, part) in lines:
            at = (*at, part)
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        message = f"the key {error['loc'][-1]!r} is required"
    elif error["type"] not in ("key", "value_error") and not isinstance(error["input"], dict | list):
        message += f", not {error['input']!r}"
    line = f", line {lines[at]}" if at in lines else ""
    key = ".".join(part for part in at if isinstance(part, str))
    return ": ".join(filter(None, [source + line, key, message]))


def _schema_for(keys: Collection[str]) -> type[Config]:
    """`Config`, or the subclass from a plugin that knows the most of these top-level keys."""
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
        >>> load_config({"correctors": [{"use": "combat", "batch": "site"}]}).correctors[0].use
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
        messages = dict.fromkeys(_describe(detail, name, lines) for detail in error.errors())
        raise InputError("\n".join(messages)) from None
