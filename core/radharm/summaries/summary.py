"""A summary, and its JSON file."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    ValidationError,
    model_validator,
)

from radharm.errors import InputError, listed
from radharm.runtime.files import atomic

FORMAT = 1
_KIND = "radharm summary"
_MOST_BYTES = 100 * 2**20
_MOST_ROWS = 10**9

_Number = Annotated[float, Field(gt=-1e150, lt=1e150)]
_Count = Annotated[int, Field(gt=0, le=_MOST_ROWS)]
_AS_ARRAY = AfterValidator(lambda numbers: np.array(numbers, dtype=float))
_AS_LIST = PlainSerializer(lambda numbers: numbers)
#: These are checked as lists, and then held as arrays.
Vector = Annotated[list[_Number], _AS_ARRAY, _AS_LIST]
Matrix = Annotated[list[list[_Number]], _AS_ARRAY, _AS_LIST]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Variable(_Part):
    """A covariate or predictor. Its design columns are the number and its spline, or one for each label."""

    #: The column's name, or a binned column.
    column: str | dict[str, Any]
    labels: list[str] = []
    knots: list[_Number] = []

    @property
    def name(self) -> str:
        """The column that it reads."""
        return self.column if isinstance(self.column, str) else str(self.column.get("column"))

    @property
    def width(self) -> int:
        """How many design columns it has."""
        return len(self.labels) or max(len(self.knots) - 1, 1)


class Design(_Part):
    """Some rows' number, and their design columns' means and sums of products about those."""

    rows: _Count
    means: Vector
    products: Matrix


class Block(_Part):
    """The features that the same rows have, by position. Sums are about the means."""

    features: list[NonNegativeInt]
    design: Design
    means: Vector
    squares: Vector
    #: Design columns by features.
    products: Matrix


class Batch(_Part):
    """The sums of one batch. Without a batch in the config, that is all rows."""

    #: Its label in each batch column.
    labels: list[str]
    subjects: _Count
    design: Design
    blocks: list[Block]
    #: For a numeric predictor, round numbers between which its values lie.
    ranges: dict[str, tuple[_Number, _Number]] = {}
    #: For a volume column, the mean and SD of its logarithm.
    log_volumes: dict[str, tuple[_Number, _Number]] = {}


class Summary(_Part):
    """Counts, means and sums of products of a table, which can be shared in place of its rows.

    Make one with `radharm.summarize`. `fit`, `adopt` and `audit` take summaries, or their files.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> config = {"correctors": {"use": "combat", "batch": "acq_kernel"}}
        >>> summary = radharm.summarize(example_table(), config)
        >>> summary.save("site.json")
        >>> radharm.fit("site.json", config).steps[0].batches_
        ['SHARP', 'SOFT']
    """

    min_subjects: PositiveInt
    #: Each corrector's name and options, without the folders or IDs among them.
    correctors: Annotated[list[dict[str, Any]], Field(min_length=1)]
    #: What the sums depend on in the config: see `sums_needed`.
    summed: dict[str, Any]
    extraction: dict[str, str]
    harmonized_by: str
    exposure_sources: list[str]
    roi_origins: list[str]
    #: For a kernel column, the manufacturers of each kernel name.
    manufacturers: dict[str, dict[str, list[str]]]
    #: The scanners and settings, for the columns in which enough subjects share each value.
    scanners: dict[str, dict[str, list[str] | list[_Number] | _Number]]
    #: If `source_table` is a batch, a digest of the whole table under each name, as a model holds it.
    named_tables: dict[str, dict[str, _Count]]
    features: Annotated[list[str], Field(min_length=1)]
    variables: list[Variable]
    batches: Annotated[list[Batch], Field(min_length=1)]
    #: For each feature, sizes under and over which a value seems to be in another unit; 0 if unknown.
    unit_limits: Matrix | None = None

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        width = sum(variable.width for variable in self.variables)
        if self.unit_limits is not None and np.shape(self.unit_limits) != (2, len(self.features)):
            raise ValueError("its `unit_limits` do not fit its features")
        for batch in self.batches:
            positions = [position for block in batch.blocks for position in block.features]
            fits = len(set(positions)) == len(positions) and max(positions, default=0) < len(self.features)
            for design in (batch.design, *(block.design for block in batch.blocks)):
                fits &= design.rows <= batch.design.rows and len(design.means) == width
                fits &= len(design.products) == width and np.size(design.products) == width**2
            for block in batch.blocks:
                count = len(block.features)
                fits &= len(block.means) == len(block.squares) == count and np.min(block.squares) >= 0
                fits &= len(block.products) == width and np.size(block.products) == width * count
            if not fits:
                raise ValueError("its sums do not fit its features and variables")
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the summary as JSON.

        Args:
            path: The file, which must end in `.json`. An existing one is replaced.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> radharm.summarize(example_table(), {"correctors": "zscore"}).save("site.json")
        """
        if not is_summary(path):
            raise InputError(f"{path}: a summary is known by its ending, so name it FILE.json.")
        head = {"kind": _KIND, "format": FORMAT, "holds": self.describe().splitlines()}
        text = _indented({**head, **self.model_dump(), "checksum": self._checksum()})
        if len(text) > _MOST_BYTES:
            raise InputError(f"The summary would be over {_MOST_BYTES >> 20} MB. Choose fewer features.")
        with atomic(Path(path)) as draft:
            draft.write_bytes(text.encode() + b"\n")

    def describe(self) -> str:
        """Say in plain words what the summary holds."""
        names = listed([variable.name for variable in self.variables], 20)
        sizes = [f"{' / '.join(batch.labels) or 'all rows'} ({batch.subjects})" for batch in self.batches]
        lines = [
            f"A summary of {len(self.features)} features, for "
            f"{' and '.join(str(step.get('use')) for step in self.correctors)}.",
            f"Its groups, with their subjects: {listed(sizes, 30)}.",
            "For each group, it holds each feature's number of values, mean and sum of squares.",
        ]
        if names:
            lines.append(f"It holds the same for {names}, and their products with every feature, summed.")
        lines += [
            f"It holds the labels of {one.name}, with their counts: {listed(one.labels, 30)}."
            for one in self.variables
            if one.labels
        ]
        for words, columns in (
            ("a range between round numbers for", self.batches[0].ranges),
            ("the mean and SD of the logarithm of", self.batches[0].log_volumes),
            ("one digest of the whole table, by which a model knows", self.named_tables),
            ("the values that occur in", self.scanners),
        ):
            lines += [f"It holds {words} {listed(columns, 30)}."] if columns else []
        if self.unit_limits is not None:
            lines.append(
                "It holds wide limits for each feature's unit, from the mean and SD of its logarithm."
            )
        lines.append("It names the features, the correctors' options and any extraction settings.")
        if self.min_subjects < 3:
            lines.append(f"With `min_subjects: {self.min_subjects}`, a sum may give away a patient's values.")
        else:
            lines.append("It holds no row, ID, date, folder, minimum or maximum.")
            lines.append(
                f"Every batch, label and pattern of missing values has at least {self.min_subjects} subjects."
            )
        return "\n".join(lines)

    def _checksum(self) -> str:
        """A digest of the content, whatever the file's layout and its way of writing numbers."""
        content = {key: part for key, part in self.model_dump().items() if part is not None}
        text = json.dumps(content, sort_keys=True, default=_digest_of_array)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def is_summary(source: object) -> bool:
    """Whether an input is a summary or names one."""
    if isinstance(source, str | PathLike):
        return Path(source).suffix.casefold() == ".json"
    return isinstance(source, Summary)


