"""Cutting the body of an upload into its files, as it streams in."""

from collections.abc import Callable, Iterator, Mapping
from email.message import Message
from email.utils import collapse_rfc2231_value
from functools import cache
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
    """One file of an upload.

    Attributes:
        chunks: Its content, which can be read once, before the next part.
        size: Its size, or 0 unless that was announced.
        is_followed: Tells, once the chunks are read, whether another file may follow.
    """

    name: str
    chunks: Iterator[bytes]
    size: int = 0
    is_zip: bool = False
    is_followed: Callable[[], object] = lambda: True


class _RelatedParser(PushMultipartParser):
    """Takes parts without the Content-Disposition of a form. The library offers this method to override."""

    def _create_segment(self, headerlist: list[tuple[str, str]]) -> MultipartSegment:
        return MultipartSegment(headerlist)


def _content_type(headers: Mapping[str, str]) -> Message:
    parsed = Message()
    parsed["content-type"] = headers.get("content-type", "")
    return parsed


def _part(
    number: int, headers: Mapping[str, str], chunks: Iterator[bytes], is_followed: Callable[[], object]
) -> Part:
    name = unquote(headers.get("content-location", "")) or f"part {number}"
    is_zip = _content_type(headers).get_content_type() == ZIP
    return Part(name, chunks, int(headers.get("content-length", 0)), is_zip, is_followed)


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
    start, number = next(starts, None), 1
    while start:
        headers = {name.lower(): value for name, value in start.headerlist}
        content = takewhile(lambda event: event is not None, events)
        following = cache(lambda: next(starts, None))
        yield _part(number, headers, (chunk for chunk in content if isinstance(chunk, bytes)), following)
        start, number = following(), number + 1


def parts_of(headers: Mapping[str, str], body: Iterator[bytes]) -> Iterator[Part]:
    """Give the files in a request's body. Only the media type is checked at once."""
    content_type = _content_type(headers)
    kind = content_type.get_content_type()
    if headers.get("content-encoding", "identity").lower() == "identity":
        if kind in (DICOM, ZIP):
            return iter([_part(1, headers, body, lambda: False)])
        inner = collapse_rfc2231_value(content_type.get_param("type", DICOM)).lower()
        if kind == MULTIPART and inner in (DICOM, ZIP):
            return _related_parts(content_type.get_boundary(""), body)
    raise UnsupportedMediaError(
        f'Send `{MULTIPART}; type="{DICOM}"`, `{DICOM}` or `{ZIP}`, without a Content-Encoding.'
    )
