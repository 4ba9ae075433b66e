"""Errors in a clinician's words. The commands' messages name settings and libraries, which the pages have none of."""

import re
from collections.abc import Mapping

_FAILURES = {
    r"refusal:|content_filter:": "The model declined to answer.",
    r"too_long:": "The question and its history are too long for this model.",
    r"(empty|unreadable|truncated):": "The model gave no usable answer.",
    r".*\bmax_(cost|calls)\b": "The spending limit is reached.",
    r".*(burned.?in|BurnedIn)": "This scan has text burnt into it, so it is not sent to an outside model.",
    r".*(_API_KEY|Authentication|\b40[13]\b)": "The model's provider does not accept the key.",
    r"stopped: .*cannot be written": "The answers cannot be stored. The disk may be full.",
    r"(error|stopped|\w+(Error|Exception)):|.*litellm": "The model did not answer.",
}
"""By how a question's error begins. The first that fits holds."""
_ADVICE = re.compile(r"\b(dataset|cases|model|llm|judge|columns)\.[\w.]+=|(?<![\w.])[a-z_]+=|\bmccot [a-z]+|\bdocs/")
"""Of the settings, only those of `image` have a control on both tabs."""
_IMAGE_SETTING = re.compile(r"(?:\ban )?\bimage\.(window|series|plane|frame|slices|region|magnification)\b(=)?")


def failure_in_words(error: str, names: Mapping[str, str] | None = None) -> str:
    """Of a question, or of a run that had to stop."""
    plain = in_words(error, names)
    if re.match(r"The (image|mask) .* (cannot be read|does not exist)", error):  # It may be called 401.png.
        return plain
    return next((words for pattern, words in _FAILURES.items() if re.match(pattern, error, re.DOTALL)), plain)


def in_words(message: str, names: Mapping[str, str] | None = None) -> str:
    """Without the advice on settings, and with `names` in place of the server's paths."""
    for path, name in sorted((names or {}).items(), key=lambda pair: -len(pair[0])):
        message = message.replace(f"{path}/", "").replace(path, name)
    message = _IMAGE_SETTING.sub(lambda found: f"the {found[1]}{' ' * bool(found[2])}", message)
    first, *rest = re.split(r"(?<=[.?]) +(?=[A-Z])|\n", message)
    first = re.sub(r"[:,] [^:,]*(\w=|docs/).*", ".", first) if _ADVICE.search(first) else first
    kept = [first, *(sentence.strip() for sentence in rest if not _ADVICE.search(sentence))]
    return re.sub(r"(^|\. )the\b", r"\1The", " ".join(kept))
