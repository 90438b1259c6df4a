from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.sr.coding import Code

from radharm.io.cases import index
from tests.imaging import build
from tests.imaging.build import GRID, full_masks, only_mask, open_one, reasons
from tests.support import need_module

BLOB = np.zeros(GRID.shape, dtype=bool)
BLOB[[1, 2, 3, 6], 2:9, 3:12] = np.random.default_rng(0).random((4, 7, 9)) < 0.7


def by_highdicom(images, pixels, kind, names, **options):
    hd = need_module("highdicom")
    tissue = Code("85756007", "SCT", "Tissue")
    segments = [
        hd.seg.SegmentDescription(at, name, tissue, tissue, "MANUAL") for at, name in enumerate(names, 1)
    ]
    ids = (build.new_uid(), 2, build.new_uid(), 1)
    return hd.seg.Segmentation(images, pixels, kind, segments, *ids, "maker", "model", "1", "1", **options)


def test_real_segmentations_equal_their_nrrd_truth(data):
    liver = data / "seg/liver"
    opened = open_one(liver)
    masks = full_masks(opened)
    assert np.array_equal(masks.pop("Liver"), build.itk_mask(liver / "liver_seg.nrrd", opened))
    truths = [
        truth
        for layer in (1, 2, 3)
        for truth in full_masks(open_one(liver / "image", liver / f"partial_overlaps-{layer}.nrrd")).values()
    ]
    assert sorted(mask.tobytes() for mask in masks.values()) == sorted(truth.tobytes() for truth in truths)
    assert (np.sum(list(masks.values()), axis=0) > 1).any()


@pytest.mark.parametrize("image", ["image", "multiframe"])
def test_frames_that_do_not_start_on_a_byte(data, image):
    small = data / "seg/small"
    opened = open_one([small / image, small / "seg"])
    assert np.array_equal(only_mask(opened), build.itk_mask(small / "nrrd/label.nrrd", opened))


def test_a_fractional_sagittal_segmentation_without_a_series_reference(data):
    opened, file = open_one(data / "seg/breast"), pydicom.dcmread(data / "seg/breast/mask/1-1.dcm")
    found = opened.scan.grid.to_patient(np.argwhere(only_mask(opened)))
    frame, row, column = np.nonzero(file.pixel_array > 127)
    corners = [
        group.PlanePositionSequence[0].ImagePositionPatient for group in file.PerFrameFunctionalGroupsSequence
    ]
    truth = np.array(corners)[frame] + 0.703125 * np.column_stack([0 * row, column, -row])
    assert np.allclose(found[np.lexsort(found.round(1).T)], truth[np.lexsort(truth.round(1).T)], atol=0.01)


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ExplicitVRLittleEndian),
        ("BINARY", uid.ImplicitVRLittleEndian),
        ("LABELMAP", uid.ExplicitVRLittleEndian),
        ("LABELMAP", uid.RLELossless),
        ("FRACTIONAL", uid.JPEGLSLossless),
    ],
)
def test_segmentations_written_by_highdicom(tmp_path, kind, syntax):
    images, other = build.series(), build.block_mask() & ~BLOB
    pixels = np.stack([BLOB, other], axis=-1)
    build.save(tmp_path, images, by_highdicom(images, pixels, kind, ["a", "b"], transfer_syntax_uid=syntax))
    masks = full_masks(open_one(tmp_path))
    assert list(masks) == ["a", "b"]
    assert np.array_equal(np.stack(list(masks.values()), axis=-1), pixels)


def test_fractions_are_cut_at_the_threshold(tmp_path):
    images, fractions = build.series(), np.where(BLOB, 0.8, build.block_mask() * 0.3)
    build.save(
        tmp_path, images, by_highdicom(images, fractions, "FRACTIONAL", ["a"], max_fractional_value=100)
    )
    assert np.array_equal(only_mask(open_one(tmp_path)), BLOB)
    assert np.array_equal(only_mask(open_one(tmp_path, seg_threshold=0.3)), fractions > 0)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (1, 0, 2), (2, 1, 0)])
