"""Finding the files of a detached header, and verifying compressed data, which ITK does not."""

import re
import zlib
from pathlib import Path
from typing import BinaryIO

from radharm.errors import CaseError
from radharm.io.storage import READ_ERRORS

_CHUNK = 1 << 16
LONGEST_HEADER = 1 << 22
DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:)(.+)$", re.MULTILINE)
_HEADER_END = re.compile(rb"^ElementDataFile.*\n|\n\r?\n(?=\x1f\x8b)", re.MULTILINE)
_COMPRESSED = re.compile(rb"^(encoding: *gz|CompressedData *= *[Tt1])", re.MULTILINE)
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


def text_header(path: Path) -> bytes:
    """The header of a NRRD or MetaImage file, or the file's start if the header's end is not plain."""
    with path.open("rb") as file:
        start = file.read(LONGEST_HEADER)
    end = _HEADER_END.search(start)
    return start[: end.end()] if end else start


def _partner(path: Path, this_suffix: str, other_suffix: str) -> Path:
    """The other file of a .hdr/.img pair, of which each may be compressed; without one, the file itself."""
    bare = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    if bare.suffix.lower() != this_suffix:
        return path
    for suffix in (other_suffix, other_suffix.upper(), f"{other_suffix}.gz"):
        partner = path.with_name(bare.stem + suffix)
        if partner.is_file():
            return partner
    return path


def header_file(path: Path) -> Path:
    """The .hdr file beside an .img file, or else the file itself."""
    return _partner(path, ".img", ".hdr")


def data_file(path: Path) -> Path:
    """The file that holds the voxels: the one that a detached header names, or else the file itself."""
    if path.suffix.lower() not in (".nhdr", ".mhd") or not path.is_file():
        return _partner(path, ".hdr", ".img")
    named = DATA_FILE.search(text_header(path))
    if not named:
        return path
    data = path.parent / named[1].decode(errors="surrogateescape").strip()
    return data if data.is_file() else path


def check_whole(path: Path) -> None:
    """Raise `CaseError` if a compressed NRRD or MetaImage file ends early or fails its checksum."""
    try:
        header = text_header(path)
        if _COMPRESSED.search(header):
            data = data_file(path)
            with data.open("rb") as file:
                file.seek(len(header) if data == path else 0)
                _check_stream(file)
    except READ_ERRORS as error:
        raise CaseError(f"{path}: the file is truncated or corrupted ({error})") from error


def _check_stream(file: BinaryIO) -> None:
    inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
    while not inflater.eof:
        packed = file.read(_CHUNK)
        if not packed:
            raise EOFError("its compressed data end early")
        inflater.decompress(packed)
