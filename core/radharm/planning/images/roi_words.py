"""What an ROI's name says, as clinics type it: by AAPM TG-263 or freely, in the common languages."""

import re
import unicodedata

# All patterns are for words in lower case and without accents.
_TUMOUR = re.compile(
    r"(gtv|tu|tumou?r(e|al)?|tumeur|l(e|a|ae)sion|lesione|lesao|laesie|mass[ae]?|masa|neoplas(m|ia|ie)|cancer"
    r"|[ck]ar[cz]inom[ae]?|nodul[eo]|rundherd|guz|nador|kasvain|опухоль|肿瘤|腫瘍|腫瘤|病灶|病変|종양)"
    r"(p|t|nx|prim|primary|tumou?r)?"
    r"|(primary|primar|primaer)(tumou?r|gtv)|primary|primarius"
)
_SAYS_NO_MORE = re.compile(
    r"p|t|nx|prim(ary|ar|aer|aire|ario|aria|itif|itivo)?|main|gross|whole|volume|vol|1"
    # A prescribed dose, in Gy or cGy. A lower number may count lesions, or be a PET threshold.
    r"|c?gy|(5[4-9]|[67]\d|80)(\.\d+)?|[2-8]\d\d[05]"
)
#: Beside a word for the tumour, these name nodes, a margin, a part of it, or what it was taken out of.
_OTHER_STRUCTURE = re.compile(
    r"n|nd|ln|lk|lnn|lap|adp|rpn|ggl?|nodes?|nodal|l[yi]m(ph|f)\w*|linf\w*|gangli\w*|adeno?pat\w*|klier(en)?"
    r"|\w*淋巴\w*|m|mets?|meta|metasta\w*|[cpi]tv|prv|mm|cm|margin|marge|margen|saum|ring|shell|exp\w*|peri\w*"
    r"|sb|bed|bett|lit|lecho|letto|leito|cavity|o?edem[ae]?|odem|ne[ck]ro\w*|core|boost|thromb\w*"
    r"|minus|sub|without|ohne|sans|sin|senza|excl\w*|no|non|not|old|alt|z+|opt|eval|avoid|body|muscle|fat"
)
#: In TG-263, `Lungs-GTV` is the lungs without the tumour.
_SUBTRACTED = re.compile(
    r"\+|^(lungs?|liver|brain|breast|body)\w*\s*-|(?<![^\W_])(?!prim)[^\W\d_]{4,}(_[lr])?\s*-\s*gtv"
)
_IMAGE = r"(?:ct|pet|pt|mri?|adc|dwi|flair|tdm|tep|irm|mrt)"
_IMAGE_WORDS = re.compile(rf"(?:(?<![^\W_])|(?<=gtv))(?:{_IMAGE}\d?)+(?![^\W_])")
#: Without a word for the tumour, `T1` may be a vertebra.
_WEIGHTINGS = re.compile(r"(?<![^\W_])t[12](w|c|ce|fs)?(?![^\W_])")
_NAMELESS = re.compile(r"(roi|voi|label|region|mask|seg|segment|segmentation|contour)? ?\d*")
_SAME_WORD = {
    "tumour": "tumor",
    **dict.fromkeys(("l", "lt", "li", "links", "gauche", "izq", "sx"), "left"),
    **dict.fromkeys(("r", "rt", "re", "rechts", "droit", "der", "dx"), "right"),
}


def _plain(name: str) -> str:
    """A name in lower case and without accents, with a space where a capital starts a word."""
    letters = "".join(one for one in unicodedata.normalize("NFKD", name) if not unicodedata.combining(one))
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFC", letters)).casefold()


def _words(name: str) -> list[str]:
    """A name's words and numbers, without those that only say which image it was drawn on."""
    text = _plain(name)
    # `GTV_CT1` is drawn on the first CT, but `GTV_CT2` on another than that.
    text = _IMAGE_WORDS.sub(lambda found: " " + " ".join(re.findall(r"[2-9]", found[0])), text)
    if any(map(_TUMOUR.fullmatch, re.findall(r"[^\W\d_]+", text))):
        text = _WEIGHTINGS.sub(" ", text)
    words = re.findall(r"[^\W\d_]+|\d+(?:\.\d+)?|[+<>%]", text)
    return [word.lstrip("0") or "0" if word.isdecimal() else _SAME_WORD.get(word, word) for word in words]


def may_be_tumour(name: str) -> bool:
    """Whether a name has a word for a tumour, and none for nodes, a margin or a part."""
    words = _words(name)
    is_other = _SUBTRACTED.search(_plain(name)) or any(map(_OTHER_STRUCTURE.fullmatch, words))
    return any(map(_TUMOUR.fullmatch, words)) and not is_other


def is_primary(name: str) -> bool:
    """Whether a name says that it is the tumour, and no more."""
    words = _words(name)
    return may_be_tumour(name) and all(
        _SAYS_NO_MORE.fullmatch(one) or _TUMOUR.fullmatch(one) for one in words
    )


def says_nothing(name: str) -> bool:
    """Whether a name is one that a program gives, such as `label_1`."""
    return bool(_NAMELESS.fullmatch(" ".join(_words(name))))


def spelling(name: str) -> str:
    """The form that all spellings of one name share. Numbers stay apart, so that `1_2` is not `12`."""
    words = sorted(_words(name), key=lambda word: word in ("left", "right"))
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words)) or name.casefold()