@pytest.mark.parametrize("flips", [(1, 1, 1), (1, -1, 1), (-1, 1, -1)])
def test_a_cropped_flipped_or_turned_grid_gives_the_same_voxels(tmp_path, order, flips):
    own = BLOB[1:7, 1:10, 2:13][:: flips[0], :: flips[1], :: flips[2]].transpose(order)
    origin = GRID.to_patient(np.where(np.array(flips) > 0, (1, 1, 2), (6, 9, 12)))
    axes = (GRID.axes * np.array(flips)[:, None])[list(order)]
    grid = replace(GRID, origin=tuple(origin), axes=axes, spacing=tuple(GRID.spacing[axis] for axis in order))
    images = build.series()
    build.save(tmp_path, images, build.seg(images, own, grid))
    opened = open_one(tmp_path)
    assert np.array_equal(only_mask(opened), BLOB)
    assert opened.rois[0].notes == ()


@pytest.mark.parametrize(
    ("spacing", "origin"), [((1.1, 0.5, 0.45), (-8.9, 21.1, 33)), ((5, 1.3, 1.1), (-9, 21.1, 32.6))]
)
def test_a_finer_or_coarser_grid_is_resampled_as_simpleitk_does(tmp_path, spacing, origin):
    own = np.random.default_rng(1).random((3, 5, 5)) < 0.7
    grid, images = replace(GRID, spacing=spacing, origin=origin), build.series()
    build.save(tmp_path / "dicom", images, build.seg(images, own, grid))
    opened = open_one(tmp_path / "dicom")
    assert np.array_equal(
        only_mask(opened), build.itk_mask(build.save_image(tmp_path / "m.nrrd", own, grid), opened)
    )
    assert "resampled" in opened.rois[0].notes[0]


def test_left_out_frames_stay_empty_when_no_spacing_is_stated(tmp_path):
    images, mask = build.series(), build.block_mask()
    mask[[3, 5]] = False
    file = build.seg(images, mask)
    del file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices
    build.save(tmp_path, images, file)
    assert np.array_equal(only_mask(open_one(tmp_path)), mask)


def in_rle(seg, layout):
    """Compress the frames with pydicom's 8-bit encoder, from their bits laid out in the given way."""
    frames = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), bitorder="little")
    frames = frames[: seg.NumberOfFrames * seg.Rows * seg.Columns].reshape(-1, seg.Rows, seg.Columns)
    encoded = []
    for frame in frames:
        data = {
            "bytes": frame,
            "bits": np.packbits(frame, bitorder="little")[None],
            "rows of bits": np.packbits(frame, axis=1, bitorder="little"),
            "too short": frame[:5],
        }[layout]
        (carrier,) = build.series(data[None], BitsAllocated=8, BitsStored=8)
        encoded.append(pydicom.pixels.get_encoder(uid.RLELossless).encode(carrier, encoding_plugin="pydicom"))
    seg.PixelData = encapsulate(encoded)
    seg["PixelData"].VR = "OB"
    seg.file_meta.TransferSyntaxUID = uid.RLELossless
    return seg


@pytest.mark.parametrize("layout", ["bytes", "bits", "rows of bits"])
@pytest.mark.parametrize("columns", [15, 16, 21])
def test_one_bit_rle(tmp_path, layout, columns):
    truth = np.pad(BLOB, [(0, 0), (0, 1), (columns - 15, 0)])
    grid = replace(GRID, shape=truth.shape)
    images = build.series(grid=grid)
    build.save(tmp_path, images, in_rle(build.seg(images, truth, grid), layout))
    assert np.array_equal(only_mask(open_one(tmp_path)), truth)


def test_a_one_bit_rle_frame_of_the_wrong_length_is_refused(tmp_path):
    images = build.series()
    *_, path = build.save(tmp_path, images, in_rle(build.seg(images, BLOB), "too short"))
    assert f"{path}: the compressed pixel data are corrupted" in reasons(open_one(tmp_path))


