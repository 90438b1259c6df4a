"""Codes and units for features in a DICOM report, and which features were measured on an image of SUV."""

import json
import re
import zlib
from collections.abc import Collection

from pydicom.sr.coding import Code

from radharm_daemon.core import EXTRACTION, Result, find_modality
from radharm_daemon.outputs.sr.document import read_attributes

PRIVATE = "99RADHARM"
NO_UNITS = Code("1", "UCUM", "no units")
LONGEST_MEANING = 64

# The identifiers of the IBSI reference manual. pyradiomics' kurtosis is not IBSI's excess kurtosis, and
# its energy and root mean square include `voxelArrayShift`, so these three have none.
# fmt: off
IBSI = {
    "shape": {
        "Compactness1": "SKGS", "Compactness2": "BQWJ", "Elongation": "Q3CK", "Flatness": "N17B",
        "LeastAxisLength": "7J51", "MajorAxisLength": "TDIC", "Maximum3DDiameter": "L0JK",
        "MeshVolume": "RNU0", "MinorAxisLength": "P9VJ", "SphericalDisproportion": "KRCK",
        "Sphericity": "QCFX", "SurfaceArea": "C0JK", "SurfaceVolumeRatio": "2PR5", "VoxelVolume": "YEKZ",
    },
    "firstorder": {
        "10Percentile": "QG58", "90Percentile": "8DWT", "Entropy": "TLU2", "InterquartileRange": "SALO",
        "Maximum": "84IY", "Mean": "Q4LE", "MeanAbsoluteDeviation": "4FUA", "Median": "Y12H",
        "Minimum": "1GSF", "Range": "2OJQ", "RobustMeanAbsoluteDeviation": "1128", "Skewness": "KE2A",
        "Uniformity": "BJ5W", "Variance": "ECT3",
    },
    "glcm": {
        "Autocorrelation": "QWB0", "ClusterProminence": "AE86", "ClusterShade": "7NFM",
        "ClusterTendency": "DG8W", "Contrast": "ACUI", "Correlation": "NI2N", "DifferenceAverage": "TF7R",
        "DifferenceEntropy": "NTRS", "DifferenceVariance": "D3YU", "Id": "IB1Z", "Idm": "WF0Z",
        "Idmn": "1QCO", "Idn": "NDRX", "Imc1": "R8DG", "Imc2": "JN9H", "InverseVariance": "E8JP",
        "JointAverage": "60VM", "JointEnergy": "8ZQL", "JointEntropy": "TU9B", "MaximumProbability": "GYBY",
        "SumAverage": "ZGXS", "SumEntropy": "P6QZ", "SumSquares": "UR99",
    },
    "glrlm": {
        "GrayLevelNonUniformity": "R5YN", "GrayLevelNonUniformityNormalized": "OVBL",
        "GrayLevelVariance": "8CE5", "HighGrayLevelRunEmphasis": "G3QZ", "LongRunEmphasis": "W4KF",
        "LongRunHighGrayLevelEmphasis": "3KUM", "LongRunLowGrayLevelEmphasis": "IVPO",
        "LowGrayLevelRunEmphasis": "V3SW", "RunEntropy": "HJ9O", "RunLengthNonUniformity": "W92Y",
        "RunLengthNonUniformityNormalized": "IC23", "RunPercentage": "9ZK5", "RunVariance": "SXLW",
        "ShortRunEmphasis": "22OV", "ShortRunHighGrayLevelEmphasis": "GD3A",
        "ShortRunLowGrayLevelEmphasis": "HTZT",
    },
    "glszm": {
        "GrayLevelNonUniformity": "JNSA", "GrayLevelNonUniformityNormalized": "Y1RO",
        "GrayLevelVariance": "BYLV", "HighGrayLevelZoneEmphasis": "5GN9", "LargeAreaEmphasis": "48P8",
        "LargeAreaHighGrayLevelEmphasis": "J17V", "LargeAreaLowGrayLevelEmphasis": "YH51",
        "LowGrayLevelZoneEmphasis": "XMSY", "SizeZoneNonUniformity": "4JP3",
        "SizeZoneNonUniformityNormalized": "VB3A", "SmallAreaEmphasis": "5QRC",
        "SmallAreaHighGrayLevelEmphasis": "HW1V", "SmallAreaLowGrayLevelEmphasis": "5RAI",
        "ZoneEntropy": "GU8N", "ZonePercentage": "P30P", "ZoneVariance": "3NSA",
    },
    "gldm": {
        "DependenceEntropy": "FCBV", "DependenceNonUniformity": "Z87G",
        "DependenceNonUniformityNormalized": "OKJI", "DependenceVariance": "DNX2",
        "GrayLevelNonUniformity": "FP8K", "GrayLevelVariance": "1PFV", "HighGrayLevelEmphasis": "OAE7",
        "LargeDependenceEmphasis": "IMOQ", "LargeDependenceHighGrayLevelEmphasis": "9QMG",
        "LargeDependenceLowGrayLevelEmphasis": "NBZI", "LowGrayLevelEmphasis": "TL9H",
        "SmallDependenceEmphasis": "SODN", "SmallDependenceHighGrayLevelEmphasis": "JA6D",
        "SmallDependenceLowGrayLevelEmphasis": "EQ3F",
    },
    "pet": {"SUVpeak": "0F91"},
    "ngtdm": {
        "Busyness": "NQ30", "Coarseness": "QCDE", "Complexity": "HDEZ", "Contrast": "65HE",
        "Strength": "1X9X",
    },
}
# fmt: on

