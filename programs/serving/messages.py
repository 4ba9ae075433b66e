"""Errors in a clinician's words. The commands' messages name settings and libraries, which the page has none of."""

import errno
import logging
import re
from collections.abc import Mapping

from backends.errors import UserError
from backends.redaction import describe_error

logger = logging.getLogger(__name__)

_ASK_ADMIN = "Tell whoever runs this page: the server's log has the cause."
_FAILURES = {
    r"refusal:|content_filter:": "The model declined to answer.",
    r"too_long:": "The question and its history are too long for this model. Shorten the history.",
    r"(empty|unreadable|truncated):": "The model gave no usable answer. Ask again, or reword the question.",
    r".*\bmax_(cost|calls)\b": f"The spending limit of this page is reached. {_ASK_ADMIN}",
    r".*(burned.?in|BurnedIn)": "This scan has text burnt into it, so it is not sent to an outside model.",
    r".*(_API_KEY|Authentication|\b40[13]\b)": f"The model's provider does not accept this page's key. {_ASK_ADMIN}",
    r"(error|stopped|\w+(Error|Exception)):|.*litellm": f"The model did not answer. Try again later. {_ASK_ADMIN}",
}
"""By how a question's error begins. The first that fits holds."""
_IMAGE_SETTING = re.compile(r"\bimage\.(window|series|plane|frame|slices|region|magnification)\b(=)?")
_SETTING = re.compile(r"\b(dataset|cases|model|llm|judge|columns)\.[\w.]+=|\b[a-z_]+=\S|\bmccot [a-z]+")


def failure_in_words(error: str, names: Mapping[str, str]) -> str:
    """Of a question, or of a run that had to stop."""
    for pattern, words in _FAILURES.items():
        if re.match(pattern, error, re.DOTALL):
            logger.warning("A question was not answered: %s", error)
            return words
    return in_words(error, names)


def error_in_words(error: Exception, names: Mapping[str, str]) -> str:
    if isinstance(error, UserError):
        return in_words(describe_error(error, 2000), names)
    logger.error("The page met a fault: %s: %s", type(error).__name__, describe_error(error))
    full = isinstance(error, OSError) and error.errno == errno.ENOSPC
    return f"{'The server has no room left on its disk' if full else 'Something went wrong'}. {_ASK_ADMIN}"


def in_words(message: str, names: Mapping[str, str]) -> str:
    """Without the advice on settings, and with `names` in place of the server's paths."""
    for path in sorted(names, key=len, reverse=True):
        message = message.replace(f"{path}/", "").replace(path, names[path])
    message = _IMAGE_SETTING.sub(lambda found: f"the {found[1]}{' ' * bool(found[2])}", message)
    first, *rest = re.split(r"(?<=[.?]) +(?=[A-Z])|\n", message)
    kept = " ".join([first, *(sentence.strip() for sentence in rest if not _SETTING.search(sentence))])
    return re.sub(r"(^|\. )the\b", r"\1The", _SETTING.sub(_without_name, kept))


def _without_name(setting: re.Match[str]) -> str:
    return "" if setting[1] else setting[0]