def derived(images, sources, **reference):
    """A SEG of BLOB without any geometry. `sources` has each slice's image and frame number."""
    seg = build.seg(images, BLOB)
    del seg.FrameOfReferenceUID, seg.SharedFunctionalGroupsSequence
    for group, at in zip(seg.PerFrameFunctionalGroupsSequence, [6, 3, 2, 1], strict=True):
        del group.PlanePositionSequence
        image, frame = sources[at]
        source = build.item(
            ReferencedSOPInstanceUID=image.SOPInstanceUID, ReferencedFrameNumber=frame, **reference
        )
        group.DerivationImageSequence = [build.item(SourceImageSequence=[source])]
    return seg


@pytest.mark.parametrize("names_series", [True, False])
@pytest.mark.parametrize("enhanced", [False, True])
def test_frames_placed_only_by_their_derivation_images(tmp_path, enhanced, names_series):
    images = build.series()
    sources = [(image, None) for image in images]
    if enhanced:
        images = [build.enhanced(images)]
        sources = [(images[0], count) for count in range(1, 9)]
    seg = derived(images, sources)
    if not names_series:
        del seg.ReferencedSeriesSequence
    build.save(tmp_path, images, seg, seg)
    opened = open_one(tmp_path)
    assert np.array_equal(only_mask(opened), BLOB)
    assert opened.rois[0].notes == ()


def test_frames_whose_derivation_images_do_not_place_them_are_refused(tmp_path):
    images = build.series()
    sources = [(image, None) for image in images]
    build.save(tmp_path / "lost", images[2:], derived(images, sources))
    assert "derived from is missing" in reasons(open_one(tmp_path / "lost"))
    build.save(tmp_path / "moved", images, derived(images, sources, SpatialLocationsPreserved="NO"))
    assert "ImagePositionPatient is missing" in reasons(index(tmp_path / "moved"))


def padded_seg(folder, mask, runs, boundary=1, rows_padded=False):
    """A SEG whose frames are packed in runs, each padded to `boundary` bytes. Two runs are two segments."""
    grid = replace(GRID, shape=mask.shape)
    images = build.series(grid=grid)
    seg, frames = build.seg(images, mask, grid), mask[mask.any(axis=(1, 2))][::-1]
    parts = np.array_split(frames, runs)
    if runs == 2 and len(frames) > 2:
        seg.SegmentSequence.append(build.item(SegmentNumber=2, SegmentLabel="node"))
        for group in seg.PerFrameFunctionalGroupsSequence[len(parts[0]) :]:
            group.SegmentIdentificationSequence[0].ReferencedSegmentNumber = 2
    packed = [np.packbits(one, -1 if rows_padded else None, bitorder="little").tobytes() for one in parts]
    seg.PixelData = b"".join(one + bytes(len(one) % boundary) for one in packed)
    build.save(folder, images, seg)
    return open_one(folder)


@pytest.mark.parametrize(
    "packing",
    [
        {"runs": 1},
        {"runs": 10},
        {"runs": 10, "boundary": 2},
        {"runs": 2, "boundary": 2},
        {"runs": 1, "rows_padded": True},
    ],
)
@pytest.mark.parametrize("matrix", [(17, 17), (14, 19)])
def test_padding_after_each_frame_segment_or_row_moves_no_voxel(tmp_path, packing, matrix):
    mask = np.zeros((12, *matrix), dtype=bool)
    mask[1:11, 3:9, 4:10] = True
    opened = padded_seg(tmp_path, mask, **packing)
    assert not opened.problems
    assert np.array_equal(np.any(list(full_masks(opened).values()), axis=0), mask)


def test_padded_frames_that_have_the_standards_length_are_told_by_their_pixels(tmp_path):
    mask = np.zeros((4, 15, 15), dtype=bool)
    mask[1:3, 3:9, 4:10] = True
    assert np.array_equal(only_mask(padded_seg(tmp_path / "standard", mask, runs=1)), mask)
    assert "seem to start on new bytes" in reasons(padded_seg(tmp_path / "padded", mask, runs=2))
    mask[1:3, -1, -1] = True  # By the standard, this pixel would lie after the last frame.
    assert np.array_equal(only_mask(padded_seg(tmp_path / "plain", mask, runs=2)), mask)