def load_summary(path: str | PathLike[str]) -> Summary:
    """Open a summary's file, or raise an `InputError` that names it."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES >> 20} MB, which is too large for a summary.")
    damaged = f"{path}: the summary is damaged, so ask for it again"
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{damaged}. It is not valid JSON: {error}.") from error
    if not isinstance(stored, dict) or stored.pop("kind", None) != _KIND:
        raise InputError(f"{path} is not a summary from `radharm summarize`.")
    version, checksum = stored.pop("format", None), stored.pop("checksum", None)
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{damaged}. Its `format` is {version!r:.20}.")
    if version > FORMAT:
        raise InputError(f"{path} has format {version!r:.20}, and this radharm reads {FORMAT}. Upgrade it.")
    stored.pop("holds", None)
    try:
        summary = Summary.model_validate(stored)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "summary"
        raise InputError(f"{damaged}. {place}: {fault['msg'].removeprefix('Value error, ')}.") from error
    if checksum != summary._checksum():
        raise InputError(f"{damaged}. It was changed after `summarize` wrote it.")
    return summary


def _digest_of_array(numbers: np.ndarray) -> str:
    # Adding zero turns -0.0 into 0.0.
    return hashlib.sha256((numbers + 0.0).astype("<f8").tobytes()).hexdigest()


def _indented(value: Any, margin: str = "") -> str:
    """JSON with a line for each key or sentence, and one for each list of numbers."""
    inner = margin + "  "
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_indented(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | list | str):
        return "[\n" + ",\n".join(inner + _indented(item, inner) for item in value) + f"\n{margin}]"
    return json.dumps(value)