_SUV = Code("g/ml{SUVbw}", "UCUM", "Standardized Uptake Value body weight")
_SQUARED_SUV = Code("g2/ml2{SUVbw}", "UCUM", "square of Standardized Uptake Value body weight")
# The units of an unfiltered image of SUV, by pyradiomics' names and then MIRP's.
_SUV_UNITS = {
    r"original_firstorder_(Variance|Energy)": _SQUARED_SUV,
    r"original_firstorder_TotalEnergy": Code(
        "mm3.g2/ml2{SUVbw}", "UCUM", "cubic millimeter times square of SUV"
    ),
    r"original_firstorder_(?!Entropy|Kurtosis|Skewness|Uniformity)\w+": _SUV,
    r"stat_(var|energy)": _SQUARED_SUV,
    r"stat_(mean|median|min|max|p\d+|iqr|range|r?mad|medad|rms)|loc_peak_(loc|glob)": _SUV,
}
_UNITS = {
    r"_shape(2D)?_.*Ratio$": Code("/mm", "UCUM", "per millimeter"),
    r"_shape_.*Volume$": Code("mm3", "UCUM", "cubic millimeter"),
    r"_shape(2D)?_.*(Area|Surface)$": Code("mm2", "UCUM", "square millimeter"),
    r"_shape(2D)?_.*(Length|Diameter|Perimeter)": Code("mm", "UCUM", "millimeter"),
    r"_pet_MetabolicVolume$": Code("mL", "UCUM", "milliliter"),
    r"_pet_TotalLesionGlycolysis$": Code("g{SUVbw}", "UCUM", "gram"),
    r"_pet_SUVpeak$": _SUV,
    r"_firstorder_(?!Entropy|Kurtosis|Skewness|Uniformity)": Code("[arb'U]", "UCUM", "arbitrary unit"),
}


def _private_code(name: str) -> Code:
    """A name too long for a meaning gets a checksum for its middle, so that no two are alike."""
    if len(name) <= LONGEST_MEANING:
        return Code(name, PRIVATE, name)
    return Code(name, PRIVATE, f"{name[:27]}~{zlib.crc32(name.encode()):08x}~{name[-27:]}")


def feature_code(column: str) -> Code:
    """IBSI's code for a feature of the unfiltered image, or a private one, under the column's name."""
    kind, _, name = column.removeprefix("original_").partition("_")
    code = IBSI.get(kind, {}).get(name)
    if code and column.startswith("original_"):
        return Code(code, "IBSI", column)
    return _private_code(column)


def harmonized_code(column: str) -> Code:
    """Return a private code for a harmonized value, which is not the feature that IBSI defines."""
    return _private_code(f"harmonized_{column}")


def feature_unit(column: str, suv_prefixes: Collection[str] = ()) -> Code:
    """The unit of a raw feature. `suv_prefixes` are those of the row's images of SUV, as `PET_` or ""."""
    for prefix in suv_prefixes:
        for pattern, unit in _SUV_UNITS.items():
            if re.fullmatch(f"{re.escape(prefix)}(?:{pattern})", column):
                return unit
    for pattern, unit in _UNITS.items():
        if re.search(pattern, column):
            return unit
    return NO_UNITS


def suv_prefixes(result: Result) -> list[str]:
    """Find the column prefixes of the PET series whose values the extractor left in SUV.

    The prefix is empty unless the rows are wide, where it is a sequence's name, as in `PET_`.
    """
    if result.raw.empty:
        return []
    in_suv = _series_in_suv(result)
    prefixes = []
    for column in result.raw.columns:
        if column.endswith(EXTRACTION):
            prefix = column.removesuffix(EXTRACTION)
            is_pet = in_suv.intersection(result.raw.get(f"{prefix}series_uid", ()))
            if is_pet and not any(map(_rescales, result.raw[column].dropna())):
                prefixes.append(prefix)
    return prefixes


def _series_in_suv(result: Result) -> set[str]:
    """A wide row states only one modality, so its files are asked. Other rows have a single series."""
    files = result.files[:1] if EXTRACTION in result.raw else result.files
    series_uids = set()
    for path in files:
        found = read_attributes(path, ["Modality", "SeriesInstanceUID"])
        modality = find_modality(found.get("Modality"))
        if modality and modality.in_suv:
            series_uids.add(str(found.get("SeriesInstanceUID")))
    return series_uids


def _rescales(settings_json: str) -> bool:
    """Whether pyradiomics' settings or MIRP's normalise or scale the image."""
    settings = json.loads(settings_json)
    if settings.get("extractor") == "mirp":
        is_normalised = settings.get("intensity_normalisation", "none") != "none"
        return is_normalised or settings.get("intensity_scaling") not in (None, 1)
    return bool(settings.get("setting", {}).get("normalize"))
