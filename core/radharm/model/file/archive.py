"""The `.rhm` format: a zip of `model.json` and plain `.npy` arrays. Nothing in it can run."""

import hashlib
import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from radharm.errors import InputError
from radharm.runtime.files import atomic
from radharm.runtime.zips import UNPACKING_ERRORS, open_member

FORMAT = "radharm-model"
FORMAT_VERSION = 3
# What an ID digests is alike in all formats since this one, so equal fits keep equal IDs.
_ID_FORMAT = 2
MAX_BYTES = 2**31
_DOCUMENT = "model.json"
_UNIX = 3


def _encode(value: Any, parts: dict[str, bytes]) -> Any:
    """Plain JSON for a value. What JSON lacks becomes `{"$": kind, "value": ...}`."""

    def tagged(kind: str, content: Any) -> dict[str, Any]:
        return {"$": kind, "value": _encode(content, parts)}

    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return tagged("float", str(value))
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, parts) for item in value]
        case dict() if all(isinstance(key, str) and key != "$" for key in value):
            return {key: _encode(item, parts) for key, item in value.items()}
        case dict():
            return tagged("dict", [list(pair) for pair in value.items()])
        case tuple():
            return tagged("tuple", list(value))
        case np.ndarray() if value.dtype.hasobject:
            return tagged("objects", [value.ravel().tolist(), list(value.shape)])
        case np.ndarray():
            buffer, name = io.BytesIO(), f"arrays/{len(parts)}.npy"
            np.save(buffer, value, allow_pickle=False)
            parts[name] = buffer.getvalue()
            return tagged("array", name)
        case pd.Series():
            return tagged("series", [value.to_numpy(), value.index.tolist()])
        case pd.DataFrame():
            return tagged("frame", [value.to_numpy(), value.index.tolist(), value.columns.tolist()])
    raise TypeError(
        f"a {type(value).__name__} is not a number, text, list, dict, array or DataFrame"
        " (a dataclass, such as a Term, must be declared as state, with `state_version`)"
    )


def _decode(tagged: dict[str, Any], parts: dict[str, bytes]) -> Any:
    value: Any = tagged.get("value")
    match tagged.get("$"):
        case None:
            return tagged
        case "float":
            return float(value)
        case "dict":
            return dict(value)
        case "tuple":
            return tuple(value)
        case "objects":
            return np.fromiter(value[0], dtype=object).reshape(value[1])
        case "array":
            return np.lib.format.read_array(io.BytesIO(parts[value]), allow_pickle=False)
        case "series":
            return pd.Series(value[0], pd.Index(value[1]))
        case "frame":
            return pd.DataFrame(value[0], pd.Index(value[1]), pd.Index(value[2])).infer_objects()
    raise ValueError(f"unknown kind of value {tagged['$']!r}")


def pack(document: dict[str, Any], format_version: int = FORMAT_VERSION) -> dict[str, bytes]:
    """The file's parts by name. Raises TypeError for a value that the format cannot hold."""
    arrays: dict[str, bytes] = {}
    content = {"format": FORMAT, "format_version": format_version, **_encode(document, arrays)}
    if "id" in content:
        content["checksum"] = _checksum(content, arrays)
    return {_DOCUMENT: json.dumps(content, indent=1, allow_nan=False).encode(), **arrays}


def model_id(
    steps: list[dict[str, Any]],
    extraction: dict[str, str],
    protocols: dict[str, Any],
    format_version: int = _ID_FORMAT,
    adoptions: list[dict[str, Any]] | None = None,
) -> str:
    """Twelve hex digits that change with any option or learned value of a model."""
    contents = []
    for step in steps:
        contents.append({key: step[key] for key in ("use", "options", "state")})
    learned: dict[str, Any] = {"steps": contents, "extraction": extraction}
    if protocols:
        learned["protocols"] = protocols
    if adoptions:
        learned["adoptions"] = adoptions
    return hashlib.sha256(b"".join(pack(learned, format_version).values())).hexdigest()[:12]


def _checksum(content: dict[str, Any], parts: dict[str, bytes]) -> str:
    """A digest of everything in the file but the checksum itself."""
    others = {key: value for key, value in content.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(others).encode())
    for name in sorted(parts.keys() - {_DOCUMENT}):
        digest.update(parts[name])
    return digest.hexdigest()


def write(document: dict[str, Any], path: Path) -> None:
    """Write a model file, whole or not at all."""
    with atomic(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in pack(document).items():
            member = zipfile.ZipInfo(name)
            member.create_system = _UNIX  # The default differs on Windows, and with it the file's bytes.
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)


def read(path: Path) -> dict[str, Any]:
    """Read a model file as it was stored, and refuse one that does not fit its checksum."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path}: over the limit of 2 GB for a model.")
            parts = {}
            for name in archive.namelist():
                with open_member(archive, name) as part:
                    parts[name] = part.read(archive.getinfo(name).file_size)
        plain = json.loads(parts[_DOCUMENT])
        if plain["format"] != FORMAT:
            raise ValueError(f"its format is {plain['format']!r}")
        if plain["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path}: the model has format version {plain['format_version']}, and this radharm reads "
                f"up to {FORMAT_VERSION}. Upgrade radharm."
            )
        document = json.loads(parts[_DOCUMENT], object_hook=lambda tagged: _decode(tagged, parts))
        if plain["format_version"] > 1 and "id" in plain and plain["checksum"] != _checksum(plain, parts):
            raise ValueError("it was changed after it was saved; use the original, or fit again")
        return document
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except (
        *UNPACKING_ERRORS,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        EOFError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise InputError(f"{path}: not a radharm model file, or a damaged one ({error}).") from error
