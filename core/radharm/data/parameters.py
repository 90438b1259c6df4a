"""The registry of scan parameters: what each `acq_*` column is called, and when two of its values differ.

To add one, read its column in `radharm.io.dicom.parameters` and give it a line in `PARAMETERS`. `inspect`,
`audit`, a model's marks for unseen scanners, the methods text and the node all follow that line.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

from radharm.data.columns import SITE_WORDS, squeezed_name
from radharm.data.labels import label_key, label_text, maker
from radharm.data.modality import CT, MR, PT, Modality


class Kind(Enum):
    """What a parameter says of a scan. `audit` ranks all kinds but the last."""

    SCANNER = auto()  # Names the machine.
    SETTING = auto()  # Tells one protocol from another.
    AGENT = auto()  # What the patient was given. It tells protocols apart too, but a phantom has none.
    VERSION = auto()  # A new value gets a note, and leaves the row's status as it is.
    PER_SCAN = auto()  # Set or measured anew for each scan, like exposure, so it splits no protocol.
    DETAIL = auto()  # Follows from others or is seldom reported, so the methods text leaves it out.
    NO_SETTING = auto()  # Follows the patient's size or a crop, or says where a value came from.


#: The kinds that make a protocol.
PROTOCOL = (Kind.SETTING, Kind.AGENT)


@dataclass(frozen=True)
class ScanParameter:
    """One scan parameter.

    Attributes:
        column: Its column in radharm's tables.
        label: Its name in a sentence.
        kind: What it says of a scan.
        modality: The modality that has it, or None if all do.
        unit: The unit of its numbers.
        factor: Two numbers count as different beyond this factor. Without one, a parameter of the first
            four kinds is compared as a label, and any other is not compared.
        key: Gives the form in which two labels are compared.
        names: A pattern of other tools' names for it, in lower case and without punctuation.
        vague_names: Names that may also mean something else. `audit` ranks such a column; no model checks it.
        short: How a caption shows a value, if not as the value and its unit.
        rounding: The format of its number in a protocol's name, which hides a scanner's small variations.
        headline: Whether the methods text states it in a sentence, and not only in its table.
        expected: Whether the methods text also says so when the files lack it.
    """

    column: str
    label: str
    kind: Kind
    modality: Modality | None = None
    unit: str = ""
    _: KW_ONLY
    factor: float | None = None
    key: Callable[[str], str] = label_key
    names: str = ""
    vague_names: str = ""
    short: str = ""
    rounding: str = "g"
    headline: bool = False
    expected: bool = False

    @property
    def is_label(self) -> bool:
        return self.factor is None and self.kind in (Kind.SCANNER, *PROTOCOL, Kind.VERSION)

    def caption(self, cell: object) -> str:
        """Show a value in a few characters, such as `TE 90 ms`. An empty cell gives the empty string."""
        value = label_text(cell)
        return (self.short or f"{{}} {self.unit}").format(value).strip() if value else ""


# fmt: off
_ALL = [
    ScanParameter("acq_manufacturer", "manufacturer", Kind.SCANNER, key=maker, names="manufacturer|vendor",
                  vague_names="(scanner)?(manufacturer|vendor)(s?model)?"),
    ScanParameter("acq_model", "scanner model", Kind.SCANNER,
                  names="(manufacturer|scanner)model(name)?|scanner", vague_names="model|scannertype"),
    ScanParameter("acq_software", "software version", Kind.VERSION, names="software(versions?)?"),

    ScanParameter("acq_kvp", "tube voltage", Kind.SETTING, CT, "kVp", factor=1.05, names="kvp?",
                  vague_names="(tube)?voltage", short="{} kV", expected=True),
    ScanParameter("acq_exposure_mas", "exposure", Kind.PER_SCAN, CT, "mAs", factor=2.0,
                  names="(exposure)?mas", vague_names="exposure", expected=True),
    ScanParameter("acq_tube_current_ma", "tube current", Kind.PER_SCAN, CT, "mA",
                  vague_names="(xray)?tubecurrent|ma"),
    ScanParameter("acq_pitch", "pitch", Kind.PER_SCAN, CT, vague_names="(spiral)?pitch(factor)?",
                  short="pitch {}"),
    ScanParameter("acq_ctdivol_mgy", "CTDIvol", Kind.PER_SCAN, CT, "mGy", vague_names="ctdi(vol)?"),
    ScanParameter("acq_kernel", "kernel", Kind.SETTING, CT, names="(convolution)?kernel", expected=True,
                  vague_names="(convolution|recon|reconstruction)?kernel(resolution|type|group)?"),
    ScanParameter("acq_iterative", "iterative reconstruction", Kind.SETTING, CT, vague_names="iterative"),
    ScanParameter("acq_spectral", "kind of spectral image", Kind.SETTING, CT),
    ScanParameter("acq_kev", "monoenergetic level", Kind.SETTING, CT, "keV", factor=1.05,
                  names="kev|monoenergeticenergyequivalent", headline=True),
    ScanParameter("acq_vendor_kernel", "vendor kernel", Kind.DETAIL, CT),
    ScanParameter("acq_exposure_tag_mas", "Exposure tag", Kind.DETAIL, CT, "mAs"),
    ScanParameter("acq_exposure_time_ms", "exposure time", Kind.DETAIL, CT, "ms", vague_names="exposuretime"),
    ScanParameter("acq_revolution_time_s", "revolution time", Kind.DETAIL, CT, "s",
                  vague_names="(revolution|rotation)time"),
    ScanParameter("acq_units", "units", Kind.DETAIL, CT),
    ScanParameter("acq_exposure_source", "exposure source", Kind.NO_SETTING, CT),

    ScanParameter("acq_field_strength_t", "field strength", Kind.SETTING, MR, "T", factor=1.1,
                  names="(magnetic)?fieldstrengtht?", vague_names="tesla", rounding=".2g", expected=True),
    ScanParameter("acq_tr_ms", "repetition time", Kind.PER_SCAN, MR, "ms", factor=1.3,
                  names="repetitiontime", vague_names="tr", short="TR {} ms", expected=True),
    ScanParameter("acq_te_ms", "echo time", Kind.SETTING, MR, "ms", factor=1.3, names="echotime",
                  vague_names="te", short="TE {} ms", rounding=".0f", expected=True),
    ScanParameter("acq_ti_ms", "inversion time", Kind.PER_SCAN, MR, "ms", vague_names="ti|inversiontime",
                  short="TI {} ms"),
    ScanParameter("acq_flip_angle_deg", "flip angle", Kind.PER_SCAN, MR, "degrees", factor=1.3,
                  names="flipangle(deg)?"),
    ScanParameter("acq_echo_train_length", "echo train length", Kind.PER_SCAN, MR,
                  vague_names="echotrainlength", short="{} echoes"),
    ScanParameter("acq_averages", "averages", Kind.PER_SCAN, MR, vague_names="numberofaverages|nex",
                  short="{} averages"),
    ScanParameter("acq_b_value", "b-value", Kind.SETTING, MR, "s/mm²", factor=1.3,
                  vague_names="(diffusion)?bvalue", short="b = {}"),
    ScanParameter("acq_b_values", "b-values", Kind.DETAIL, MR, "s/mm²"),
    ScanParameter("acq_b_max", "highest b-value", Kind.DETAIL, MR, "s/mm²"),
    ScanParameter("acq_b_count", "number of b-values", Kind.DETAIL, MR),
    ScanParameter("acq_pixel_bandwidth_hz", "pixel bandwidth", Kind.DETAIL, MR, "Hz",
                  vague_names="(pixel)?bandwidth"),
    ScanParameter("acq_phase_direction", "phase direction", Kind.DETAIL, MR),

    ScanParameter("acq_tracer", "tracer", Kind.AGENT, PT, names="tracer|radiopharmaceutical", expected=True),
    ScanParameter("acq_radionuclide", "radionuclide", Kind.AGENT, PT, names="radionuclide"),
    ScanParameter("acq_dose_mbq", "injected activity", Kind.PER_SCAN, PT, "MBq", vague_names="injecteddose",
                  expected=True),
    ScanParameter("acq_uptake_time_min", "uptake time", Kind.PER_SCAN, PT, "min", factor=1.5,
                  vague_names="uptaketime", expected=True),
    ScanParameter("acq_frame_duration_s", "frame duration", Kind.PER_SCAN, PT, "s", factor=2.0,
                  vague_names="(actual)?frameduration"),
    ScanParameter("acq_reconstruction", "reconstruction", Kind.SETTING, PT,
                  names="reconstruction(method|algorithm)", vague_names="reconstruction", expected=True),
    ScanParameter("acq_iterations", "iterations", Kind.SETTING, PT, factor=1.2,
                  names="(numberof)?iterations", short="{} iterations"),
    ScanParameter("acq_subsets", "subsets", Kind.SETTING, PT, factor=1.2, names="(numberof)?subsets",
                  short="{} subsets"),
    ScanParameter("acq_time_of_flight", "time of flight", Kind.SETTING, PT, names="tof|timeofflight",
                  short="TOF: {}"),
    ScanParameter("acq_psf", "point-spread modelling", Kind.SETTING, PT, names="psf", short="PSF: {}"),
    ScanParameter("acq_filter", "post-filter", Kind.SETTING, PT, vague_names="filter(type)?",
                  short="filter {}"),
    ScanParameter("acq_weight_kg", "weight", Kind.DETAIL, PT, "kg"),

    ScanParameter("acq_contrast", "intravenous contrast", Kind.AGENT,
                  vague_names="ce|contrast(enhanced|enhancement|phase)?", short="contrast: {}"),
    ScanParameter("acq_contrast_agent", "contrast agent", Kind.DETAIL, vague_names="contrast(bolus)?agent"),
    ScanParameter("acq_pixel_spacing_mm", "pixel spacing", Kind.PER_SCAN, unit="mm", factor=1.5,
                  names="pixelspacing(mm)?", short="{} mm pixels", headline=True),
    ScanParameter("acq_slice_thickness_mm", "slice thickness", Kind.SETTING, unit="mm", factor=1.22,
                  names="(slice)?thickness(mm)?", vague_names="st", rounding=".2g", expected=True),
    ScanParameter("acq_slice_spacing_mm", "slice spacing", Kind.PER_SCAN, unit="mm",
                  vague_names="spacingbetweenslices|slice(interval|increment)", short="{} mm apart"),
    ScanParameter("acq_noise_hu", "noise", Kind.PER_SCAN, CT, "HU", short="noise {} HU"),
    ScanParameter("acq_noise_frequency", "noise frequency", Kind.PER_SCAN, CT, "cycles/mm"),
    ScanParameter("acq_slice_gap_mm", "slice gap", Kind.DETAIL, unit="mm", vague_names="slicegap"),
    ScanParameter("acq_voxel_volume_mm3", "voxel volume", Kind.DETAIL, unit="mm³",
                  vague_names="(slice|pixel|voxel|inplane)(spacing|size|resolution|volume)[xyz]?"),
    ScanParameter("acq_anisotropy", "anisotropy", Kind.DETAIL),
    ScanParameter("acq_fov_mm3", "field of view", Kind.NO_SETTING, unit="mm³",
                  vague_names="fov|fieldofview|reconstructiondiameter"),
    ScanParameter("acq_body_diameter_mm", "body diameter", Kind.NO_SETTING, CT, "mm"),
    ScanParameter("acq_rows", "rows", Kind.NO_SETTING),
    ScanParameter("acq_columns", "columns", Kind.NO_SETTING),
    ScanParameter("acq_slices", "slices", Kind.NO_SETTING),
]
# fmt: on
#: By column, in the order of the methods text.
PARAMETERS = {parameter.column: parameter for parameter in _ALL}

# What else other tools' tables say of a scan. radharm has no column for these.
_OTHER_NAMES = (
    f"{SITE_WORDS}|batch|protocol|sourcetable|station|deviceserialnumber"
    "|spacing[xyz]?|focalspots?|(receive)?coil"
)
_PREFIX = "(ct|mri?|pet|dicom|scan)?"
_SUFFIX = "(name|id|(in)?(mm3?|ms|mas?|kvp?|mgy|min|mbq|deg|hz|t|s))?"
_QUANTITY_NAME = re.compile(
    r"thick|spacing|voxel|pixel|exposure|current|dose|ctdi|pitch|strength|tesla|angle|width|echo|repetition"
    r"|(^|[^a-z])(mm|kvp?|mas?|ms|te|tr|ti|fov)([^a-z]|$)|acq_(?!.*(version|model|serial|name|iterative))"
)


def scan_parameters(*kinds: Kind, modality: Modality | None = None) -> list[ScanParameter]:
    """List the scan parameters of some kinds, in the order of a caption: labels first, then numbers.

    Args:
        kinds: The kinds that are wanted.
        modality: If given, other modalities' parameters are left out.

    Example:
        >>> [parameter.column for parameter in scan_parameters(Kind.SCANNER)]
        ['acq_manufacturer', 'acq_model']
    """
    chosen = [
        parameter
        for parameter in PARAMETERS.values()
        if parameter.kind in kinds and (modality is None or parameter.modality in (None, modality))
    ]
    return sorted(chosen, key=lambda parameter: not parameter.is_label)


def calibration_parameters() -> list[ScanParameter]:
    """List what a CT phantom's scan must share with a patient's: the scanner and its settings."""
    return [
        parameter
        for parameter in PARAMETERS.values()
        if parameter.kind in (Kind.SCANNER, Kind.SETTING) and parameter.modality in (None, CT)
    ]


def without_sequence(column: str) -> str:
    """Give `acq_te_ms` for a wide table's `T2_acq_te_ms`, and any other name as it is."""
    return re.sub(r"^.*_(?=acq_)", "", column)


