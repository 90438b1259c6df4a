"""What radharm needs from sequences with several items, summed up as plain tags."""

from pydicom.datadict import keyword_dict

from radharm.imaging.dicom.elements import Elements
from radharm.imaging.dicom.header import Value

_MAPPINGS = "RealWorldValueMappingSequence"
_AGENTS = "ContrastBolusAgentSequence"
_ROUTES = "ContrastBolusAdministrationRouteSequence"
_USAGE = "ContrastBolusUsageSequence"

SEQUENCES = frozenset(keyword_dict[keyword] for keyword in (_MAPPINGS, _AGENTS, _ROUTES, _USAGE))


def nested_tags(elements: Elements) -> dict[str, Value]:
    """The real world value mapping and the coded contrast agents of a file or a frame."""
    if SEQUENCES.isdisjoint(elements.raw):
        return {}
    return _real_world_mapping(elements.items(_MAPPINGS)) | _contrast(elements)


def _real_world_mapping(mappings: list[Elements]) -> dict[str, Value]:
    """The first mapping. Later ones give other units, or another line for other stored values."""
    if not mappings:
        return {}
    lines = [(one.get("RealWorldValueSlope"), one.get("RealWorldValueIntercept") or 0.0) for one in mappings]
    starts = {one.get("RealWorldValueFirstValueMapped") for one in mappings}
    slope, intercept = lines[0]
    in_pieces = len(starts) > 1 and len(set(lines)) > 1
    if in_pieces or not (isinstance(slope, float) and slope and isinstance(intercept, float)):
        return {"RealWorldValueSlope": "not one line"}
    units = [code.text("CodeValue") for code in mappings[0].items("MeasurementUnitsCodeSequence")]
    return {
        "RealWorldValueSlope": slope,
        "RealWorldValueIntercept": intercept,
        "RealWorldValueUnits": units[0] if units else "",
    }


def _meanings(codes: list[Elements]) -> str:
    return " & ".join(code.text("CodeMeaning") for code in codes)


def _contrast(elements: Elements) -> dict[str, Value]:
    """An enhanced image numbers its agents, and each frame says which of them it was given."""
    agents, usages = elements.items(_AGENTS), elements.items(_USAGE)
    tags: dict[str, Value] = {
        "CodedContrastAgent": _meanings(agents),
        "CodedContrastRoute": _meanings(elements.items(_ROUTES) + elements.items(_AGENTS, _ROUTES)),
    }
    for agent in agents:
        tags[f"RouteOfContrastAgent{agent.get('ContrastBolusAgentNumber')}"] = _meanings(agent.items(_ROUTES))
    given = [one for one in usages if one.text("ContrastBolusAgentAdministered") == "YES"]
    if usages:
        tags["ContrastBolusAgentAdministered"] = "YES" if given else "NO"
        tags["ContrastAgentsGiven"] = "\\".join(str(one.get("ContrastBolusAgentNumber")) for one in given)
    return {name: value for name, value in tags.items() if value}
