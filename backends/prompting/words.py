"""A text as words, so that two spellings of one thing are equal and nothing that carries meaning is lost."""

import re
import unicodedata

from backends.prompting.word_forms import NUMBERS, ROMAN, TENS, base_form

_ARTICLES = {"a", "an", "the", "的"}
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
"""Scripts that put no spaces between words. Each character counts as one."""
_LETTER = rf"[^\W\d_{_UNSPACED}]"
_ALNUM = rf"[^\W_{_UNSPACED}]"
LABELLED = set(
    "type subtype grade stage class group category zone level phase segment panel figure part label point option "
    "pattern factor nerve hepatitis vitamin influenza hemophilia immunoglobulin protein stanford pugh weber".split()
)
"""Nouns that a letter or a Roman numeral may follow as a name, as in "type A"."""
_AFTER_A_NAME = {"and", "or", "is", "to", "in", "of", "with", "than", "vs", "versus", "wave", "line", "band"}
_SIDES = "left|right|anterior|posterior|medial|lateral|proximal|distal|superior|inferior|top|bottom"
_CHARACTERS = str.maketrans(
    {"’": "'", "×": " x ", "→": " to ", "⁄": "/", "⩽": "≤", "⩾": "≥", "&": " and "} | dict.fromkeys("−‐‑‒–", "-")
)
_HAN_DIGITS = dict(zip("零一二三四五六七八九十两", map(str, (*range(11), 2)), strict=True))
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\bcan(?:'t|not)\b", "can not"),
        (r"n't\b", " not"),
        (r"\b(it|there|that)'s\b", r"\1 is"),
        (r"'", ""),
        (r"\bx[ -]ray", "xray"),
        (r"\b(non|hyper|hypo|iso|intra|inter|infra|supra|peri|retro|sub)[ -](?=[a-z]{3})", r"\1"),
        (r"\b([a-z]{1,3}|covid)-(?=\d)", r"\1"),  # Ki-67
        (r"(?<=\d)x(?=\.?\d)", " x "),
        (r"<=|\bat most(?= \d)", "≤"),
        (r">=|\bat least(?= \d)", "≥"),
        (r"\b(?:less|fewer|smaller) than(?= -?\.?\d)|小于(?= ?\d)", "<"),
        (r"\b(?:more|greater|larger) than(?= -?\.?\d)|大于(?= ?\d)", ">"),
        (r"\bminus (?=\d)", "-"),
        (r"\bper ?cent\b", "%"),
        (rf"(?<={_ALNUM}) ?\((\++|-)\)", r"\1;"),  # HER2 (+)
        (rf"(?<={_ALNUM}) (\++|-)(?= ?(?:[,;/.](?!\d)|$))", r"\1"),
        (r"(?<=\w)-(?=,? (?:and|or|to) \w+-\w)", ""),  # T1- or T2-weighted
        (r"(?<=[心肝脾肺肾胰])脏|(?<=[肺胸腹头颈脑])部", ""),  # Suffixes that most organs share.
    )
]
_TOKEN = re.compile(
    rf"""
      (?P<direction>\b(?:{_SIDES})[ -]+to[ -]+(?:{_SIDES})\b)
    | (?P<bound>[<>≤≥][ ]?)? (?P<minus>(?<!{_ALNUM})(?<![-%+])(?<!\d[ ])-)?
      (?P<number>[1-9]\d{{0,2}}(?:,\d{{3}})+(?!\d)(?:\.\d+)? | \d+(?:\.\d+)? | (?<!{_ALNUM})(?<![.)])\.\d+)
      (?P<suffix>/\d+(?![\d.]\d) | (?:st|nd|rd|th)\b | \++(?![\d+]))?
    | (?P<word>{_LETTER}{_ALNUM}*) (?P<sign>\++(?![\d+]) | -(?=[\s,;/.)]|$))?
    | [不没无未非]?[{_UNSPACED}]
    | \++(?![\d+]) | [%±↑↓♂♀] | (?<!\S)[<>≤≥](?=[ ]\w)(?<=\w[ ].)
    """,
    re.VERBOSE,
)
_NUMBER_WORD = re.compile(
    rf"\b(?:({'|'.join(TENS)})[ -](?=(?:{'|'.join(list(NUMBERS)[1:10])})\b))?({'|'.join(NUMBERS)})\b"
)
_NAMING_A = re.compile(r"(?<=[^\W\d_] )A(?= [a-z])")
"""A capital in the middle of a sentence is no article."""
_LONGEST_MARKER = 3


def words(text: str) -> list[str]:
    """Words without case, punctuation, articles or plural endings, and numbers in one spelling.

    Signs, bounds, the letter in "type A" and the direction in "left to right" are kept.
    """
    text = _plain(text)
    found: list[str] = []
    articles: list[str] = []
    for match in _TOKEN.finditer(text):
        word, previous = _spelled(match, text), found[-1] if found else ""
        names = previous in LABELLED and _follows_word(match, text)
        if word in _ARTICLES and not (word == "a" and (names or _stands_alone(match, text))):
            articles.append(word)
        else:
            found.append(ROMAN.get(word, word) if names or word in ("ii", "iii") else word)
    return found or articles or re.findall(r"\A\W*?(-)\W*\Z", text)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKD", text.translate(_CHARACTERS))
    text = re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+|[\u00ad\u200b-\u200f\u2060\ufeff*`]", "", text)
    text = unicodedata.normalize("NFC", text).translate(_CHARACTERS)
    text = _NAMING_A.sub("A;", re.sub(r"[^\S\n]+", " ", text)).casefold().strip()
    text = _NUMBER_WORD.sub(lambda match: str(NUMBERS.get(match[1], 0) + NUMBERS[match[2]]), text)
    text = re.sub(rf"(?<![十百])[{''.join(_HAN_DIGITS)}](?=个)", lambda match: _HAN_DIGITS[match[0]], text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _spelled(match: re.Match[str], text: str) -> str:
    if match["direction"]:
        return re.sub("[ -]+", "-", match["direction"])
    if number := match["number"]:
        whole, _, fraction = number.replace(",", "").partition(".")
        digits = f"{whole.lstrip('0') or 0}.{fraction.rstrip('0')}".rstrip(".")
        return f"{(match['bound'] or '').strip()}{match['minus'] or ''}{digits}{match['suffix'] or ''}"
    if word := match["word"]:
        # "CD4- cells" has a sign, and "lung- the left one" has a dash.
        marker = len(word) <= _LONGEST_MARKER or not word.isalpha() or word == "gram"
        dash = match["sign"] == "-" and not marker and text[match.end() : match.end() + 1].isspace()
        return base_form(word) + ("" if dash else match["sign"] or "")
    return match[0]


def _follows_word(match: re.Match[str], text: str) -> bool:
    return re.fullmatch(r"\w[ -]", text[max(match.start() - 2, 0) : match.start()]) is not None


def _stands_alone(match: re.Match[str], text: str) -> bool:
    """An article needs a noun after it."""
    following = re.match(r""" ["(<>.~]?(\w+)""", text[match.end() : match.end() + 40])
    return following is None or base_form(following[1]) in _AFTER_A_NAME
