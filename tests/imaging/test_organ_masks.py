"""TotalSegmentator's outputs: a folder with one mask for each organ, and a label map with names."""

import nibabel
import numpy as np
import pytest

import radharm
from radharm.io.cases import index
from tests.imaging import build
from tests.imaging.build import GRID, full_masks, open_one, reasons

LABELS = np.zeros(GRID.shape, np.uint8)
LABELS[1:5, 1:6, 2:8], LABELS[2:6, 7:11, 8:13] = 5, 1
VOXELS = np.select([LABELS == 5, LABELS == 1], [60, 45]).astype(np.int16)
MEANS = {"liver": 60, "spleen": 45}


@pytest.fixture
def organs(tmp_path):
    folder = tmp_path / "organs"
    folder.mkdir()
    for name, label in {"liver": 5, "spleen": 1, "brain": 90}.items():
        build.save_image(folder / f"{name}.nii.gz", np.equal(LABELS, label))
    (folder / "._liver.nii.gz").write_bytes(b"from macOS")
    (folder / "statistics.json").write_text("{}")
    return folder


@pytest.fixture
def image(tmp_path):
    return build.save_image(tmp_path / "ct.nii.gz", VOXELS)


def means(table):
    return dict(zip(table["roi_name"], table["original_firstorder_Mean"], strict=True))


def with_label_table(path, table):
    image = nibabel.load(path)
    image = nibabel.Nifti1Image(np.asarray(image.dataobj).copy(), image.affine)
    xml = f"<CaretExtension><LabelTable>{table}</LabelTable></CaretExtension>"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, xml.encode()))
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("given", ["file", "file among the masks", "dicom", "manifest"])
def test_each_file_of_a_folder_is_an_roi_of_its_name(tmp_path, image, organs, given):
    inputs, mask, problems = image, organs, []
    if given == "file among the masks":
        inputs = image.rename(organs / image.name)
    elif given == "dicom":
        inputs = build.save(tmp_path / "dicom", build.series(VOXELS))[0].parent
    elif given == "manifest":
        inputs, mask = tmp_path / "cases.csv", None
        inputs.write_text("ID,Image,Mask\n1,ct.nii.gz,organs\n")
    assert means(radharm.extract(inputs, mask=mask, jobs=1, on_problem=problems.append)) == MEANS
    assert [(problem.roi_name, problem.failed) for problem in problems] == [("brain", False)]


def test_a_file_that_is_no_single_mask_fails_alone_and_only_if_it_is_chosen(image, organs):
    build.save_image(organs / "all.nii", LABELS)
    (organs / "cut.nii").write_bytes(b"")
    opened = open_one(image, organs)
    assert list(full_masks(opened)) == ["liver", "spleen"]
    assert [problem.roi_name for problem in opened.problems if problem.failed] == ["all", "cut"]
    assert np.array_equal(build.only_mask(open_one(image, organs, ["liver"])), LABELS == 5)


def test_many_organs_are_not_taken_for_a_swapped_image(image, organs):
    for count in range(110):
        (organs / f"rib_{count}.nii.gz").write_bytes((organs / "brain.nii.gz").read_bytes())
    assert list(full_masks(open_one(image, organs, ["liver"]))) == ["liver"]


def test_a_folder_without_masks_is_refused(tmp_path, image):
    with pytest.raises(radharm.InputError, match="holds no mask"):
        index(image, tmp_path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_labels_have_the_names_in_the_header_and_keep_their_numbers(tmp_path, image, suffix):
    table = '<Label Key="2"><![CDATA[kidney]]></Label>\n<Label Key="5" Red="1"><![CDATA[liver]]></Label>'
    mask = with_label_table(build.save_image(tmp_path / f"mask{suffix}", LABELS), table)
    assert means(radharm.extract(image, mask=mask, jobs=1)) == {"label_1": 45, "liver": 60}
    for pattern in ("liver", "5", "label_5"):
        assert np.array_equal(build.only_mask(open_one(image, mask, [pattern])), LABELS == 5)
    assert list(full_masks(open_one(image, mask, roi_names={"organ": ["5"]}))) == ["label_1", "organ"]


def test_a_broken_label_table_leaves_the_numbers(tmp_path, image):
    mask = with_label_table(build.save_image(tmp_path / "mask.nii", LABELS), '<Label Key="5">liver')
    assert list(full_masks(open_one(image, mask))) == ["label_1", "label_5"]


def test_a_requested_roi_that_is_lacking_is_reported_beside_one_that_matched(tmp_path):
    images = build.series()
    build.save(tmp_path, images, build.rtstruct(images))
    opened = open_one(tmp_path, rois=["gtv", "G*", "node*"])
    assert list(full_masks(opened)) == ["GTV"]
    assert [(one.patient_id, one.roi_name, one.failed) for one in opened.problems] == [("P1", "node*", False)]
    assert "GTV" in reasons(opened)
