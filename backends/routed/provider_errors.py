"""Sorts a provider's errors into those worth another try, those that fail one call, and those that stop the run."""

import re
import time
from email.utils import parsedate_to_datetime
from typing import Literal

import litellm

Fault = Literal["passing", "key", "quota", "model", "too_long", "content_filter", "rejected"]

# OpenAI-compatible providers agree on status codes far less than on these words.
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits?|funds)|credit balance|arrearage|check your plan and billing", re.I
)
_KEY = re.compile(r"invalid[_ -](x-)?api[_ -]?key|incorrect api key|api key not valid", re.I)
_MODEL = re.compile(
    r"model[_ ]not[_ ](found|exist)|model_decommissioned|"
    r"\bmodel\b.{0,80}(does not exist|(been|is|was) (deprecated|retired|decommissioned|shut down)|"
    r"no longer (available|supported))",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[_ ](length|window|size)|maximum model length|prompt is too long|range of input length", re.I
)
_FILTERED = re.compile(
    r"content[_ ](filter|policy|management policy)|data_?inspection_?failed|content exists risk", re.I
)


def classify(error: Exception) -> Fault:
    status = getattr(error, "status_code", None)
    text = f"{error} {getattr(error, 'body', '')}"
    if not isinstance(status, int) or status >= 500 or status in (408, 409, 425):
        return "passing"
    if status == 429 and _retry_hint(error) is not None and "insufficient_quota" not in text:
        return "passing"  # Some providers word a limit per minute like a spent quota.
    if status == 402 or _QUOTA.search(text):
        return "quota"
    if status == 429 or status < 400:
        return "passing"
    if isinstance(error, litellm.ContentPolicyViolationError) or _FILTERED.search(text):
        return "content_filter"
    if isinstance(error, litellm.ContextWindowExceededError) or _TOO_LONG.search(text):
        return "too_long"
    if status == 401 or _KEY.search(text):
        return "key"
    if status in (404, 410) or _MODEL.search(text):
        return "model"
    return "key" if status == 403 else "rejected"


def retry_after(error: BaseException | None) -> float:
    """The seconds that the provider asked for, or 0."""
    hint = _retry_hint(error)
    if hint is None:
        return 0.0
    try:
        seconds = (
            float(hint) if re.fullmatch(r"\d+(\.\d+)?", hint) else parsedate_to_datetime(hint).timestamp() - time.time()
        )
    except ValueError:
        return 0.0
    return max(0.0, seconds)


def _retry_hint(error: BaseException | None) -> str | None:
    response = getattr(error, "response", None)
    for headers in (getattr(error, "litellm_response_headers", None), getattr(response, "headers", None)):
        for name, value in dict(headers or {}).items():
            if name.lower() == "retry-after":
                return str(value).strip()
    return None
