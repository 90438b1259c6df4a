"""The names that radiomics tools give to their features."""

import re
from collections.abc import Iterable
from functools import lru_cache

_IMAGE_TYPE = (
    r"original|wavelet[-.\w]*?|log[-._]sigma[-.\w]*?|square|squareroot|logarithm|exponential|gradient"
)
_FORMS = (
    # pyradiomics: IMAGETYPE_CLASS_Name, also with a class that a fork or a plugin added.
    r"(?i:.+_(shape|shape2D|shape3D)_\w+$)",
    rf"(.+_)?({_IMAGE_TYPE})_[a-z][a-zA-Z0-9]+_(?!ID$)[A-Z]\w*$",
    # A family's abbreviation as a word of its own, which most tools use: GLCM_Contrast, T2.glszm.ZoneEntropy.
    r"(?i:(.*[\W_])?(first_?order|glcm|glrlm|glszm|gldzm|glzlm|gldm|ngtdm|ngldm)([23]d)?[\W_].)",
    # IBSI's tags, as MIRP writes them.
    r"(.+_)?stat_(mean|var|skew|kurt|median|min|p\d+|max|iqr|range|r?mad|medad|cov|qcod|energy|rms)(_|$)",
    r"(.+_)?morph_(vol|volume|area|av|comp|sph|sphericity|asphericity|com|diam|pca|integ|moran|geary)(_|$)",
    r"(.+_)?cm_(joint|diff|sum|energy|contrast|dissimilarity|inv|corr|auto|clust|info)(_|$)",
    r"(.+_)?(loc_peak|ih|ivh|rlm|szm|dzm|ngt|ngl)_[a-z]",
    # LIFEx.
    r"(MORPHOLOGICAL|(LOCAL_)?INTENSITY[-_.](BASED|HISTOGRAM)[-.A-Z]*|CONVENTIONAL|DISCRETIZED)_",
    r"HISTO_(Skewness|Kurtosis|ExcessKurtosis|Entropy|Energy)|SHAPE_(Volume|Sphericity|Compacity|Surface)",
    # CaPTk: MODALITY_ROI_Family_Name.
    r".+_.+_(Intensity|Histogram|Morphologic|Volumetric|LBP|Collage)_",
)
_FEATURE = re.compile(rf"(?!(?i:diagnostics_|general_info_|params_|info_|check_))({'|'.join(_FORMS)})")

# A volume as people name it themselves. Any other word may make it an organ's, or the contrast agent's.
_PLAIN_VOLUME = (
    r"((gtv|tumou?r|lesion|nodule|roi|voi|mask|mesh|voxel)[\W_]?)?vol(ume)?([\W_]*(ml|cc|[cm]m[3³])\W?)?"
)
# The measures of an ROI's size, the best first. What stands around a name tells a sequence or an ROI.
_MEASURES = (
    (
        r"(original[._])?shape(3D)?[._](Mesh)?Volume( ?[.(].*)?",
        r"(original[._])?shape(3D)?[._]VoxelVolume",
        r"morph_volume|morph_vol(?!_)",
        r"morph_vol_approx",
        r"MORPHOLOGICAL_(Approximate)?Volume( ?[.(\[].*)?",
        r"Volumetric_Volume",
        r"(original_)?pet_MetabolicVolume",
        r"(original[._])?shape2D[._](Mesh|Pixel)Surface",
    ),
    (rf"^{_PLAIN_VOLUME}$",),
    (
        r"(original[._])?shape(3D)?[._]SurfaceArea|morph_area_mesh",
        r"(original[._])?shape(3D)?[._]Maximum3DDiameter|morph_diam",
    ),
)
_SIZE = re.compile(
    rf"{_PLAIN_VOLUME}$|(.*[\W_])?("
    r"shape([23]D)?[._]((Mesh|Voxel)?Volume|(Mesh|Pixel)?Surface|Perimeter"
    r"|Maximum\w*Diameter|(Major|Minor|Least)Axis)"
    r"|morph_(vol(?!_dens)|area(?!_dens)|av|diam|pca_(maj|min|least))"
    r"|MORPHOLOGICAL_((Approximate)?Volume|Surface(Area|To)|voxelsCounting|Maximum3DDiameter|\w+AxisLength)"
    r"|Volumetric_|Morphologic_.*(Diameter|Perimeter|Radius|PhysicalSize|NumberOfPixels|ComponentSize)"
    r"|pet_MetabolicVolume)",
    re.IGNORECASE,
)
# Sums over an ROI's voxels, runs or zones, which grow with it.
_GROWS = re.compile(r"Non_?Uniformity(?!_?Norm)|[GRZ]LNU(?![_a-z]?norm)|TotalEnergy", re.IGNORECASE)


@lru_cache(maxsize=65_536)
def is_feature_name(name: str) -> bool:
    """Whether a column is named as pyradiomics, IBSI, LIFEx or CaPTk name a feature, and no diagnostic."""
    return bool(_FEATURE.match(name))


@lru_cache(maxsize=65_536)
def is_size(name: str) -> bool:
    """Whether a column is the ROI's size itself: a volume, an area, a length, or area per volume."""
    return bool(_SIZE.match(name))


def grows_with_size(name: str) -> bool:
    """Whether a feature's definition makes it grow with the ROI."""
    return bool(_GROWS.search(name))


def volume_columns(
    features: Iterable[str], columns: Iterable[object], named: object = None
) -> dict[str, str]:
    """For each feature that has one, the column of its sequence's volume, or else the table's only volume.

    In a 2D table, it is the area. Without any volume, it is the surface area or the diameter.
    If `named` is a column's name, as `keep_size` may be, it is that column.
    """
    if isinstance(named, str):
        return dict.fromkeys(features, named) if named in list(columns) else {}
    sizes = [name for name in columns if isinstance(name, str) and is_size(name)]
    by_affixes = next(filter(None, (_by_affixes(sizes, names) for names in _MEASURES)), {})
    if len(by_affixes) == 1:
        return dict.fromkeys(features, *by_affixes.values())
    # The longest affixes come last and win, so that `T1_post_` is not taken for `T1_`.
    found, features = {}, list(features)
    for before, after in sorted(by_affixes, key=lambda affixes: len("".join(affixes))):
        own = [name for name in features if name.startswith(before) and name.endswith(after)]
        found.update(dict.fromkeys(own, by_affixes[before, after]))
    return found


def _by_affixes(columns: list[str], names: Iterable[str]) -> dict[tuple[str, str], str]:
    """The first column with one of these names, for each text before and after the name."""
    found: dict[tuple[str, str], str] = {}
    for name in names:
        pattern = re.compile(rf"(?P<before>|.*?[\W_])(?:{name})(?P<after>|[\W_].*)", re.IGNORECASE)
        for match in filter(None, map(pattern.fullmatch, columns)):
            found.setdefault((match["before"], match["after"]), match.string)
    return found
