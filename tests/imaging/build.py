"""Small DICOM objects and image files, written with pydicom and SimpleITK alone."""

import copy
import itertools
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from radharm.data.scan import Grid
from radharm.io.cases import index, open_case
from radharm.options.imaging import ImagingOptions

GRID = Grid((8, 12, 15), spacing=(2.5, 0.8, 0.6), origin=(-10.0, 20.0, 30.0))
_counter = itertools.count(1)


def new_uid():
    return f"2.25.{next(_counter)}"


def item(**values):
    dataset = Dataset()
    for keyword, value in values.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def decimals(values):
    return [f"{value:.9g}" for value in np.ravel(values)]


def noise(shape=GRID.shape, seed=0):
    return np.random.default_rng(seed).integers(0, 2000, shape).astype(np.int16)


def _instance(sop_class, **values):
    dataset = item(SOPClassUID=sop_class, SOPInstanceUID=new_uid(), **values)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def series(voxels=None, grid=GRID, modality="CT", like=None, **tags):
    """One data set a slice. `like` is an image whose patient, study and frame of reference to share."""
    voxels = noise(grid.shape) if voxels is None else voxels
    shared = {
        "PatientID": like.PatientID if like else "P1",
        "PatientName": "Secret^Name",
        "StudyInstanceUID": like.StudyInstanceUID if like else new_uid(),
        "FrameOfReferenceUID": like.FrameOfReferenceUID if like else new_uid(),
        "SeriesInstanceUID": new_uid(),
        "Modality": modality,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": decimals([grid.axes[2], grid.axes[1]]),
        "PixelSpacing": decimals(grid.spacing[1:]),
        "SliceThickness": grid.spacing[0],
        "Rows": voxels.shape[1],
        "Columns": voxels.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": tags.get("BitsStored", 16) - 1,
        "PixelRepresentation": int(voxels.dtype.kind == "i"),
        **dict.fromkeys(["PatientBirthDate", "PatientSex", "StudyID", "AccessionNumber"], ""),
        "StudyDate": "20200101",
        "StudyTime": "120000",
        **tags,
    }
    sop_class = uid.CTImageStorage if modality == "CT" else uid.MRImageStorage
    return [
        _instance(
            sop_class,
            InstanceNumber=at + 1,
            ImagePositionPatient=decimals(grid.to_patient(np.array([at, 0, 0]))),
            PixelData=plane.tobytes(),
            **shared,
        )
        for at, plane in enumerate(voxels)
    ]


def as_one_series(*stacks):
    images = [image for stack in stacks for image in stack]
    for count, image in enumerate(images, start=1):
        image.InstanceNumber = count
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
            image[keyword] = images[0][keyword]
    return images


def rectangle(at, rows=(2, 7), columns=(3, 9), grid=GRID):
    """The outline of the voxels [at, rows[0]:rows[1], columns[0]:columns[1]]."""
    (top, bottom), (left, right) = np.array([rows, columns]) - 0.5
    return grid.to_patient(
        np.array([[at, top, left], [at, top, right], [at, bottom, right], [at, bottom, left]])
    )


def block(slices=range(2, 6), **where):
    return [rectangle(at, **where) for at in slices]


def block_mask(shape=GRID.shape):
    """The voxels of the default `block`."""
    mask = np.zeros(shape, dtype=bool)
    mask[2:6, 2:7, 3:9] = True
    return mask


def _mask_of(images, sop_class, modality, **tags):
    own = {"PatientID": images[0].PatientID, "StudyInstanceUID": images[0].StudyInstanceUID, **tags}
    return _instance(
        sop_class, Modality=modality, SeriesInstanceUID=new_uid(), PatientName="Secret^Name", **own
    )


def rtstruct(images, rois=None, link="series", numbers=None, **tags):
    """`rois` holds (name, contours) or (name, contours, type). `link` is what stays valid of the references.

    It is `all`, `series` (stale instances), `instances` (stale series), `contours` (instances listed with
    the contours), or `frame`.
    """
    rois = [("GTV", block())] if rois is None else rois
    numbers = numbers or range(1, len(rois) + 1)
    space = images[0].FrameOfReferenceUID
    fresh = link in ("all", "instances", "contours")
    listed = [item(ReferencedSOPInstanceUID=image.SOPInstanceUID if fresh else new_uid()) for image in images]
    named = item(
        SeriesInstanceUID=images[0].SeriesInstanceUID if link in ("all", "series") else new_uid(),
        ContourImageSequence=None if link == "contours" else listed,
    )
    dataset = _mask_of(images, uid.RTStructureSetStorage, "RTSTRUCT", **tags)
    dataset.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID=space, RTReferencedStudySequence=[item(RTReferencedSeriesSequence=[named])])
    ]
    dataset.StructureSetROISequence = [
        item(ROINumber=number, ROIName=roi[0], ReferencedFrameOfReferenceUID=space)
        for number, roi in zip(numbers, rois, strict=True)
    ]
    dataset.ROIContourSequence = [
        item(
            ReferencedROINumber=number,
            ContourSequence=[
                item(
                    ContourGeometricType=roi[2] if len(roi) > 2 else "CLOSED_PLANAR",
                    NumberOfContourPoints=len(points),
                    ContourData=decimals(points),
                    ContourImageSequence=listed[:1] if link == "contours" else None,
                )
                for points in roi[1]
            ],
        )
        for number, roi in reversed(list(zip(numbers, rois, strict=True)))
    ]
    return dataset


