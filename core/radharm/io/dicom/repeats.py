"""Running pydicom's element reader over only those parts of a file that differ from the file before.

The slices of a series repeat all but a few of their elements byte for byte. Equal bytes give equal
elements, so what is read from a file never depends on which file came before: only the time does.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple

from pydicom.filereader import data_element_generator

from radharm.io.dicom.elements import UNDEFINED_LENGTH, is_cut

# Whether the VR is implicit, and whether the byte order is little endian.
Encoding = tuple[bool, bool]
# Takes an element's tag, VR and length.
StopTest = Callable[[int, str | None, int], bool]

_TAG_BYTES = 4
# A longer value is passed over unless it is wanted.
_LONGEST_READ = 1 << 16


class _Run(NamedTuple):
    """Consecutive elements: their bytes, the wanted ones by tag, and the shorter runs that make them up."""

    data: bytes
    elements: dict[int, Any]
    parts: Sequence["_Run"] = ()


def _joined(runs: Sequence[_Run]) -> _Run:
    if len(runs) == 1:
        return runs[0]
    elements: dict[int, Any] = {}
    for run in runs:
        elements |= run.elements
    return _Run(b"".join([run.data for run in runs]), elements, runs)


def _by_first_tag(runs: Iterable[_Run]) -> dict[bytes, _Run]:
    return {run.data[:_TAG_BYTES]: run for run in runs}


class ElementReader:
    """Reads the `wanted` top-level elements of one file after another."""

    def __init__(self, wanted: Collection[int]) -> None:
        self._wanted = wanted
        self._last_file: dict[Encoding, list[_Run]] = {}

    def read(
        self, stream: BinaryIO, head: bytes, encoding: Encoding, stops: StopTest, found: dict[int, Any]
    ) -> None:
        """Read elements from the stream's position, and leave it at the first one that `stops`.

        Args:
            stream: The file.
            head: Its first bytes. Only these are compared with the file before.
            encoding: How the elements are written.
            stops: It must give the same answers for every file, as it is not asked about repeated elements.
            found: Receives the wanted elements by tag. After an error, it holds those before the error.
        """
        parser = data_element_generator(stream, *encoding, stops, defer_size=_LONGEST_READ)
        expected = _by_first_tag(self._last_file.get(encoding, ()))
        runs: list[_Run] = []
        position = stream.tell()
        while True:
            repeated = _repeated_run(head, position, expected)
            if repeated:
                runs.append(repeated)
                found.update(repeated.elements)
                position += len(repeated.data)
                stream.seek(position)
            element = next(parser, None)
            if element is None:
                break
            tag, elements = int(element.tag), {}
            if tag in self._wanted:
                found[tag] = elements[tag] = _whole(element, stream)
            start, position = position, stream.tell()
            if position < len(head):
                runs.append(_Run(head[start:position], elements))
        self._last_file[encoding] = runs


def _repeated_run(head: bytes, position: int, expected: dict[bytes, _Run]) -> _Run | None:
    """Return as many of the expected elements as come next, if any. They are no longer expected then."""
    repeated = []
    while True:
        run = expected.pop(head[position : position + _TAG_BYTES], None)
        if run and head.startswith(run.data, position):
            repeated.append(run)
            position += len(run.data)
        elif run and run.parts:
            expected |= _by_first_tag(run.parts)
        else:
            return _joined(repeated) if repeated else None


def _whole(element: Any, stream: BinaryIO) -> Any:
    """Return the element with all of its value, also if that is so long that pydicom has passed over it."""
    if element.is_raw and _LONGEST_READ < element.length < UNDEFINED_LENGTH:
        stream.seek(element.value_tell)
        element = element._replace(value=stream.read(element.length))
    if is_cut(element):
        raise EOFError
    return element
