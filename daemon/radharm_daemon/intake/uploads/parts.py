"""Cutting the body of an upload into its files, as it streams in."""

from collections.abc import Iterator, Mapping
from email.message import Message
from email.utils import collapse_rfc2231_value
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from multipart import MultipartError, MultipartSegment, PushMultipartParser

DICOM, ZIP, MULTIPART = "application/dicom", "application/zip", "multipart/related"


class BrokenUploadError(Exception):
    """The body ended early or is malformed."""


class UnsupportedMediaError(Exception):
    """The body is of a kind that the node does not take."""


class Part(NamedTuple):
    """A file whose `chunks` can be read once, before the next part. `size` is 0 unless it was announced."""

    name: str
    chunks: Iterator[bytes]
    size: int = 0
    is_zip: bool = False


class _RelatedParser(PushMultipartParser):
    """Takes parts without the Content-Disposition of a form. The library offers this method to override."""

    def _create_segment(self, headerlist: list[tuple[str, str]]) -> MultipartSegment:
        return MultipartSegment(headerlist)


def _content_type(headers: Mapping[str, str]) -> Message:
    parsed = Message()
    parsed["content-type"] = headers.get("content-type", "")
    return parsed


def _part(number: int, headers: Mapping[str, str], chunks: Iterator[bytes]) -> Part:
    name = unquote(headers.get("content-location", "")) or f"part {number}"
    is_zip = _content_type(headers).get_content_type() == ZIP
    return Part(name, chunks, int(headers.get("content-length", 0)), is_zip)


def _events(boundary: str, body: Iterator[bytes]) -> Iterator[MultipartSegment | bytes | None]:
    """Yield each part's headers, its chunks, and then None."""
    try:
        with _RelatedParser(boundary, max_header_size=2**14, max_header_count=32) as parser:
            for chunk in body:
                yield from parser.parse(chunk)
    except MultipartError as error:
        raise BrokenUploadError(f"the multipart body is malformed: {error}") from error


def _related_parts(boundary: str, body: Iterator[bytes]) -> Iterator[Part]:
    events = _events(boundary, body)
    starts = (event for event in events if isinstance(event, MultipartSegment))
    for number, start in enumerate(starts, 1):
        headers = {name.lower(): value for name, value in start.headerlist}
        content = takewhile(lambda event: event is not None, events)
        yield _part(number, headers, (chunk for chunk in content if isinstance(chunk, bytes)))


def parts_of(headers: Mapping[str, str], body: Iterator[bytes]) -> Iterator[Part]:
    """Give the files in a request's body. Only the media type is checked at once."""
    content_type = _content_type(headers)
    kind = content_type.get_content_type()
    if headers.get("content-encoding", "identity").lower() == "identity":
        if kind in (DICOM, ZIP):
            return iter([_part(1, headers, body)])
        inner = collapse_rfc2231_value(content_type.get_param("type", DICOM)).lower()
        if kind == MULTIPART and inner in (DICOM, ZIP):
            return _related_parts(content_type.get_boundary(""), body)
    raise UnsupportedMediaError(
        f'Send `{MULTIPART}; type="{DICOM}"`, `{DICOM}` or `{ZIP}`, without a Content-Encoding.'
    )
