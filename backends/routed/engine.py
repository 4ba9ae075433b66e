"""The DSPy engine for hosted and served models, through LiteLLM."""

import base64
import io
import logging
import math
import os
import re
import threading
from dataclasses import replace
from functools import lru_cache
from typing import Any

import litellm
import tenacity
from PIL import Image

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Picture, Reply
from backends.engine import Engine
from backends.errors import CallFailed, PromptTooLong, StopRun, UserError
from backends.prompting import parsing
from backends.redaction import describe_error, redact
from backends.routed.addresses import host_of, is_loopback
from backends.routed.provider_errors import classify, retry_after
from backends.routed.settings import RoutedSettings
from backends.routed.throttle import throttle_of

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True
logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # It logs providers' errors unredacted.

_LOST_CALLS_TO_STOP = 10
"""This many calls in a row that used up their tries, with no reply in between, mean that the provider is down."""
_CALLS_BEFORE_FIRST_REPLY = 2
_MOST_IMAGE_BYTES = 3_500_000
"""Providers' limits start at 5 MB, counted in base64."""
_MOST_TOKENS_PER_IMAGE = 6_000


class RoutedEngine(Engine):
    def __init__(self, settings: RoutedSettings, cache: ReplyCache | None, budget: Budget) -> None:
        self.settings = settings
        self.provider = provider_of(settings)
        self.address = settings.api_base or _address_from_environment(self.provider)
        """None for the provider's own servers."""
        if self.address and not re.match(r"https?://[^/@\s]+(/|$)", self.address):
            raise UserError(
                f"{settings.setting}.api_base must look like http://127.0.0.1:8000/v1, with no login in it."
            )
        if self.provider == "hosted_vllm" and not self.address:
            raise UserError(
                f"{settings.name} needs its server's address: {settings.setting}.api_base=http://127.0.0.1:8000/v1"
            )
        identity = {"name": settings.name, "api_base": self.address, "seed": settings.seed, "params": settings.params}
        super().__init__(identity | settings.additions(), cache, budget)
        self._throttle = throttle_of(self.provider, self.address, budget)
        self._throttle.tighten(settings.rpm, settings.max_in_flight)
        self._prices = _prices(settings)
        self._placeholder_key = {"api_key": "none"} if self._missing_keys() and self.address else {}
        self._gives_logprobs = True
        self._lost_in_a_row = 0
        self._proven = False
        self._probes = threading.Semaphore(_CALLS_BEFORE_FIRST_REPLY)

    @property
    def destination(self) -> str | None:
        if not self.address:
            return f"the provider {self.provider}"
        return None if is_loopback(self.address) else host_of(self.address)

    def check_key(self) -> None:
        missing = self._missing_keys()
        if missing and (self.settings.always_needs_key or not self.address):
            raise UserError(
                f"{self.settings.setting} is {self.settings.name}, which needs {' or '.join(missing)}. "
                f"Set it in the environment: export {missing[0]}=..."
            )

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._prices and input_tokens * self._prices[0] + output_tokens * self._prices[1]

    def most_cost(self, call: Call) -> float:
        text = sum(len(turn.text.encode()) + 8 for turn in call.turns)  # No token is shorter than a byte.
        return self.price(text + _MOST_TOKENS_PER_IMAGE * len(call.pictures), call.max_tokens) or 0.0

    def generate(self, call: Call) -> Reply:
        backoff = tenacity.wait_exponential(self.settings.backoff) + tenacity.wait_random(0, self.settings.backoff)

        def pause(state: tenacity.RetryCallState) -> float:
            asked = retry_after(state.outcome.exception() if state.outcome else None)
            return min(max(asked, backoff(state)), self.settings.max_wait)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            stop=tenacity.stop_after_attempt(self.settings.retries + 1),
            wait=pause,
            sleep=self.sleep,
            reraise=True,
        )
        try:
            return retrying(self._attempt, call)
        except (StopRun, CallFailed):
            raise
        except Exception as error:
            self._lost_in_a_row += 1
            detail = describe_error(error)
            if self._lost_in_a_row >= _LOST_CALLS_TO_STOP:
                raise self.stop(
                    f"{self.settings.name} is not answering ({detail}). Check {self.settings.setting}.api_base and the "
                    f"provider's status, or lower concurrency or {self.settings.setting}.rpm."
                ) from None
            raise CallFailed("error", f"no reply after {self.settings.retries + 1} tries: {detail}") from None

    def _attempt(self, call: Call) -> Reply:
        """Until the provider has answered once, few calls go out, so that a bad key is not tried 64 times."""
        if not self._proven:
            with self._probes:
                if not self._proven:
                    return self._request(call)
        return self._request(call)

    def _request(self, call: Call) -> Reply:
        logprobs = call.wants_confidence and self._gives_logprobs
        try:
            with self._throttle.turn():
                self.check_running()
                reply = self._read(
                    litellm.completion(**self.arguments(call), **({"logprobs": True} if logprobs else {}))
                )
        except StopRun:
            raise
        except Exception as error:
            if logprobs and "logprob" in str(error).lower():
                self._gives_logprobs = False
                return self._request(call)
            if _is_passing(error):
                raise
            raise self._verdict(error) from None
        self._lost_in_a_row = 0
        if not self._proven:
            self._proven = True
            self._probes.release(10_000)
        return reply

    def arguments(self, call: Call) -> dict[str, Any]:
        """The call as LiteLLM takes it."""
        messages: list[dict[str, Any]] = []
        for turn in call.turns:
            images = [{"type": "image_url", "image_url": {"url": _url(picture)}} for picture in turn.pictures]
            content = [*images, {"type": "text", "text": turn.text}] if images else turn.text
            messages.append({"role": turn.role, "content": content})
        arguments = {
            "model": self.settings.name,
            "messages": messages,
            "max_tokens": call.max_tokens,
            "temperature": call.temperature,
            "seed": call.seed if call.seed is not None or call.temperature else self.settings.seed,
            "api_base": self.address,
            "timeout": self.settings.timeout,
            "max_retries": 0,
            "drop_params": True,
            **self._placeholder_key,
            **self.settings.params,
        }
        return {name: value for name, value in arguments.items() if value is not None}

    def _read(self, response: Any) -> Reply:
        choice = response.choices[0]
        refusal = (choice.message.get("provider_specific_fields") or {}).get("refusal") or choice.message.get("refusal")
        text = redact(choice.message.content or "")
        usage = response.get("usage")
        tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        logprobs = [token.logprob for token in getattr(choice.get("logprobs"), "content", None) or ()]
        reply = Reply(
            text,
            input_tokens=tokens[0],
            output_tokens=tokens[1],
            truncated=choice.finish_reason == "length",
            confidence=math.exp(sum(logprobs) / len(logprobs)) if logprobs else None,
            cost=self.price(*tokens) if any(tokens) or not text else None,
        )
        if choice.finish_reason == "content_filter":
            return replace(reply, outcome="content_filter")
        if refusal and not text:
            return replace(reply, text=redact(refusal), outcome="refusal")
        return reply if parsing.visible(text) else replace(reply, outcome="empty")

    def _verdict(self, error: Exception) -> Exception:
        name, setting, detail = self.settings.name, self.settings.setting, describe_error(error)
        match classify(error):
            case "key":
                variable = f"{self.provider.upper()}_API_KEY"
                return self.stop(
                    f"The key for {name} was rejected. Set a valid one in {variable}. The provider said: {detail}"
                )
            case "quota":
                return self.stop(
                    f"The quota or credit for {name} is used up. Top it up, then repeat the command. The provider "
                    f"said: {detail}"
                )
            case "model":
                return self.stop(
                    f"The model {name} was not found; it may be retired, or {setting}.api_base may lack its /v1. "
                    f"Choose another with {setting}=api {setting}.name=PROVIDER/MODEL. The provider said: {detail}"
                )
            case "too_long":
                return PromptTooLong(detail)
            case "content_filter":
                return CallFailed("content_filter", detail)
        return CallFailed("error", detail)

    def _missing_keys(self) -> list[str]:
        missing: list[str] = litellm.validate_environment(self.settings.name)["missing_keys"]
        variable = f"{self.provider.upper()}_API_KEY"
        blank = [variable] if os.environ.get(variable) == "" else []
        return [name for name in missing if not name.endswith("_BASE")] or blank


