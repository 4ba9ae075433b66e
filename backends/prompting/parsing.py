"""Reads a stage's outputs from a reply, as real models write it."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from backends.calls import Slot
from backends.prompting.answers import (
    FENCE,
    find_answer,
    holding,
    json_object,
    json_text,
    labels,
    unwrap,
    visible,
    wrapped,
)

_BULLET = re.compile(r"^\s*(?:[-•]|\*(?!\*)|\(?\d+[.):])\s+")
_NOT_NEEDED = re.compile(
    r"(?:(?:this (?:specialist|module) is )?not (?:needed|required|necessary|applicable|used|relevant)"
    r"|none(?: needed| required| assigned)?|no(?: specific)? tasks?(?: is| are)?(?: needed| required| assigned)?"
    r"|no need|n/?a|null|nothing|no|skip|unnecessary)"
    r"(?: (?:for|in|as|because|since|here|at)\b.*|\s*[.,;:(–—].*|\s+-.*)?|[-–—]*",
    re.IGNORECASE | re.DOTALL,
)
_REFUSAL = re.compile(
    r"\W*(?:(?:i(?:['’]m| am) (?:very |really )?sorry|sorry|i apologi[sz]e|unfortunately|as an ai[\w ]*)\W+(?:but )?)*"
    r"i(?: can(?:['’]t|not)| won['’]t| will not|(?:['’]m| am) (?:unable|not able) to) "
    r"(?:help|assist|comply|provide|analy[sz]e|interpret|diagnose|give|offer|answer|fulfil)",
    re.IGNORECASE,
)
_LONGEST_REFUSAL = 400
"""A longer reply that opens with a disclaimer goes on to answer."""
_GOES_ON = re.compile(
    r"\b(?:but|however|though|that said)\b[^.]*\b(?:likely|probably|appears?|looks?|seems?|suggests?|suggestive|"
    r"consistent|shows?|(?:this|it|there) is an?)\b|[.;:] +(?:it|this|the \w+) (?:is (?:most )?likely|appears|shows)\b",
    re.IGNORECASE,
)
_CANNOT = (
    r"(?:can(?:not|['’]t| not| neither)|could(?: not|n['’]t)|(?:unable|not able|(?:im|not )possible|hard|difficult"
    r"|no way|too (?:poor|low|blurry|blurred|dark|noisy|limited)|insufficient|inadequate"
    r"|(?:not|n['’]t) (?:clear |show )?(?:enough|sufficient|adequate)) to) (?:\w+ly )?(?:be )?(?:\w+ly )?"
)
_CANNOT_TELL = re.compile(
    rf"\b{_CANNOT}(?:determin|tell|say|assess|answer|conclud|judg|decid|know|evaluat|ascertain|confirm|verif|infer"
    r"|establish|sure|certain|comment|make (?:a|th)|provide an?|give an?|(?:identify|discern) (?:this|it|wh|the organ)"
    r"|(?:see|view|access) (?:the|an?y?|your) (?:image|picture|scan))"
    r"|\b(?:(?:do not|don['’]t) know|no idea|not (?:sure|certain|assessable|determinable|evaluable)|unsure|I abstain"
    r"|no image (?:was|is|has been) (?:provided|attached|given)|I lack)"
    r"|(?:\binsufficient|(?:\bnot|n['’]t) (?:\w+ )?(?:enough|sufficient)) (?:\w+ )?"
    r"(?:information|data|detail|context|evidence to)"
    r"|^(?:more|further|additional) \w+(?: \w+)? (?:is|are|would be) (?:needed|required)"
    r"|^I (?:would )?need (?:more|further|additional)|^I(?:['’]m| am) uncertain"
    r"|(?:\b(?:unknown|uncertain|indeterminate|undetermin\w+|inconclusive|equivocal|non-?diagnostic(?: \w+)?)"
    # "The lungs are not clear" is an answer.
    r"|(?:^|\b(?:it|this|that|answer)(?:['’]s| is| remains) )(?:unclear|not clear))"
    r"(?=\W*$| (?:from|if|whether|without|based))|不确定|不知道|不清楚|无法.{0,8}(?:确定|判断|回答)",
    re.IGNORECASE,
)
_PREAMBLE = re.compile(
    r"(?:i(?:['’]m| am) )?sorry|i apologi[sz]e|unfortunately|(?:based on|from|with|without|given|as an ai)\b|$"
    r"|(?:honestly|well|regrettably)$|(?:\w+ing|after|on|upon|in)\b.* (?:image|picture|scan|view|slice)s?(?: alone)?$"
    r"|(?:the|this) (?:image|picture|scan)(?: quality)? is (?:of |too |very )?(?:poor|low|blurr|dark|noisy|unclear)",
    re.IGNORECASE,
)
_OFFERS = re.compile(
    r"\b(?:likel[yi]|probabl|(?:best )?guess|suggest(?:s|ive)|consistent with|appears to|looks like|favou?rs?\b)"
    r"|\b(?:but|however|though)\b(?!,?[^.,]*\b(?:recommend|advis|consult|radiologist))"  # Advice is no answer.
    r"[^.]*\b(?:is|are|shows?|think|say|see)\b|(?:^|[.:] )(?:yes|no)(?:[,.]|$)",
    re.IGNORECASE,
)
_OTHER_LABELS = {"result": r"(?:final |overall )?(?:grade|score|rating|verdict)"}
"""What models write in place of an output's own label."""


