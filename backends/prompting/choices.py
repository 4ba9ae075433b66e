"""Reads which option a reply chooses. What is not plain is left unread, and never guessed."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from backends.prompting.answers import find_answer
from backends.prompting.words import words

_ENDS = r"(?=[ \t]*(?:$|[.,;:!)\]。]|[-–—][ ]|\(|(?:is|because|since|as|or|and|seems|would)\b))"
_LETTER = re.compile(
    rf"""
      (?<!\w)[(\[]([A-Za-z])[)\]]
    | ^[ \t>#•-]*([A-Za-z])(?:[):]|\.(?![a-z]\.)(?!(?<=[A-Z]\.)[ ]?(?:coli|diff|aureus|pylori|albicans))|[ \t]*$)
    | ^[ \t]*([A-Z]){_ENDS}
    | (?<![\w(])([A-Z])\)
    | (?i:\b(?:option|choice|letter)[ ](?:is[ ])?)([A-Z]\b|[a-z]{_ENDS})
    | (?i:\b(?:answer(?:[ ]is|[ ]would[ ]be)?|choose|select|pick|go[ ]with|say|think|it[ ]is|it's|not):?[ ])
      ([A-Z]){_ENDS}
    | (?i:\banswer[ ]is[ ])([a-z])\.?$ | (?<=[.!?][ ])([A-Z])\.?$
    | [选是为][择项]?[ ]?([A-Z])(?![A-Za-z\d])(?=\W|$)
    """,
    re.VERBOSE | re.MULTILINE,
)
_FIRST_MARK = 0xF0000
"""While a reply is read, a character for private use stands for each option that it names."""
_MARK = "[\U000f0000-\U000f00ff]"
_FURTHER_LETTER = re.compile(rf"({_MARK}\.?[ ]?(?:,|/|&|,? ?or|,? ?and)[ ]?(?:maybe |possibly )?)([A-Za-z]){_ENDS}")
_SENTENCE_END = re.compile(r"[.!?;]\s|[。\n]")
_CLAUSE_END = re.compile(r"[,:]|\b(?:but|because|since|so)\b", re.IGNORECASE)
_DENIES = {"not", "no", "neither", "nor", "never", "without", "than", "instead", "unlike", "whether", "exclude"}
_DISMISSES = {"not", "wrong", "incorrect", "unlikely", "excluded", "ruled", "absent", "less"}
_DISMISSAL_WITHIN = 3
_ALSO_PARTICLES = (["yes"], ["no"], ["none"])


def read_choice(text: str, options: Mapping[str, str]) -> str | None:
    """The letter of the one option that `text` chooses, by letter or by its text. `options` has texts by letter."""
    answer = find_answer(text)
    if plain := _whole(text, options) or _whole(answer, options):
        return plain
    marked = _marked(unicodedata.normalize("NFKC", answer), options)
    sentences = [list(_affirmed(sentence, options)) for sentence in _SENTENCE_END.split(marked)]
    if len(sentences) == 2 and _whole(answer[3:], options):
        sentences = [sentences[0] + sentences[1]]  # A letter, perhaps with another option's text.
    chosen = {letter for sentence in sentences for letter in sentence}
    # A reply that opens with its choice may go on to discuss the others. One that lists them has not chosen.
    if re.match(rf"\W*?{_MARK}", marked) and sentences[0] and len(re.findall(rf"(?m)^\W*?{_MARK}", marked)) == 1:
        if not re.search(rf"\b(?:or|also|maybe|actually)\b.{{0,20}}{_MARK}", marked, re.IGNORECASE):
            chosen = set(sentences[0])
    return min(chosen) if len({options[letter] for letter in chosen}) == 1 else None


def _whole(text: str, options: Mapping[str, str]) -> str | None:
    """The option, if `text` is nothing but its letter, its text, or both."""
    if (bare := text.strip(" \t\n.()[]*\"'").upper()) in options:
        return bare
    stripped = text.strip()
    for letter, option in options.items():
        if stripped == f"({letter}) {option}".strip():
            return letter
    given = words(text)
    same = [letter for letter, option in options.items() if stripped == option] or [
        letter for letter, option in options.items() if given and words(option) == given
    ]
    return same[0] if len({options[letter] for letter in same}) == 1 else None


def _marked(text: str, options: Mapping[str, str]) -> str:
    """`text` with a mark for each letter, and for each option that it quotes: those may hold letters themselves."""
    marks = {letter: chr(_FIRST_MARK + at) for at, letter in enumerate(options)}
    text = re.sub(rf"{_MARK}|[*_`\"“”]", "", text)
    for letter in sorted(options, key=lambda letter: -len(options[letter])):
        option = options[letter].strip().rstrip(".")
        if re.search(r"\w\W+\w", option) and not any(_within(option, other) for other in options.values()):
            text = re.sub(rf"(?<![\w<>.-]){re.escape(option)}(?![\w+-])", marks[letter], text, flags=re.IGNORECASE)

    def mark(match: re.Match[str]) -> str:
        own = marks.get(match[match.lastindex or 0].upper(), " ")
        return "not " * match[0].lower().startswith("not") + own + "." * match[0].endswith(".")

    text = _LETTER.sub(mark, text)
    for _ in options:
        text = _FURTHER_LETTER.sub(lambda match: match[1] + marks.get(match[2].upper(), match[2]), text)
    return text


def _within(option: str, other: str) -> bool:
    inner, outer = (f" {' '.join(words(text))} " for text in (option, other))
    return inner != outer and inner in outer


def _affirmed(sentence: str, options: Mapping[str, str]) -> Iterator[str]:
    letters = list(options)
    for clause in _CLAUSE_END.split(sentence):
        tokens: list[str] = []
        for piece in re.split(f"({_MARK})", clause):
            tokens += [piece] if re.fullmatch(_MARK, piece) else _with_marks(words(piece), options)
        for at, token in enumerate(tokens):
            if re.fullmatch(_MARK, token):
                after = [word for word in tokens[at + 1 :] if word != token][:_DISMISSAL_WITHIN]
                dismissed = _DISMISSES & set(after) and after[0] in ("is", "are", "can", "does", "would", "seem")
                if not dismissed and not any(word in _DENIES or word[0] in "不没无未非" for word in tokens[:at]):
                    yield letters[ord(token) - _FIRST_MARK]


def _with_marks(tokens: list[str], options: Mapping[str, str]) -> list[str]:
    """The longest option first, so that "left lung" is not found again in "left lung and heart"."""
    for at, wanted in sorted(enumerate(map(words, options.values())), key=lambda option: -len(option[1])):
        # The "no" of "no idea" is no option, and neither is any "a".
        if not wanted or (tokens != wanted and (wanted in _ALSO_PARTICLES or re.fullmatch("[a-z]", "".join(wanted)))):
            continue
        start = 0
        while start <= len(tokens) - len(wanted):
            if tokens[start : start + len(wanted)] == wanted:
                tokens[start : start + len(wanted)] = [chr(_FIRST_MARK + at)]
            start += 1
    return tokens