def provider_of(settings: RoutedSettings) -> str:
    prefix = settings.name.partition("/")[0]
    if "/" in settings.name and prefix in litellm.provider_list:
        return prefix
    if known := litellm.model_cost.get(settings.name):
        return str(known["litellm_provider"])
    raise UserError(
        f"{settings.setting}.name={settings.name} names no provider. Write it as LiteLLM does, such as "
        f"openai/gpt-4o, or hosted_vllm/{settings.name} for your own server."
    )


def _address_from_environment(provider: str) -> str | None:
    """LiteLLM reads these variables too, so they count when telling servers apart."""
    names = (f"{provider.upper()}_BASE_URL", f"{provider.upper()}_API_BASE")
    default = "http://localhost:11434" if provider.startswith("ollama") else None
    return next((os.environ[name] for name in names if os.environ.get(name)), default)


def _prices(settings: RoutedSettings) -> tuple[float, float] | None:
    """Dollars for an input and an output token. LiteLLM's own look-up gives zero for a model that it does not list."""
    if settings.input_price is not None and settings.output_price is not None:
        return settings.input_price / 1e6, settings.output_price / 1e6
    provider, _, bare = settings.name.partition("/")
    listed = litellm.model_cost.get(settings.name)
    if not listed and litellm.model_cost.get(bare, {}).get("litellm_provider") == provider:
        listed = litellm.model_cost[bare]
    if listed and listed.get("input_cost_per_token") is not None and listed.get("output_cost_per_token") is not None:
        return listed["input_cost_per_token"], listed["output_cost_per_token"]
    return None


def _is_passing(error: BaseException) -> bool:
    return (
        isinstance(error, Exception) and not isinstance(error, (StopRun, CallFailed)) and classify(error) == "passing"
    )


def _url(picture: Picture) -> str:
    if len(picture.data) * 3 // 4 > _MOST_IMAGE_BYTES:
        picture = _compressed(picture)
    return f"data:{picture.media_type};base64,{picture.data}"


@lru_cache(maxsize=4)
def _compressed(picture: Picture) -> Picture:
    image = Image.open(io.BytesIO(picture.to_bytes()))
    while True:
        encoded = io.BytesIO()
        image.convert("RGB").save(encoded, "JPEG", quality=95)
        if encoded.tell() <= _MOST_IMAGE_BYTES:
            return Picture(base64.b64encode(encoded.getvalue()).decode(), "image/jpeg")
        image.thumbnail((image.width * 3 // 4, image.height * 3 // 4))