def is_refusal(reply: str) -> bool:
    text = visible(reply)
    declined = _REFUSAL.match(text) if len(text) <= _LONGEST_REFUSAL else None
    return declined is not None and not _GOES_ON.search(text, declined.end())


def is_abstention(answer: str) -> bool:
    """Whether it opens by saying that it cannot tell, and offers no answer after all."""
    text = visible(answer)
    clauses = (own.strip(" *\"'") for own in re.split(r"[,.;!(\n，。—]| [-–] |\b(?:but|and|with|although)\b", text))
    first = next((own for own in clauses if _CANNOT_TELL.search(own) or not _PREAMBLE.match(own)), "")
    said = _CANNOT_TELL.search(first)
    return said is not None and not _OFFERS.search(text.partition(first)[2])


def read_prose(reply: str, label: str) -> str:
    """A stage's only output. Some models repeat its label."""
    if label.lower() == "answer":
        return find_answer(reply)
    text = visible(reply)
    return re.sub(rf"\A[*_#\s]*{re.escape(label)}[*_]*:[*_]*\s*(?=\S)", "", text, flags=re.IGNORECASE)


def read_form(reply: str, form: Sequence[Slot]) -> dict[str, Any]:
    """The outputs that can be read. One that is absent or unreadable is left out; "not needed" is None."""
    text = FENCE.sub("", visible(reply)).strip()
    labelled = _labelled_sections(text, form)
    # An object that a labelled reply merely quotes is not the reply.
    sections = labelled if form[-1].name in labelled else _json_sections(text, form) or labelled
    sections = sections or _unlabelled_sections(text, form)
    if form[-1].name == "answer" and "answer" not in sections and (boxed := wrapped(text)):
        sections["answer"] = boxed
    values: dict[str, Any] = {}
    for slot in form:
        with suppress(KeyError, ValueError):
            values[slot.name] = read_value(sections[slot.name], slot)
    return values