def _groups(grid):
    return item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals([grid.axes[2], grid.axes[1]]))],
        PixelMeasuresSequence=[
            item(PixelSpacing=decimals(grid.spacing[1:]), SpacingBetweenSlices=grid.spacing[0])
        ],
    )


def seg(images, mask, grid=GRID, **tags):
    """A binary SEG of one segment on any grid, in reverse order and without its empty frames."""
    used = np.flatnonzero(mask.any(axis=(1, 2)))[::-1]
    frames = [
        item(
            PlanePositionSequence=[
                item(ImagePositionPatient=decimals(grid.to_patient(np.array([at, 0, 0]))))
            ],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=1)],
        )
        for at in used
    ]
    return _mask_of(
        images,
        uid.SegmentationStorage,
        "SEG",
        FrameOfReferenceUID=images[0].FrameOfReferenceUID,
        ReferencedSeriesSequence=[item(SeriesInstanceUID=images[0].SeriesInstanceUID)],
        SegmentationType="BINARY",
        SegmentSequence=[item(SegmentNumber=1, SegmentLabel="GTV")],
        SharedFunctionalGroupsSequence=[_groups(grid)],
        PerFrameFunctionalGroupsSequence=frames,
        NumberOfFrames=len(used),
        Rows=mask.shape[1],
        Columns=mask.shape[2],
        BitsAllocated=1,
        BitsStored=1,
        PixelRepresentation=0,
        PixelData=np.packbits(mask[used], bitorder="little").tobytes(),
        **tags,
    )


def enhanced(images, grid=GRID):
    """The slices as the frames of one enhanced image."""
    dataset = copy.deepcopy(images[0])
    dataset.SOPClassUID = (
        uid.EnhancedCTImageStorage if dataset.Modality == "CT" else uid.EnhancedMRImageStorage
    )
    del dataset.ImagePositionPatient, dataset.ImageOrientationPatient, dataset.PixelSpacing
    dataset.NumberOfFrames = len(images)
    dataset.SharedFunctionalGroupsSequence = [_groups(grid)]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)])
        for image in images
    ]
    dataset.PixelData = b"".join(image.PixelData for image in images)
    return dataset


def save(folder, *datasets):
    """Write data sets, or lists of them, under names that go on from the files already there."""
    folder.mkdir(parents=True, exist_ok=True)
    flat = [one for part in datasets for one in (part if isinstance(part, list) else [part])]
    paths = [folder / f"{count:03}.dcm" for count, _ in enumerate(flat, start=len(list(folder.iterdir())))]
    for path, dataset in zip(paths, flat, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def save_image(path, voxels, grid=GRID, **metadata):
    image = sitk.GetImageFromArray(voxels.astype(np.uint8) if voxels.dtype == bool else voxels)
    image.SetSpacing(grid.spacing[::-1])
    image.SetOrigin(grid.origin)
    image.SetDirection(grid.axes[::-1].T.ravel())
    for key, value in metadata.items():
        image.SetMetaData(key, value)
    sitk.WriteImage(image, path)
    return path


def open_all(inputs, mask=None, rois=None, **options):
    return [open_case(case, rois) for case in index(inputs, mask, ImagingOptions(**options)).cases]


def open_one(inputs, mask=None, rois=None, **options):
    (opened,) = open_all(inputs, mask, rois, **options)
    return opened


def full_masks(opened):
    return {roi.name: roi.full_mask(opened.scan.grid) for roi in opened.rois}


def only_mask(opened):
    assert not opened.problems
    (mask,) = full_masks(opened).values()
    return mask


def reasons(found):
    return " | ".join(map(str, found.problems))


def itk_mask(path, opened):
    """A mask file on the scan's grid, as SimpleITK resamples it."""
    grid = opened.scan.grid
    mask = sitk.Resample(
        sitk.ReadImage(path),
        grid.shape[::-1],
        sitk.Transform(),
        sitk.sitkNearestNeighbor,
        grid.origin,
        grid.spacing[::-1],
        grid.axes[::-1].T.ravel(),
    )
    return sitk.GetArrayFromImage(mask) > 0


def compress_as_jpeg_ls(dataset):
    """Compress with GDCM. pydicom would need pyjpegls, which has no wheel for every Python."""
    import gdcm

    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "image.dcm"))
        dataset.save_as(path, enforce_file_format=True)
        reader = gdcm.ImageReader()
        reader.SetFileName(path)
        assert reader.Read()
        change = gdcm.ImageChangeTransferSyntax()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLSLossless))
        change.SetInput(reader.GetImage())
        assert change.Change()
        fragment = change.GetOutput().GetDataElement().GetSequenceOfFragments().GetFragment(0)
        frame = fragment.GetByteValue().GetBuffer().encode("utf-8", "surrogateescape")
        del reader  # It keeps the file open.
    dataset.PixelData = encapsulate([frame])
    dataset["PixelData"].VR = "OB"
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
