"""One request through LiteLLM, and what its response says."""

import json
import math
import os
import re
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.request import getproxies

from backends.calls import Reply
from backends.prompting import parsing
from backends.redaction import redact
from backends.routed.addresses import is_loopback, proxy_exemption
from backends.routed.catalogue import Prices
from backends.routed.library import litellm

# OpenAI's client says this, quoting the reply, of content that is a list of parts.
warnings.filterwarnings("ignore", r"(?s)Pydantic serializer warnings.*field_name='content'", UserWarning)

# LiteLLM turns every finish_reason that it does not know into "stop".
_BROKEN_OFF = re.compile(
    r"error|abort|insufficient|cancel|interrupt|time_?out|fail|malformed|overload|incomplete", re.I
)
_AT_LIMIT = re.compile(r"length|max_(\w+_)?tokens|token_limit|repetition", re.I)

_proxies_in_use: dict[str, str] = {}
_changing_proxies = threading.Lock()


class BadResponse(Exception):
    """The provider took the request, and perhaps billed it, but gave no whole reply. It is worth another try."""

    def __init__(self, message: str, cost: float | None) -> None:
        super().__init__(message)
        self.cost = cost


def exchange(arguments: dict[str, Any], prices: Prices) -> Reply:
    """Raises BadResponse, or what LiteLLM raises."""
    if is_loopback(address := arguments.get("api_base", "")):
        _go_direct(address)
    bodies: list[Any] = []
    try:
        response = litellm().completion(
            **arguments, logger_fn=lambda seen: bodies.append(seen.get("original_response"))
        )
    except Exception:
        if not (body := _completion_among(bodies)):
            raise
        response = _mended(body)
    return _read(response, prices)


def _go_direct(address: str) -> None:
    """LiteLLM has a client for each provider, and all that they share is the environment, which each reads once."""
    with _changing_proxies:
        os.environ.update(proxy_exemption(address))
        if (proxies := getproxies()) != _proxies_in_use:
            litellm().in_memory_llm_clients_cache.flush_cache()
            vars(litellm()).pop("module_level_client", None)
            _proxies_in_use.clear()
            _proxies_in_use.update(proxies)


def _completion_among(bodies: list[Any]) -> dict[str, Any] | None:
    for text in bodies:
        with suppress(ValueError, TypeError, AttributeError):
            if (body := json.loads(text)).get("choices") and not body.get("error"):
                return dict(body)
    return None


def _mended(body: dict[str, Any]) -> Any:
    """A completion that LiteLLM cannot read, as when its content is a list of parts. Thinking parts are left out."""
    try:
        choice = body["choices"][0]
        content, refusal = choice["message"]["content"], choice["message"].get("refusal")
        parts = [{"text": part} if isinstance(part, str) else part for part in _as_list(content)]
        text = "".join(part["text"] for part in parts if part.get("type", "text") in ("text", "output_text"))
        refusal = refusal or "".join(part["refusal"] for part in parts if part.get("type") == "refusal")
        message = litellm().Message(text, provider_specific_fields={"refusal": refusal})
        mended = litellm().Choices(choice.get("finish_reason"), message=message, logprobs=choice.get("logprobs"))
        return litellm().ModelResponse(choices=[mended], usage=body.get("usage"))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise BadResponse(f"the response cannot be read: {json.dumps(body['choices'])[:200]}", None) from None


def _as_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


def _read(response: Any, prices: Prices) -> Reply:
    usage = response.get("usage") or litellm().Usage()
    given = usage.prompt_tokens or 0
    made = max(
        usage.completion_tokens or 0, (usage.total_tokens or 0) - given
    )  # Some count thinking only in the total.
    thought = getattr(usage.completion_tokens_details, "reasoning_tokens", None) or 0
    choice = response.choices[0] if response.choices else None
    text = redact(choice and choice.message.content or "")
    cost = prices.of(given, made, thought)
    if not given or (text and not made):
        cost = 0.0 if prices.of(1, 1) == 0 else None
    if choice is None:
        raise BadResponse("the response holds no reply", cost)
    details = choice.get("provider_specific_fields") or {}
    ending = str(details.get("native_finish_reason") or choice.finish_reason)
    logprobs = [token.logprob for token in getattr(choice.get("logprobs"), "content", None) or ()]
    reply = Reply(
        text,
        input_tokens=given,
        output_tokens=made,
        truncated=choice.finish_reason == "length" or _AT_LIMIT.search(ending) is not None,
        confidence=math.exp(sum(logprobs) / len(logprobs)) if logprobs else None,
        cost=cost,
    )
    if choice.finish_reason == "content_filter":
        return replace(reply, outcome="content_filter")
    if not reply.truncated and (_BROKEN_OFF.search(ending) or details.get("error")):
        raise BadResponse(f"the provider broke its reply off (finish_reason {ending})", cost)
    refusal = (choice.message.get("provider_specific_fields") or {}).get("refusal") or choice.message.get("refusal")
    if refusal and not text:
        return replace(reply, text=redact(refusal), outcome="refusal")
    return reply if parsing.visible(text) else replace(reply, outcome="empty")
