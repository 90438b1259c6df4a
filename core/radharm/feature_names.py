"""The names that radiomics tools give to their features."""

import re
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


@lru_cache(maxsize=65_536)
def is_feature_name(name: str) -> bool:
    """Tell whether a column is named as pyradiomics, IBSI, LIFEx or CaPTk name a feature.

    Args:
        name: The column's name.

    Returns:
        True for a feature, False for anything else, such as the tools' diagnostics.

    Example:
        >>> is_feature_name("square_gldzm_ZonePercentage"), is_feature_name("age")
        (True, False)
    """
    return bool(_FEATURE.match(name))
