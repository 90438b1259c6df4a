"""Whether a slice was taken with contrast in the blood."""

import re

from radharm.io.dicom.header import Tags, number, text

# What operators type for an unenhanced scan: one word, a negation in their language, or only a flush.
_NO_AGENT = re.compile(
    r"""
    NONE | N | NA | 0 | NATIV[EAO]? | NATIF | PLAIN | (UN|NON.?)ENHANCED
    | (NO|NON|WITHOUT|WO|OHNE|KEINE?|SANS|SIN|SENZA|SEM|ZONDER|GEEN)
      ([ _-]*(I\.?V\.?|KM|CM|MDC|PDC|[CK]ONTRAST[A-Z]*\b|INJECTION))*
    | (NORMAL\ )?SALINE(\ FLUSH)? | NACL
    """,
    re.VERBOSE,
)
_VASCULAR = re.compile(r"\bI\.?[VA]\b|VENOUS|ARTERIAL|VASCULAR")
# Routes into the gut, and agents that are only given that way.
_ENTERAL = re.compile(
    r"\b(ORAL|RECTAL|ENTERAL|ENEMA|P\.?O\b|PER OS|MOUTH|BARIUM|GASTRO|READI.?CAT|REDI.?CAT|VOLUMEN|E.?Z.?CAT)"
    r"|^(WATER|WASSER|EAU|H2O)$"
)
_BETWEEN_AGENTS = re.compile(r"[&+,;/\\]|\bAND\b")


def has_contrast(tags: Tags) -> str:
    """Return `yes` or `no`; or "" if the file has the contrast attributes but leaves them blank.

    Contrast that was only swallowed or given rectally enhances no tissue, and counts as none.
    """
    administered = text(tags, "ContrastBolusAgentAdministered").lower()
    if administered == "yes":
        given = text(tags, "ContrastAgentsGiven").split("\\")
        routes = [text(tags, f"RouteOfContrastAgent{agent}").upper() for agent in given]
        return "no" if all(map(_is_enteral, routes)) else "yes"
    if administered:
        return administered
    agent = (text(tags, "ContrastBolusAgent") or text(tags, "CodedContrastAgent")).upper()
    route = (text(tags, "ContrastBolusRoute") or text(tags, "CodedContrastRoute")).upper()
    parts = _agents_given(agent)
    if not parts:
        return "no"
    if _VASCULAR.search(route) or any(map(_VASCULAR.search, parts)):
        return "yes"
    if _is_enteral(route):
        return "no"
    named = [part for part in parts if re.search("[A-Z]{3}", part)]
    if named and all(map(_is_enteral, named)):
        return "no"
    volume = number(tags, "ContrastBolusVolume")
    if agent or volume:
        return "yes"
    # Anonymisers empty the agent's name, whereas a scan without contrast has no such attribute.
    if "ContrastBolusAgent" in tags and volume is None:
        return ""
    return "no"


def _agents_given(agent: str) -> list[str]:
    """Split the agent's text into its agents, and drop the parts that say that none was given."""
    agent = re.sub(r"\b(W/O|N/A)\b", "NO", agent)
    parts = [part.strip() for part in _BETWEEN_AGENTS.split(agent)]
    return [part for part in parts if not _NO_AGENT.fullmatch(part)]


def _is_enteral(words: str) -> bool:
    return bool(_ENTERAL.search(words)) and not _VASCULAR.search(words)
