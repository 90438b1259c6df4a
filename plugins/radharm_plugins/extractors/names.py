"""pyradiomics' feature names. The texture classes are listed in the order in which the kernels give them."""


def _size_feature_names(small: str, large: str, unit: str, size: str, level_unit: str) -> tuple[str, ...]:
    """Spell the names of the 16 features that GLRLM, GLSZM and GLDM share, in one class's words."""
    return (
        f"{small}Emphasis",
        f"{large}Emphasis",
        f"LowGrayLevel{level_unit}Emphasis",
        f"HighGrayLevel{level_unit}Emphasis",
        f"{small}LowGrayLevelEmphasis",
        f"{small}HighGrayLevelEmphasis",
        f"{large}LowGrayLevelEmphasis",
        f"{large}HighGrayLevelEmphasis",
        "GrayLevelNonUniformity",
        "GrayLevelNonUniformityNormalized",
        f"{size}NonUniformity",
        f"{size}NonUniformityNormalized",
        "GrayLevelVariance",
        f"{unit}Variance",
        f"{unit}Entropy",
        f"{unit}Percentage",
    )


GLRLM = _size_feature_names("ShortRun", "LongRun", "Run", "RunLength", "Run")
GLSZM = _size_feature_names("SmallArea", "LargeArea", "Zone", "SizeZone", "Zone")
GLDM = _size_feature_names("SmallDependence", "LargeDependence", "Dependence", "Dependence", "")
NGTDM = ("Busyness", "Coarseness", "Complexity", "Contrast", "Strength")

# fmt: off
GLCM = (
    "Autocorrelation", "ClusterProminence", "ClusterShade", "ClusterTendency", "Contrast", "Correlation",
    "DifferenceAverage", "DifferenceEntropy", "DifferenceVariance", "Id", "Idm", "Idmn", "Idn", "Imc1",
    "Imc2", "InverseVariance", "JointAverage", "JointEnergy", "JointEntropy", "MaximumProbability",
    "SumAverage", "SumEntropy", "SumSquares", "MCC",
)
_FIRST_ORDER = (
    "10Percentile", "90Percentile", "Energy", "Entropy", "InterquartileRange", "Kurtosis", "Maximum", "Mean",
    "MeanAbsoluteDeviation", "Median", "Minimum", "Range", "RobustMeanAbsoluteDeviation", "RootMeanSquared",
    "Skewness", "TotalEnergy", "Uniformity", "Variance",
)
_SHAPE = (
    "Elongation", "Flatness", "LeastAxisLength", "MajorAxisLength", "Maximum2DDiameterColumn",
    "Maximum2DDiameterRow", "Maximum2DDiameterSlice", "Maximum3DDiameter", "MeshVolume", "MinorAxisLength",
    "Sphericity", "SurfaceArea", "SurfaceVolumeRatio", "VoxelVolume",
)
_SHAPE_2D = (
    "Elongation", "MajorAxisLength", "MaximumDiameter", "MeshSurface", "MinorAxisLength", "Perimeter",
    "PerimeterSurfaceRatio", "PixelSurface", "Sphericity",
)
# fmt: on

# The class `pet` is radharm's own, and applies only to images of SUV.
PET = ("SUVpeak", "MetabolicVolume", "TotalLesionGlycolysis")

# Computed only when a parameter file names them.
OPTIONAL = {
    "firstorder": ("StandardDeviation",),
    "shape": ("Compactness1", "Compactness2", "SphericalDisproportion"),
    "shape2D": ("SphericalDisproportion",),
}

# pyradiomics accepts these names and gives no value for them. Each is listed with what it would equal.
REMOVED = {
    "glcm": {
        "Dissimilarity": "DifferenceAverage",
        "Homogeneity1": "Id",
        "Homogeneity2": "Idm",
        "SumVariance": "ClusterTendency",
    },
    "gldm": {"GrayLevelNonUniformityNormalized": "firstorder's Uniformity", "DependencePercentage": "1"},
}


def _default_features(feature_class: str, features: tuple[str, ...]) -> tuple[str, ...]:
    """Drop the removed features, and sort as pyradiomics does: by its `get...FeatureValue` methods' names."""
    kept = set(features) - set(REMOVED.get(feature_class, ()))
    return tuple(sorted(kept, key=lambda name: f"{name}FeatureValue"))


# What each class gives by default, in the order of pyradiomics' columns.
DEFAULT = {
    "shape": _default_features("shape", _SHAPE),
    "shape2D": _default_features("shape2D", _SHAPE_2D),
    "firstorder": _default_features("firstorder", _FIRST_ORDER),
    "glcm": _default_features("glcm", GLCM),
    "gldm": _default_features("gldm", GLDM),
    "glrlm": _default_features("glrlm", GLRLM),
    "glszm": _default_features("glszm", GLSZM),
    "ngtdm": _default_features("ngtdm", NGTDM),
    "pet": PET,
}
