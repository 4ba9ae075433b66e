"""Reads a stage's outputs from a reply, as real models write it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from backends.calls import Slot

_THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z", re.DOTALL | re.IGNORECASE)
_FENCE = re.compile(r"^[ \t]*```[\w-]*[ \t]*$\n?", re.MULTILINE)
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


def visible(reply: str) -> str:
    """The reply without its thinking block."""
    return _THINKING.sub("", reply).strip()


def is_refusal(reply: str) -> bool:
    text = visible(reply)
    return len(text) <= _LONGEST_REFUSAL and _REFUSAL.match(text) is not None


def read_prose(reply: str, label: str) -> str:
    """A stage's only output. Some models repeat its label."""
    text = visible(reply)
    return re.sub(rf"\A[*_#\s]*{re.escape(label)}[*_]*:[*_]*\s*(?=\S)", "", text, flags=re.IGNORECASE)


def read_form(reply: str, form: Sequence[Slot]) -> dict[str, Any]:
    """The outputs that can be read. One that is absent or unreadable is left out; "not needed" is None."""
    text = _FENCE.sub("", visible(reply)).strip()
    sections = _json_sections(text, form) or _labelled_sections(text, form)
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
        items = [_unwrap(_BULLET.sub("", line)) for line in listed]
        return [] if len(items) == 1 and items[0].lower().rstrip(".") in ("none", "n/a") else items
    text = _unwrap(text)
    if slot.kind == "optional":
        text = _unwrap(re.sub(r"\A[-*\s]*task\**:\**", "", text, flags=re.IGNORECASE))
        return None if _NOT_NEEDED.fullmatch(_unwrap(text.split("\n\n")[0]).strip("\"'[]()<>*")) else text
    if slot.kind == "choice":
        return _read_choice(text, slot.choices)
    if not text:
        raise ValueError("empty")
    return text


def _read_choice(text: str, choices: tuple[str, ...]) -> str:
    spellings = {choice.lower(): choice for choice in choices}
    if set(spellings) == {"yes", "no"}:
        spellings |= {"true": spellings["yes"], "false": spellings["no"]}
    options = "|".join(map(re.escape, spellings))
    # "4", "[4]", "4/4" and "4 - the same" are a 4. "40", "3.5", "3 or 4", "2/10" and "4 lesions" are not.
    scale = rf"(?:\s*(?:/|out of)\s*{re.escape(choices[-1])})?"
    rest = rf"(?:[ \t]*(?:$|\n|points?\b)|[\]*)\"'`]|[ \t]*[.,:;(–—-](?!\s*(?:\d|(?:{options})\b)))"
    if match := re.match(rf"[\s\[(*\"'`]*({options})(?:\.0)?{scale}{rest}", text, re.IGNORECASE):
        return spellings[match[1].lower()]
    raise ValueError("not one of the choices")


def _unwrap(text: str) -> str:
    text = re.sub(r"\n\s*(?:---+|\*\*\*+)\s*\Z", "", text.strip()).strip()
    wrapped = re.fullmatch(r"(\*\*|__|`|\*)([^*`]+)\1(\.?)", text)
    if wrapped:
        return wrapped[2].strip() + wrapped[3]
    return text.strip("*").strip() if text.count("**") == 1 else text


def _spelling(slot: Slot) -> str:
    words = "[ _-]?".join(map(re.escape, re.split(r"[ _-]", slot.label)))
    return rf"(?:final |task for (?:the )?)?{words}(?: (?:module|specialist|expert))?(?:[ _]task)?"


def _json_sections(text: str, form: Sequence[Slot]) -> dict[str, str]:
    try:
        found = json.loads(text[text.index("{") : text.rindex("}") + 1], strict=False)
    except (ValueError, RecursionError):
        return {}
    sections = {}
    for slot in form:
        for key, value in found.items():
            if key == slot.name or re.fullmatch(_spelling(slot), key, re.IGNORECASE):
                sections[slot.name] = "\n".join(map(str, value)) if isinstance(value, list) else str(value)
    return sections


def _labelled_sections(text: str, form: Sequence[Slot]) -> dict[str, str]:
    marks = []
    for slot in form:
        label = _spelling(slot)
        # A label opens a line, bare or under Markdown. The last output may also follow a sentence on its line.
        opening = r"^[ \t>#*_•-]*(?:\d+[.)][ \t*_]*)?" + (r"|(?<=[.!?] )[*_]*" if slot is form[-1] else "")
        pattern = (
            rf"(?:{opening}){label}[*_ ]*[:：](?:[*_]+(?=\s|$))?"
            rf"|^[ \t]*(?:#+[ \t*]*|\*\*){label}[* \t]*$|<{label}>|\[\[ ## {label} ## \]\]"
        )
        # Models mention a label while they reason, so its last use holds.
        if found := list(re.finditer(pattern, text, re.IGNORECASE | re.MULTILINE)):
            marks.append((found[-1].start(), found[-1].end(), slot))
    marks.sort(key=lambda mark: mark[0])
    ends = [start for start, _, _ in marks[1:]] + [len(text)]
    sections = {
        slot.name: re.sub(rf"</{_spelling(slot)}>|\[\[ ## completed ## \]\]", "", text[begin:end], flags=re.IGNORECASE)
        for (_, begin, slot), end in zip(marks, ends, strict=False)
    }
    # Reasoning often comes without its label.
    preamble = text[: marks[0][0]] if marks else text
    if form[0].name not in sections and (len(form) == 1 or (form[0].kind == "text" and preamble.strip())):
        sections[form[0].name] = preamble
    return sections
