"""Elements are reused from the file before, and that never changes what is read from a file."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from radharm.io.dicom.attributes import Attributes
from radharm.io.dicom.reader import inspect_file
from radharm.io.storage import Location
from tests.imaging import build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def written(dataset, syntax=uid.ExplicitVRLittleEndian):
    dataset.file_meta.TransferSyntaxUID = syntax
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def varied_files():
    """Slices that gain, lose and change elements, in two encodings, and their structure set."""
    images = build.series(build.noise((6, 16, 16)), XRayTubeCurrent=100, ConvolutionKernel="B30f")
    images[1].XRayTubeCurrent = 101
    images[2].ConvolutionKernel = "B30f and more"
    images[3].ContrastBolusAgent = "iodine"
    del images[4].ConvolutionKernel
    datasets = [*images, build.rtstruct(images)]
    syntaxes = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
    return [written(dataset, syntax) for syntax in syntaxes for dataset in datasets]


FILES = varied_files()
DAMAGE = st.none() | st.tuples(st.integers(132, 1200), st.sampled_from([b"\0", b"\x01", b"\xff", None]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, len(FILES) - 1), DAMAGE), min_size=4, max_size=10))
def test_a_header_is_the_same_after_any_other_files(tmp_path_factory, files):
    path = tmp_path_factory.mktemp("repeats") / "file.dcm"
    used = Attributes(())
    for number, damage in files:
        content = FILES[number]
        if damage:
            at, byte = damage
            content = content[:at] + byte + content[at + 1 :] if byte else content[:at]
        path.write_bytes(content)
        assert inspect_file(Location(str(path)), used) == inspect_file(Location(str(path)), Attributes(()))


def test_values_after_and_inside_a_very_long_element_are_read(tmp_path):
    image = build.series(ConvolutionKernel="B30f", TextValue="long " * 20_000 + "text")[0]
    image.private_block(0x0009, "a vendor", create=True).add_new(0x01, "OB", bytes(range(256)) * 400)
    (tmp_path / "file.dcm").write_bytes(written(image))
    attributes = Attributes(("TextValue",))
    for _ in range(2):
        header = inspect_file(Location(str(tmp_path / "file.dcm")), attributes)
        assert (header.kind, header.damage) == ("image", "")
        assert (header.tags["ConvolutionKernel"], header.tags["TextValue"]) == ("B30f", image.TextValue)