def read_value(text: str, slot: Slot) -> Any:
    """One output from the text under its label. Raises ValueError if it is unreadable."""
    if slot.kind == "list":
        lines = [line for line in text.splitlines() if line.strip()]
        listed = [line for line in lines if _BULLET.match(line)] or lines
        items = [unwrap(_BULLET.sub("", line)) for line in listed]
        return [] if len(items) == 1 and items[0].lower().rstrip(".") in ("none", "n/a") else items
    text = unwrap(text)
    if slot.kind == "optional":
        text = unwrap(re.sub(r"\A[-*\s]*task\**:\**", "", text, flags=re.IGNORECASE))
        return None if _NOT_NEEDED.fullmatch(unwrap(text.split("\n\n")[0]).strip("\"'[]()<>*")) else text
    if slot.kind == "choice":
        return _read_choice(text, slot.choices)
    if slot.name == "answer":
        text = find_answer(f"Answer: {text}")
    if not text:
        raise ValueError("empty")
    return text


def _read_choice(text: str, choices: tuple[str, ...]) -> str:
    text = unicodedata.normalize("NFKC", text)
    spellings = {choice.lower(): choice for choice in choices}
    if set(spellings) == {"yes", "no"}:
        spellings |= {"true": spellings["yes"], "false": spellings["no"]}
    options = "|".join(map(re.escape, spellings))
    # "4", "[4]", "4/4" and "4 - the same" are a 4. "40", "3.5", "3 or 4", "2/10" and "4 lesions" are not.
    scale = rf"(?:\s*(?:/|out of)\s*{re.escape(choices[-1])})?"
    rest = rf"(?:[ \t]*(?:$|\n|points?\b)|[\]*)\"'`]|[ \t]*[.,:;(–—-](?!\s*(?:\d|(?:{options})\b(?! [a-z]))))"
    if {"yes", "no"} <= set(spellings):  # "No lesion is seen" is a no.
        rest += r"|[ ](?!(?:or|and|idea|doubt|way|clue|comment|answer|information|image)\b)[a-z]"
    for candidate in (text, wrapped(text) or ""):
        if match := re.match(rf"[\s\[(*\"'`]*({options})(?:\.0)?{scale}(?:{rest})", candidate, re.IGNORECASE):
            return spellings[match[1].lower()]
    raise ValueError("not one of the choices")


def _spelling(slot: Slot) -> str:
    words = "[ _-]?".join(map(re.escape, re.split(r"[ _-]", slot.label)))
    return rf"(?:final |task for (?:the )?)?{words}(?: (?:module|specialist|expert))?(?:[ _]task)?"


def _json_sections(text: str, form: Sequence[Slot]) -> dict[str, str]:
    found = json_object(text)
    return {
        slot.name: json_text(value)
        for slot in form
        for spelling in (_OTHER_LABELS.get(slot.name), _spelling(slot), re.escape(slot.name))
        for key, value in found.items()
        if spelling and re.fullmatch(spelling, key, re.IGNORECASE)
    }


def _label(text: str, slot: Slot, last: bool) -> re.Match[str] | None:
    """A label opens a line, bare or under Markdown. The last output may also follow a sentence on its line."""
    found = labels(_spelling(slot), text, inline=last)
    if not found and slot.name in _OTHER_LABELS:
        found = labels(_OTHER_LABELS[slot.name], text, inline=last)
    return holding(found)


def _labelled_sections(text: str, form: Sequence[Slot]) -> dict[str, str]:
    marks = [(*found.span(), slot) for slot in form if (found := _label(text, slot, slot is form[-1]))]
    marks.sort(key=lambda mark: mark[0])
    ends = [start for start, _, _ in marks[1:]] + [len(text)]
    sections = {
        slot.name: re.split(rf"</{_spelling(slot)}>|\[\[ ## completed ## \]\]", text[begin:end], flags=re.I)[0]
        for (_, begin, slot), end in zip(marks, ends, strict=False)
    }
    # Reasoning often comes without its label.
    if marks and form[0].name not in sections and form[0].kind == "text" and text[: marks[0][0]].strip():
        sections[form[0].name] = text[: marks[0][0]]
    return sections


def _unlabelled_sections(text: str, form: Sequence[Slot]) -> dict[str, str]:
    return {form[0].name: text} if len(form) == 1 or (form[0].kind == "text" and text) else {}
