"""Sorts a provider's errors into those worth another try, those that fail one call, and those that stop the run."""

import re
import time
from collections.abc import Collection
from email.utils import parsedate_to_datetime
from typing import Literal

from backends.routed import litellm

Fault = Literal["passing", "key", "quota", "daily", "model", "too_long", "content_filter", "rejected"]
LOGPROBS = {"logprobs", "top_logprobs"}

# OpenAI-compatible providers agree on status codes far less than on these words.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](balance|credits?|funds)|credit balance|arrearage|credits are depleted|free allocated quota|"
    r"spend(ing)?[_ ](cap|limit)|billing[_ ]hard[_ ]limit|reached your specified .{0,20}usage limits",
    re.I,
)
_QUOTA = re.compile(r"insufficient[_ ]quota|check your plan and billing", re.I)
_PER_DAY = re.compile(r"per[_ -]?day|\b[RT]PD\b|daily (quota|limit)", re.I)
_PER_MINUTE = re.compile(r"per[_ -]?(min|sec)|\b[RT]P[MS]\b|token-limit|throttl|allocated quota|dashscope|aliyun", re.I)
"""DashScope reports its limit on tokens a minute in the very words and code that OpenAI has for an empty account."""
_WAIT = re.compile(r"(?:retryDelay\W+|(?:retry|try again) (?:in|after) )(?:(\d+)m(?!s))?(\d+(?:\.\d+)?) ?(ms|s)", re.I)
_REFUSED = re.compile(
    r"unsupported|not (\w+ )?(support|allow|permit|accept)|unknown|unrecogni[sz]ed|unexpected|invalid|deprecated|"
    r"only|must be|should be|extra_forbidden",
    re.I,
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
    text = _text(error)
    if "input length exceeds the context" in text:  # Ollama's words, which LiteLLM reports as a failed connection.
        return "too_long"
    if not isinstance(status, int) or status >= 500 or status in (408, 409, 425):
        return "passing"
    if status == 429:
        return _limit_reached(error)
    if status == 402 or _NO_CREDIT.search(text) or _QUOTA.search(text):
        return "quota"
    if status < 400:
        return "passing"
    if isinstance(error, litellm().ContentPolicyViolationError) or _FILTERED.search(text):
        return "content_filter"
    if isinstance(error, litellm().ContextWindowExceededError) or _TOO_LONG.search(text):
        return "too_long"
    if status == 401 or _KEY.search(text):
        return "key"
    if status in (404, 410) or _MODEL.search(text):
        return "model"
    return "key" if status == 403 else "rejected"


def _limit_reached(error: Exception) -> Fault:
    """Talk of billing proves nothing. In doubt the call is tried again, and a lasting refusal stops the run later."""
    text = _text(error)
    if _NO_CREDIT.search(text):
        return "quota"
    if _PER_DAY.search(text) and _retry_hint(error) is None:
        return "daily"
    return "quota" if "insufficient_quota" in text and not _PER_MINUTE.search(text) else "passing"


def is_rate_limit(error: BaseException | None) -> bool:
    return getattr(error, "status_code", None) == 429


def may_be_billed(error: Exception) -> bool:
    """Whether the provider may have done the work, and only its reply was lost."""
    lost = re.search(
        r"disconnected|peer closed|reset by peer|invalid response|unable to get json", _causes(error), re.I
    )
    return isinstance(error, litellm().Timeout) or getattr(error, "status_code", None) in (504, 524) or bool(lost)


def refused_parameters(error: Exception, dispensable: Collection[str]) -> set[str]:
    """Those of `dispensable` that the provider does not take, or `max_tokens` if it has another name for that."""
    text = _text(error)
    if "top_logprobs" in text and "top_logprobs" in dispensable:
        return {"top_logprobs"}
    if "logprob" in text.lower():
        return LOGPROBS.intersection(dispensable)
    # The words are looked for in the message alone, since the type of nearly every such error is "invalid_request".
    if classify(error) != "rejected" or not _REFUSED.search(str(error).replace("invalid_request", "")):
        return set()
    if re.search(r"use \W?max_completion_tokens", text, re.I):
        return {"max_tokens"}
    return {name for name in dispensable if re.search(rf"\b{name}\b", text, re.I)}


def retry_after(error: BaseException | None) -> float:
    """The seconds that the provider asked for, or 0."""
    hint = _retry_hint(error)
    if hint is None:
        said = _WAIT.search(_text(error))
        return 60 * int(said[1] or 0) + float(said[2]) / (1000 if said[3].lower() == "ms" else 1) if said else 0.0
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


def _text(error: BaseException | None) -> str:
    return f"{error} {getattr(error, 'body', '')}"


def _causes(error: BaseException | None) -> str:
    chain: list[BaseException] = []
    while error and error not in chain:  # A chain can be a ring.
        chain.append(error)
        error = error.__cause__ or error.__context__
    return " ".join(map(str, chain))
