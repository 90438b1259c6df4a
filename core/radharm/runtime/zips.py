"""Reading a zip archive's member in bounded memory.

Except with Deflate, zipfile unpacks at once all that it has read, and a kilobyte can hold a gigabyte.
"""

import copy
import io
import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import IO, Any, BinaryIO, cast

_CHUNK_BYTES = 2**16
_ZSTANDARD = 93


def _error_of(module: str, name: str) -> type[Exception]:
    """Give a decompressor's error, or the error of importing it where this Python lacks the module."""
    try:
        return getattr(import_module(module), name)
    except ImportError:
        return ImportError


# What a damaged zip archive raises. A Python may be built without LZMA, and has Zstandard from 3.14 on.
UNPACKING_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    _error_of("lzma", "LZMAError"),
    _error_of("compression.zstd", "ZstdError"),
)


def open_member(archive: zipfile.ZipFile, name: str) -> BinaryIO:
    """Open a member. No more is unpacked than is read, and never more than the size that it declares."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, _ZSTANDARD):
        return cast(BinaryIO, archive.open(name))
    # Declared as stored and without a checksum, the member gives its packed bytes.
    packed = copy.copy(entry)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, entry.compress_size
    del packed.CRC
    return io.BufferedReader(_Unpacked(partial(archive.open, packed), entry), _CHUNK_BYTES)


def _decompressor(packed: IO[bytes], entry: zipfile.ZipInfo) -> Any:
    if entry.compress_type == zipfile.ZIP_BZIP2:
        return import_module("bz2").BZ2Decompressor()
    if entry.compress_type == _ZSTANDARD:
        return import_module("compression.zstd").ZstdDecompressor()
    lzma = import_module("lzma")
    # Section 5.8.8 of the zip specification: a version, a length, and the five bytes of LZMA's properties.
    bits, dictionary = struct.unpack("<4xBI", packed.read(9).ljust(9, b"\0"))
    properties = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45}
    properties["dict_size"] = max(min(dictionary, entry.file_size), 4096)
    return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **properties}])


class _Unpacked(io.RawIOBase):
    def __init__(self, open_packed: Callable[[], IO[bytes]], entry: zipfile.ZipInfo) -> None:
        self._open_packed, self._entry = open_packed, entry
        self._packed: IO[bytes] = io.BytesIO()
        self._rewind()

    def _rewind(self) -> None:
        self._packed.close()
        self._packed = self._open_packed()
        self._decompressor = _decompressor(self._packed, self._entry)
        self._position = self._checksum = 0

    def readinto(self, buffer: Any) -> int:
        wanted, data = min(len(buffer), self._entry.file_size - self._position, _CHUNK_BYTES), b""
        while wanted and not data:
            needs_input = self._decompressor.needs_input
            packed = self._packed.read(_CHUNK_BYTES) if needs_input else b""
            data = self._decompressor.decompress(packed, wanted)
            if needs_input and not (packed or data):
                raise EOFError("it ends early")
        buffer[: len(data)] = data
        self._position, self._checksum = self._position + len(data), zlib.crc32(data, self._checksum)
        if self._position == self._entry.file_size and self._checksum != self._entry.CRC:
            raise zipfile.BadZipFile("its checksum is wrong")
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._position, self._entry.file_size)[whence]
        if target < self._position:
            self._rewind()
        while self.read(min(target - self._position, _CHUNK_BYTES)):
            pass
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._packed.close()
        super().close()
