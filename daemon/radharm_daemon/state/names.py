"""Naming stored objects in messages. Their paths in the state folder would tell a user nothing.

`radharm.io.cases` is imported only when a name is needed: it loads NumPy, which slows `radharm status`.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from radharm_daemon.state.database import Database
from radharm_daemon.state.objects import find_object, masks_among

if TYPE_CHECKING:
    from radharm_daemon.core import Header

# The end of a stored object's path, which format 1 may have written under another state folder.
_IMAGE_FILE = r"[/\\]images[/\\]\w\w[/\\][0-9a-f]{64}\.dcm"
# A message of the core may follow a path with the series that lies there, as in "(CT series 2)".
_SERIES = r"(?: \((?P<series>\w* ?series[^)]*)\))?"


def name_of(header: Header) -> str:
    """Return an object's name, such as `mask "Plan 1" (1.2.826.0.1)`."""
    from radharm_daemon.core import text

    if not header.is_mask:
        return f"image {header.instance_uid}" if header.instance_uid else "an object"
    label = text(header.tags, "StructureSetLabel") or text(header.tags, "SeriesDescription")
    return f'mask "{label}" ({header.instance_uid})' if label else f"mask {header.instance_uid}"


def stored_header(database: Database, digest: str) -> Header | None:
    """Return the header that was stored for an object, if the node knows the object."""
    row = find_object(database, digest)
    if row is None:
        return None
    from radharm_daemon.core import Header

    return Header.from_json(row["header"])


def machine_name(header: Header) -> str:
    """Name the machine that made an image, by its station and serial number."""
    from radharm_daemon.core import text

    serial = text(header.tags, "DeviceSerialNumber")
    return ", ".join(filter(None, [text(header.tags, "StationName"), serial and f"serial {serial}"]))


def mask_names(database: Database, digests: list[str]) -> list[str]:
    """Return the names of those objects that are masks."""
    headers = (stored_header(database, mask["digest"]) for mask in masks_among(database, digests))
    return [name_of(header) for header in headers if header]


def with_named_objects(database: Database, state: Path, message: str) -> str:
    """Replace each path into the `state` folder's images by the name of the object that lies there."""

    def name(match: re.Match[str]) -> str:
        header = stored_header(database, Path(match["path"]).stem)
        if header:
            return name_of(header)
        return match["series"] or "an object"

    in_state_folder = rf"{re.escape(str(state))}[/\\](?:images|incoming)(?:[/\\][\w+%.~-]*\w)*"
    message = re.sub(rf"(?P<path>{in_state_folder}){_SERIES}", name, message)
    return re.sub(rf"(?P<path>\S*{_IMAGE_FILE}){_SERIES}", name, message)
