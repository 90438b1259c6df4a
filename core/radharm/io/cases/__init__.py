"""Imaging input: files -> headers -> a catalog of cases -> a scan with its ROIs and parameters."""

from radharm.io.case import Case
from radharm.io.cases.catalog import Catalog, assemble
from radharm.io.cases.inputs import index
from radharm.io.cases.opening import OpenCase, open_case
from radharm.io.dicom.header import DamagedFileError, Header, matches
from radharm.io.dicom.reader import read_header

__all__ = [
    "Case",
    "Catalog",
    "DamagedFileError",
    "Header",
    "OpenCase",
    "assemble",
    "index",
    "matches",
    "open_case",
    "read_header",
]