def find_parameter(column: str) -> ScanParameter | None:
    """Give the scan parameter that a column holds, under radharm's name or another tool's; or None.

    Args:
        column: The column's name. Case, punctuation and a wide table's sequence do not count.

    Example:
        >>> find_parameter("SliceThickness").column, find_parameter("T2_acq_te_ms").unit
        ('acq_slice_thickness_mm', 'ms')
    """
    own_name = without_sequence(column.casefold())
    if own_name in PARAMETERS:
        return PARAMETERS[own_name]
    plain = squeezed_name(own_name).removeprefix("acq")
    for parameter in PARAMETERS.values():
        if parameter.names and re.fullmatch(parameter.names, plain):
            return parameter
    return None


def may_describe_scan(column: str) -> bool:
    """Whether another tool's column is named like a scan parameter or a site, however vaguely."""
    names = [_OTHER_NAMES]
    for parameter in PARAMETERS.values():
        names += filter(None, [parameter.names, parameter.vague_names])
    return bool(re.fullmatch(f"{_PREFIX}({'|'.join(names)}){_SUFFIX}", squeezed_name(column)))


def is_quantity(column: str) -> bool:
    """Whether a column holds a measured value, where `2.50` is `2.5`, and no code like the version `5.10`."""
    parameter = PARAMETERS.get(without_sequence(column))
    is_version = parameter is not None and parameter.kind is Kind.VERSION
    return not is_version and bool(_QUANTITY_NAME.search(column.casefold()))


def scanner_name(row: Mapping[str, object]) -> str:
    """Name a row's scanner by its manufacturer and model."""
    return " ".join(_captions([row], Kind.SCANNER))


def protocol_name(*rows: Mapping[str, object]) -> str:
    """Name a case's protocol, such as `B30f, 120 kV, 3 mm`. What was not used, like contrast, is left out."""
    return ", ".join(_captions(rows, *PROTOCOL))


def _captions(rows: Iterable[Mapping[str, object]], *kinds: Kind) -> list[str]:
    """Caption the parameters of these kinds. Of several rows or sequences, the first that has one counts."""
    cells: dict[str, object] = {}
    for row in rows:
        for column, cell in row.items():
            if "acq_" in column and label_text(cell):
                cells.setdefault(without_sequence(column), cell)
    captions = []
    for parameter in scan_parameters(*kinds):
        cell = cells.get(parameter.column)
        if cell and cell not in ("no", "none"):
            is_number = isinstance(cell, int | float)
            captions.append(parameter.caption(format(cell, parameter.rounding) if is_number else cell))
    return captions
