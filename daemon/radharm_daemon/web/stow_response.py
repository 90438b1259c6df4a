"""The answer to a STOW-RS request: its status (PS3.18 section 10.5.3) and its body (annex I)."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from xml.sax.saxutils import escape

from pydicom.datadict import dictionary_VR, keyword_dict
from starlette.responses import Response

from radharm_daemon.intake.identity import Status
from radharm_daemon.intake.uploads.storing import Receipt, Refusal

JSON, XML = "application/dicom+json", "application/dicom+xml"
NATIVE_MODEL = "http://dicom.nema.org/PS3.19/models/NativeDICOM"

# Keywords in the order of their tags, each with a value, or with the items of its sequence.
Attributes = dict[str, "str | int | Iterator[Attributes]"]


def _status(receipt: Receipt) -> int:
    if receipt.stored:
        return 202 if receipt.refusals else 200
    if receipt.is_broken or not receipt.refusals:
        return 400
    return 503 if all(one.status is Status.OUT_OF_RESOURCES for one in receipt.refusals) else 409


def _reference(sop_class: str, instance: str) -> Attributes:
    return {"ReferencedSOPClassUID": sop_class, "ReferencedSOPInstanceUID": instance}


def _failure(refusal: Refusal) -> Attributes:
    named = _reference(*refusal.identity[:2]) if refusal.names_an_instance else {}
    words = re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", f"{refusal.name}: {refusal.reason}")
    return {**named, "FailureReason": int(refusal.status), "TextValue": words}


def _module(receipt: Receipt) -> Attributes:
    failed = [one for one in receipt.refusals if one.names_an_instance]
    others = [one for one in receipt.refusals if not one.names_an_instance]
    module: Attributes = {"RetrieveURL": ""}
    if failed:
        module["FailedSOPSequence"] = map(_failure, failed)
    if receipt.stored:
        module["ReferencedSOPSequence"] = (
            {**_reference(*uids), "RetrieveURL": ""} for uids in receipt.stored
        )
    if others:
        module["OtherFailuresSequence"] = map(_failure, others)
    return module


def _json(attributes: Attributes) -> Iterator[str]:
    yield "{"
    for position, (keyword, value) in enumerate(attributes.items()):
        tag = keyword_dict[keyword]
        yield f'{"," if position else ""}"{tag:08X}":{{"vr":"{dictionary_VR(tag)}"'
        if isinstance(value, Iterator):
            yield ',"Value":['
            for number, item in enumerate(value):
                yield ("," if number else "") + "".join(_json(item))
            yield "]"
        elif value != "":
            yield f',"Value":[{json.dumps(value)}]'
        yield "}"
    yield "}"


def _xml(attributes: Attributes) -> Iterator[str]:
    for keyword, value in attributes.items():
        tag = keyword_dict[keyword]
        yield f'<DicomAttribute tag="{tag:08X}" vr="{dictionary_VR(tag)}" keyword="{keyword}">'
        if isinstance(value, Iterator):
            for number, item in enumerate(value, 1):
                yield f'<Item number="{number}">{"".join(_xml(item))}</Item>'
        elif value != "":
            yield f'<Value number="1">{escape(str(value))}</Value>'
        yield "</DicomAttribute>"


def stow_response(receipt: Receipt, accept: str, headers: dict[str, str]) -> Response:
    """Answer in JSON, unless only XML is asked for."""
    media_type, pieces = JSON, _json(_module(receipt))
    if re.search(r"application/(dicom\+)?xml", accept) and "json" not in accept:
        start = f'<?xml version="1.0" encoding="UTF-8"?><NativeDicomModel xmlns="{NATIVE_MODEL}">'
        media_type, pieces = XML, chain([start], _xml(_module(receipt)), ["</NativeDicomModel>"])
    return Response("".join(pieces), _status(receipt), headers, media_type)
