"""Finds the answer in a reply: after the thinking, inside its wrapping, and without the remarks around it."""

import json
import re
from typing import Any

_THINKING_TAGS = (
    (r"<(?:\w+:)?(?:think|thinking|thought)>", r"</(?:\w+:)?(?:think|thinking|thought)>"),
    (r"<unused94>", r"<unused95>"),  # MedGemma
    (r"<\|channel>", r"<channel\|>"),  # Gemma 4
    (r"<\|channel\|>analysis", r"<\|channel\|>final<\|message\|>|assistantfinal"),  # gpt-oss
    (r"\[think\]", r"\[/think\]"),  # Magistral
    (r"◁think▷", r"◁/think▷"),  # Kimi
    (r"<\|(?:begin_of_thought|start_thinking)\|>", r"<\|(?:end_of_thought|end_thinking)\|>"),
)
OPENS_THINKING, CLOSES_THINKING = (re.compile("|".join(tags), re.I) for tags in zip(*_THINKING_TAGS, strict=True))
_NOISE = re.compile(
    r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]|</s>|<eos>|<end_of_(?:turn|utterance)>|<turn\|>"
    r"|<\|(?:im_end|endoftext|eot_id|end|return|(?:begin|end)_of_solution|(?:start|end)_response)\|>",
    re.I,
)
FENCE = re.compile(r"^[ \t]*```[\w-]*[ \t]*$\n?", re.M)
_TAGGED = re.compile(r"<answer>(.*?)(?:</answer>|\Z)|<\|begin_of_box\|>(.*?)(?:<\|end_of_box\|>|\Z)", re.I | re.S)
_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_LATEX = [(re.compile(old), new) for old, new in (
    (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"\1/\2"),
    (r"\\leq?\b", "≤"),
    (r"\\geq?\b", "≥"),
    (r"\\times\b", "×"),
    (r"\\(?:text|math)[a-z]*\s*|[{}$^_]|\\(?=[%&])", ""),
    (r"(?:\\[ ,;:!]|[~ ])+", " "),
)]  # fmt: skip
_QUOTED = re.compile(r"""(?<!\w)(?:"(?=\S)[^"]*(?<=\S)"|“[^“”]*”|'(?=\w)[^'\n]*')(?!\w)""")
_ANSWER = r"(?:(?:the|my) )?(?:(?:final|correct|short|best)[ _])?answer|final response|(?:最终|正确)?答案"
_REASONS = r"rationale|reasoning|reason|explanation|justification|thinking|thoughts?|analysis|理由|解释|解析"
_REMARKS = rf"{_REASONS}|confidence(?: (?:level|score))?|certainty|probability|evidence|note|disclaimer|question|置信度"
_CONCLUSION = re.compile(
    r"(?:^|(?<=[.!?。，] )|(?<=[。，]))[*_ ]*(?:(?:so|thus|hence|therefore|in conclusion),? )?"
    r"(?:(?:the|my) (?:(?:final|correct|best) )?answer is\b|final answer [-–—] |(?:最终|正确)?答案[是为])[*_]*[:：]?",
    re.I | re.M,
)
_END_OF_REASONS = re.compile(rf"\b(?:answer|conclusion|assistant)[*_]*[:：][*_]*|</(?:{_REASONS})>", re.I)
_STUTTER = re.compile(r"\b(\w{1,20}: ?)\1+")
_PARAGRAPH_AFTER = re.compile(r"\A((?:\S+[ \t]+){0,3}\S*[^\s:：,])[ \t]*\n\s*\n(?![-*•\d]|however|but)(?=.{40})", re.I)
"""An answer of a few words, and then a paragraph that explains it."""


def visible(reply: str) -> str:
    """The reply without its thinking. Thinking that never ends leaves nothing."""
    after = CLOSES_THINKING.split(reply)[-1]
    return _NOISE.sub("", OPENS_THINKING.split(after)[0]).strip()


def find_answer(reply: str) -> str:
    """What the reply gives as its answer. Empty if it only thinks or reasons."""
    shown = visible(reply)
    text = FENCE.sub("", shown.replace("\r\n", "\n")).strip()
    text = _STUTTER.sub(r"\1", text)
    while (inner := _narrowed(text)) != text:
        text = inner
    as_written = (shown, text.replace("\n", "\r\n"))
    return next((own for own in as_written if own in shown and own.replace("\r\n", "\n") == text), text)


