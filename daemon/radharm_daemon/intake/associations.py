"""Which series may be incomplete, because the association that brought them did not end in good order.

A marker file is put on disk before an association's first object of a series is stored. When the sender
releases the association, its markers are removed. After any other end they stay, even if the node is killed.
"""

import hashlib
import logging
import os
import uuid
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from radharm_daemon.core import remove_file, replace_file, sync_file, sync_folder, when_free
from radharm_daemon.state.spool import Spool

log = logging.getLogger(__name__)


class Unfinished(StrEnum):
    """Why a series may lack objects. The value is the suffix of the marker file."""

    OPEN = ".open"
    BROKEN = ".broken"


class Associations:
    """The marker files of a state folder. The receiver writes them, and any process may read them."""

    def __init__(self, spool: Spool) -> None:
        self.folder = spool.incoming.with_name("associations")
        self._series_of: dict[str, str] = {}

    def unfinished(self) -> dict[str, Unfinished]:
        """The UIDs of the series that an open or a broken association has delivered to."""
        try:
            names = sorted(os.listdir(self.folder))  # noqa: PTH208
        except FileNotFoundError:
            return {}
        found: dict[str, Unfinished] = {}
        series_of: dict[str, str] = {}
        for name in names:
            key = name.partition(".")[0]
            try:
                series_uid = series_of.get(key) or self._series_of.get(key)
                series_uid = series_uid or when_free((self.folder / name).read_bytes).decode()
            except FileNotFoundError:  # its association has ended since the folder was listed
                return self.unfinished()
            if not series_uid:  # the marker is being written, and its object is not stored yet
                continue
            series_of[key] = series_uid
            if name.endswith(Unfinished.OPEN):
                found[series_uid] = Unfinished.OPEN
            else:
                found.setdefault(series_uid, Unfinished.BROKEN)
        self._series_of = series_of
        return found

    def forget(self, series_uid: str) -> None:
        """Stop counting a series as broken off. Associations that are open still count."""
        remove_file(self.broken_marker(series_uid))

    def recover(self) -> None:
        """Count as broken off all that was open when the last receiver ended."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(self.folder.parent)
        for marker in self.folder.glob(f"*{Unfinished.OPEN}"):
            series_uid = marker.read_text("utf-8")
            if series_uid:
                replace_file(marker, self.broken_marker(series_uid))
            else:
                remove_file(marker)

    def broken_marker(self, series_uid: str) -> Path:
        """The file that says that a series was broken off. No path is ever made from a sender's UID."""
        return self.folder / f"{hashlib.sha256(series_uid.encode()).hexdigest()}{Unfinished.BROKEN}"


class Transfer:
    """What one association, or one copy from a watched folder, has delivered."""

    def __init__(self, associations: Associations) -> None:
        self._associations = associations
        self._markers: dict[str, Path] = {}

    def add_series(self, series_uid: str) -> None:
        """Call before an object is stored. Raises `OSError` if the marker cannot be put on disk."""
        if series_uid in self._markers:
            return
        broken = self._associations.broken_marker(series_uid)
        marker = broken.with_suffix(f".{uuid.uuid4().hex}{Unfinished.OPEN}")
        try:
            marker.parent.mkdir(mode=0o700, exist_ok=True)
            marker.touch(mode=0o600)
            with marker.open("w", encoding="utf-8") as file:
                file.write(series_uid)
                file.flush()
                sync_file(file.fileno())
            sync_folder(marker.parent)
        except OSError:
            remove_file(marker)
            raise
        self._markers[series_uid] = marker
        # The sender is trying again, so from now on only the end of this association counts.
        self._associations.forget(series_uid)

    def end(self, *, whole: bool) -> None:
        """End the transfer. It is `whole` if the sender released it and no object was refused."""
        markers, self._markers = self._markers, {}
        for series_uid, marker in markers.items():
            with suppress(OSError):  # a marker that stays keeps its series waiting, which is safe
                if whole:
                    remove_file(marker)
                else:
                    log.warning("Series %s: its transfer broke off, so it may be incomplete", series_uid)
                    replace_file(marker, self._associations.broken_marker(series_uid))


class Transfers:
    """A transfer for each series of some files, so that one series can break off and the others be whole."""

    def __init__(self, spool: Spool) -> None:
        self._associations = Associations(spool)
        self._transfers: dict[str, Transfer] = {}
        self._lacking: set[str] = set()

    def hold(self, series_uid: str) -> None:
        """Mark a series as unfinished, because more of its files are coming."""
        if series_uid:
            transfer = self._transfers.setdefault(series_uid, Transfer(self._associations))
            transfer.add_series(series_uid)

    def add_last(self, series_uid: str) -> None:
        """Note the series of the last file. Nothing can follow, so it needs no marker of its own."""
        self._transfers.setdefault(series_uid, Transfer(self._associations))

    def break_off(self, series_uid: str) -> None:
        """Mark a series as one that lacks a file, until something is delivered to it again."""
        if series_uid:
            self._lacking.add(series_uid)
            self.hold(series_uid)

    def finish(self, awaited: set[str]) -> None:
        """End the transfers of all series but the `awaited` ones."""
        for series_uid in self._transfers.keys() - awaited:
            # A receiver that started meanwhile has counted the transfer as broken off.
            if series_uid not in self._lacking:
                self._associations.forget(series_uid)
            self._transfers.pop(series_uid).end(whole=series_uid not in self._lacking)
        self._lacking.clear()
