"""pyradiomics as the reference, called directly, and the scans that it is compared on."""

import copy
import functools
import logging
import warnings

import numpy as np
import SimpleITK as sitk

from radharm.data.scan import Grid, Roi, Scan
from radharm_plugins.extractors.native import Native
from tests.support import need_module


def image_of(voxels, spacing=(1.0, 1.0, 1.0)):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing[::-1])
    return image


def scan_of(image, modality=""):
    voxels = sitk.GetArrayFromImage(image)
    voxels.flags.writeable = False
    axes = np.reshape(image.GetDirection(), (3, 3)).T[::-1]
    return Scan(
        Grid(voxels.shape, image.GetSpacing()[::-1], image.GetOrigin(), axes), voxels.__getitem__, modality
    )


@functools.cache
def real_case(data, name):
    """An image and its mask: "phantom", or a sarcoma series such as "STS_002_MR"."""
    if name == "phantom":
        image = sitk.ReadImage(data / "ibsi/ct_phantom/phantom.nii.gz")
        return image, sitk.GetArrayFromImage(sitk.ReadImage(data / "ibsi/ct_phantom/mask.nii.gz")) > 0
    patient, modality = name.rsplit("_", 1)
    folder = data / "sarcoma" / modality.lower() / patient / "image"
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    return image, sitk.GetArrayFromImage(sitk.ReadImage(data / f"sarcoma/masks/{name}.nii.gz")) > 0


def mask_image(mask, image):
    labels = sitk.GetImageFromArray(mask.astype(np.uint8))
    labels.CopyInformation(image)
    return labels


def reference(image, mask, params=None):
    featureextractor = need_module("radiomics.featureextractor")
    logging.getLogger("radiomics").setLevel(logging.CRITICAL)
    extractor = featureextractor.RadiomicsFeatureExtractor(*([copy.deepcopy(params)] if params else []))
    extractor.addProvenance(False)
    labels = mask if isinstance(mask, sitk.Image) else mask_image(mask, image)
    with warnings.catch_warnings(action="ignore"):
        return {name: float(np.real(value)) for name, value in extractor.execute(image, labels).items()}


def native(image, mask, params=None):
    return Native(params=params).extract(scan_of(image), Roi.from_mask("roi", mask))


def differences(found, expected):
    """The features that are more than 1e-6 apart, relative to the reference.

    A true 0 comes out of pyradiomics as rounding noise or, for the features that are roots, as its root.
    """
    assert list(found) == list(expected)
    roots = ("MCC", "Imc2", "AxisLength", "Flatness", "Elongation")
    return {
        name: (found[name], value)
        for name, value in expected.items()
        if not np.isclose(found[name], value, 1e-6, 2e-7 if name.endswith(roots) else 1e-11, equal_nan=True)
    }