def has_concluded(reply: str, answer: str) -> bool:
    """Whether a reply that was cut off had declared `answer`, and gone on to something else."""
    shown = visible(reply)
    declared = _answer_label(shown) or wrapped(shown) or _CONCLUSION.search(shown) or re.search(r'"\w+"\s*:', shown)
    return bool(declared) and not re.sub(r"\W", "", shown).endswith(re.sub(r"\W", "", answer))


def _narrowed(text: str) -> str:
    if label := _answer_label(text):
        return _after(label, text)
    if (inner := wrapped(text)) is not None:
        return inner
    for key, value in json_object(text).items():
        if re.fullmatch(_ANSWER, key, re.I):
            return json_text(value).strip()
    if _opens_with(f"{_REASONS}|question|user|assistant|step 1", text) and (ends := _unquoted(_END_OF_REASONS, text)):
        return _after(ends[-1], text)
    if (shorter := _before_remarks(text)) != text:
        return shorter
    if conclusions := _unquoted(_CONCLUSION, text):
        return _after(conclusions[-1], text) or text
    return "" if _opens_with(_REASONS, text) else unwrap(FENCE.sub("", text))


def _after(label: re.Match[str], text: str) -> str:
    return _PARAGRAPH_AFTER.split(_before_remarks(text[label.end() :]))[:2][-1].strip()


def _answer_label(text: str) -> re.Match[str] | None:
    # A model that does not stop goes on to ask itself further questions.
    found = labels(_ANSWER, text)
    asks = [mark.start() for mark in labels("question", text) if found and mark.start() > found[0].start()]
    return holding([mark for mark in found if not asks or mark.start() < asks[0]])


def _before_remarks(text: str) -> str:
    text = re.split(rf"</(?:{_ANSWER})>|<\|end_of_box\|>", text, flags=re.I)[0].strip()
    remarks = labels(_REMARKS, text)
    return (text[: remarks[0].start()].rstrip(" \t\n([,;|") if remarks else "") or text


def _opens_with(label: str, text: str) -> bool:
    return any(not found.start() for found in labels(label, text))


def wrapped(text: str) -> str | None:
    """What the last answer tag or box holds."""
    if tagged := _TAGGED.findall(text):
        return "".join(tagged[-1]).strip()
    if not (boxed := _BOXED.findall(text)):
        return None
    inner: str = boxed[-1]
    for pattern, replacement in _LATEX:
        inner = pattern.sub(replacement, inner)
    return inner.strip()


def labels(label: str, text: str, inline: bool = True) -> list[re.Match[str]]:
    """Where `label`, a pattern, heads something: at the start of a line or, if `inline`, of a sentence."""
    opening = r"^[ \t>#*_•-]{0,40}(?:\d+[.)][ \t*_]*)?" + r"|(?P<inline>(?<=[.!?,;|] )|(?<=[。(\[]))[*_]{0,3}" * inline
    pattern = (
        rf"(?:{opening})(?:{label})[*_ ]*[:：](?:[*_]+(?=\s|$))?|^[ \t]*(?:#+[ \t*]*|\*\*)(?:{label})[* \t]*$"
        rf"|<(?:{label})>|^\[(?:{label})\]:?|\[\[ ## (?:{label}) ## \]\]"
    )
    return _unquoted(re.compile(pattern, re.I | re.M), text)


def holding(found: list[re.Match[str]]) -> re.Match[str] | None:
    """The use of a label that counts. Models mention a label while they reason, so among equals it is the last."""

    def rank(mark: re.Match[str]) -> tuple[bool, bool, bool, int]:
        cited = mark[0].lstrip().startswith(">")
        return not cited, "final" in mark[0].lower(), mark.groupdict().get("inline") is None, mark.start()

    return max(found, key=rank, default=None)


def _unquoted(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    return list(pattern.finditer(_QUOTED.sub(lambda quote: '"' * len(quote[0]), text)))


def json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text[text.index("{") : text.rindex("}") + 1], strict=False))
    except (ValueError, RecursionError):
        return {}


def json_text(value: Any) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)


def unwrap(text: str) -> str:
    """Without Markdown's emphasis around the whole, or a rule below it."""
    text = re.sub(r"\n[ \t]*(?:---+|\*\*\*+)\Z", "", text.strip()).strip()
    if emphasised := re.fullmatch(r"(\*\*|__|`|\*)([^*`]+)\1(\.?)", text):
        return emphasised[2].strip() + emphasised[3]
    return text.strip("*").strip() if text.count("**") == 1 else text
