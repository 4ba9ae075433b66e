"""Sends one request through LiteLLM, and reads its response."""

import json
import math
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

from backends.calls import Reply, Token
from backends.prompting.answers import visible
from backends.redaction import redact, remember_key
from backends.routed import litellm
from backends.routed.prices import Prices

# OpenAI's client says this, quoting the reply, of content that is a list of parts.
warnings.filterwarnings("ignore", r"(?s)Pydantic serializer warnings.*field_name='content'", UserWarning)

# LiteLLM turns every finish_reason that it does not know into "stop".
_BROKEN_OFF = re.compile(
    r"error|abort|insufficient|cancel|interrupt|time_?out|fail|malformed|overload|incomplete", re.I
)
_AT_LIMIT = re.compile(r"length|max_(\w+_)?tokens|token_limit|repetition", re.I)


class BadResponse(Exception):
    """The provider took the request, and perhaps billed it, but gave no whole reply. It is worth another try."""

    def __init__(self, message: str, cost: float | None) -> None:
        super().__init__(message)
        self.cost = cost


class ImagesDropped(Exception):
    """LiteLLM took the images out, as it does for some models that it holds to be blind."""


def send(arguments: dict[str, Any], prices: Prices) -> Reply:
    """Raises BadResponse, ImagesDropped, or what LiteLLM raises."""
    sent: list[Any] = []
    body: dict[str, Any] = {}

    def watch(details: dict[str, Any]) -> None:
        """LiteLLM's own response has lost the provider's name for the model, and Ollama's log-probabilities."""
        remember_key(details.get("api_key"))
        sent.append((details.get("additional_args") or {}).get("complete_input_dict"))
        with suppress(ValueError, TypeError):
            raw = details.get("original_response")
            body.update(raw if isinstance(raw, dict) else json.loads(raw))  # type: ignore[arg-type]

    images = _images_in(arguments["messages"])
    try:
        response = litellm().completion(**arguments, logger_fn=watch)
    except Exception:
        if not body.get("choices") or body.get("error"):
            raise
        response = _mended(body)
    if sent and sent[0] and not all(_holds(sent[0], data) for data in images):
        raise ImagesDropped
    return _read(response, body, prices)


def _images_in(messages: list[dict[str, Any]]) -> list[str]:
    """A stretch of each one's base64."""
    parts = (part for message in messages if isinstance(message["content"], list) for part in message["content"])
    return [part["image_url"]["url"].partition(",")[2][:40] for part in parts if "image_url" in part]


def _holds(request: Any, text: str) -> bool:
    if isinstance(request, (dict, list)):
        return any(_holds(part, text) for part in (request.values() if isinstance(request, dict) else request))
    return text in str(request)


def _mended(body: dict[str, Any]) -> Any:
    """A completion that LiteLLM cannot read, as when its content is a list of parts. Thinking parts are left out."""
    try:
        choice = body["choices"][0]
        content, refusal = choice["message"]["content"], choice["message"].get("refusal")
        content = content if isinstance(content, list) else [content]
        parts = [{"text": part} if isinstance(part, str) else part for part in content]
        text = "".join(part["text"] for part in parts if part.get("type", "text") in ("text", "output_text"))
        refusal = refusal or "".join(part["refusal"] for part in parts if part.get("type") == "refusal")
        message = litellm().Message(text, provider_specific_fields={"refusal": refusal})
        mended = litellm().Choices(choice.get("finish_reason"), message=message, logprobs=choice.get("logprobs"))
        return litellm().ModelResponse(choices=[mended], usage=body.get("usage"))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise BadResponse(f"the response cannot be read: {json.dumps(body['choices'])[:200]}", None) from None


def _read(response: Any, body: dict[str, Any], prices: Prices) -> Reply:
    usage = response.get("usage") or litellm().Usage()
    given = usage.prompt_tokens or 0
    # Some count thinking only in the total.
    made = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - given)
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
    tokens = _tokens(getattr(choice.get("logprobs"), "content", None) or body.get("logprobs") or ())
    reply = Reply(
        text,
        input_tokens=given,
        output_tokens=made,
        truncated=choice.finish_reason == "length" or _AT_LIMIT.search(ending) is not None,
        confidence=math.exp(sum(token.logprob for token in tokens) / len(tokens)) if tokens else None,
        cost=cost,
        model=body.get("model") or body.get("modelVersion") or None,
        fingerprint=response.get("system_fingerprint"),
        tokens=tokens,
    )
    if choice.finish_reason == "content_filter":
        return replace(reply, outcome="content_filter")
    if not reply.truncated and (_BROKEN_OFF.search(ending) or details.get("error")):
        raise BadResponse(f"the provider broke its reply off (finish_reason {ending})", cost)
    refusal = (choice.message.get("provider_specific_fields") or {}).get("refusal") or choice.message.get("refusal")
    if refusal and not text:
        return replace(reply, text=redact(refusal), outcome="refusal")
    return reply if visible(text) else replace(reply, outcome="empty")


def _tokens(entries: Any) -> tuple[Token, ...]:
    """Empty if a key is among them, or if they lack a probability, as they do where a server's arithmetic overflows."""
    with suppress(KeyError, TypeError):
        tokens = tuple(
            Token(
                entry["token"],
                float(entry["logprob"]),
                {own["token"]: float(own["logprob"]) for own in map(dict, (entry.get("top_logprobs") or [])[::-1])},
            )
            for entry in map(dict, entries)
        )
        text = "".join(token.text for token in tokens)
        return tokens if redact(text) == text else ()
    return ()
