"""Replacing what identifies a patient in a table by keyed digests."""

import hashlib
import hmac
import re
from pathlib import Path
from typing import Any

import pandas as pd

from radharm_daemon.core import NOTES, OK, PATH_START, SOURCE_ROW, STATUS, InputError, is_descriptive

MIN_KEY_BYTES = 16
WITHHELD = "(withheld)"
_ID_ENDINGS = ("PatientID", "AccessionNumber", "StudyID")
_UID = re.compile(r"(?<![\d.])[012](\.\d+){3,}|2\.25\.\d+")
# Matches a path and all text after it: a folder's name may hold spaces, and an error may quote a file's rows.
_PATH = re.compile(PATH_START + ".*", re.DOTALL)
_MASK_LABEL = r" \[(.*)\]$"


def pseudonym_key(path: Path | None) -> bytes | None:
    """Read the secret that `node.pseudonym_key_file` names. Without one, tables keep their IDs."""
    if path is None:
        return None
    key = path.read_bytes().strip() if path.is_file() else b""
    if len(key) < MIN_KEY_BYTES:
        raise InputError(
            f"{path}: `pseudonym_key_file` must be a file with a secret of at least {MIN_KEY_BYTES} bytes. "
            "Make one with: openssl rand -hex 32"
        )
    return key


def _without_identifiers(text: str, identifiers: list[Any]) -> str:
    text = _UID.sub(WITHHELD, _PATH.sub(WITHHELD, text))
    known = [str(identifier) for identifier in identifiers if pd.notna(identifier)]
    for identifier in sorted(filter(None, known), key=len, reverse=True):
        if identifier.casefold() in text.casefold():
            whole_word = rf"(?<![^\W_]){re.escape(identifier)}(?![^\W_])"
            text = re.sub(whole_word, WITHHELD, text, flags=re.IGNORECASE)
    return text


def _clear_free_text(table: pd.DataFrame, identifying: list[str]) -> None:
    """Withhold identifiers from statuses and notes, where a plugin may quote any cell or a file."""
    mask_labels = table["roi_name"].str.extract(_MASK_LABEL)
    identifiers = pd.concat([table[identifying], mask_labels], axis=1).to_numpy(dtype=object)
    for name in (STATUS, NOTES):
        if name not in table:
            continue
        texts = table[name].tolist()
        for row, text in enumerate(texts):
            if isinstance(text, str) and text != OK:
                texts[row] = _without_identifiers(text, identifiers[row].tolist())
        table[name] = pd.Series(texts, table.index, table[name].dtype)


def pseudonymised(table: pd.DataFrame, key: bytes) -> pd.DataFrame:
    """Give patient IDs and UIDs as keyed digests: alike in every export, and of no use without the key.

    Dates and series descriptions are dropped, and no ID or path stays in a status or a note.
    The rows are put in the order of their pseudonyms.
    """

    def digest(value: object) -> bytes:
        return hmac.digest(key, str(value).encode(), hashlib.sha256)

    names = table.columns.tolist()
    uids = [name for name in names if name.endswith(("_uid", "UID"))]
    ids = [name for name in names if name in ("patient_id", SOURCE_ROW) or name.endswith(_ID_ENDINGS)]
    descriptive = [name for name in names if is_descriptive(name)]
    _clear_free_text(table, [*uids, *ids, *descriptive])
    table = table.drop(columns=descriptive)
    for name in uids:
        table[name] = table[name].map(
            lambda uid: f"2.25.{int.from_bytes(digest(uid)[:16])}", na_action="ignore"
        )
    for name in ids:
        table[name] = table[name].map(lambda text: f"P-{digest(text).hex()[:20]}", na_action="ignore")
    # Where masks share an ROI's name, it ends in the mask's UID or label, and a label may name the patient.
    table["roi_name"] = table["roi_name"].str.replace(
        _MASK_LABEL, lambda title: f" [{digest(title[1]).hex()[:8]}]", regex=True
    )
    return table.sort_values("patient_id", kind="stable", ignore_index=True)
