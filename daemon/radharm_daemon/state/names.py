"""Naming stored objects in messages. Their paths in the state folder would tell a user nothing.

`radharm.io.cases` is imported only when a name is needed: it loads NumPy, which slows `radharm status`.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from radharm_daemon.state.database import Database
from radharm_daemon.state.objects import current_objects, find_object, masks_among
from radharm_daemon.state.series import related_series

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


class NamedMask(NamedTuple):
    """A mask as a result's page lists it. `uid` is empty if it is not a valid one."""

    name: str
    uid: str
    dismissed: bool


def masks_of_result(database: Database, digests: list[str]) -> list[NamedMask]:
    """List the masks among a result's objects, and those of the patient's study that are set aside."""
    masks = {mask["digest"]: mask for mask in masks_among(database, digests)}
    if image := find_object(database, digests[0]):
        for uid in sorted(related_series(database, image["series_uid"])):
            for one in current_objects(database, uid):
                if one["dismissed"] and one["patient_id"] == image["patient_id"]:
                    masks[one["digest"]] = one
    named = []
    for digest, mask in masks.items():
        if header := stored_header(database, digest):
            uid = mask["sop_uid"] if re.fullmatch("[0-9.]+", mask["sop_uid"]) else ""
            named.append(NamedMask(name_of(header), uid, bool(mask["dismissed"])))
    return named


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
