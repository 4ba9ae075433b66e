"""From a call to LiteLLM's arguments."""

import base64
import io
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from PIL import Image

from backends.calls import Call, Picture
from backends.errors import UserError
from backends.routed import litellm
from backends.routed.route import Route
from backends.routed.settings import RoutedSettings

_MOST_IMAGE_BYTES = 3_500_000
"""Providers' limits start at 5 MB, counted in base64."""
_SEEDS = 2**31
_NOT_FOR_THE_MODEL = (
    *("api_base", "base_url", "api_version", "deployment_id", "organization", "user"),
    *("timeout", "request_timeout", "max_retries", "default_headers", "extra_headers"),
)
_OLLAMA_TAKES = (
    *("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread", "num_keep", "num_predict", "top_k"),
    *("min_p", "typical_p", "repeat_last_n", "repeat_penalty", "keep_alive", "think", "format", "extra_body"),
)
"""Besides OpenAI's arguments. Ollama ignores any other, and tells only its own log."""


def messages_of(call: Call) -> list[dict[str, Any]]:
    return [
        {"role": turn.role, "content": list(map(_part, turn.parts)) if turn.pictures else turn.text}
        for turn in call.turns
    ]


def arguments_for(call: Call, settings: RoutedSettings) -> dict[str, Any]:
    arguments = {
        "messages": messages_of(call),
        "max_tokens": call.max_tokens,
        "temperature": call.temperature,
        "logprobs": call.wants_confidence or call.top_logprobs > 0 or None,
        "top_logprobs": call.top_logprobs or None,
        "timeout": settings.timeout,
        "max_retries": 0,
        **{name: value for name, value in settings.params.items() if name not in ("api_base", "base_url")},
        "seed": _seed(call, settings),
    }
    return {name: value for name, value in arguments.items() if value is not None}


def dispensable(arguments: Mapping[str, Any], settings: RoutedSettings) -> list[str]:
    """The arguments that nobody asked for, which a model may refuse. Any other that it refuses stops the run."""
    ours = ["logprobs", "top_logprobs", *["seed"] * (settings.seed is None)]
    ours += ["temperature"] * (not arguments.get("temperature"))
    return [name for name in ours if name in arguments and name not in settings.params]


def check_settings(settings: RoutedSettings, route: Route) -> None:
    """Raise UserError for the first setting that would not reach the model."""
    given = {"seed": settings.seed} | {f"params.{name}": value for name, value in settings.params.items()}
    for name, value in given.items() if not settings.params.get("drop_params") else ():
        if value is not None and not is_passed_on(name.removeprefix("params."), value, settings, route):
            raise UserError(not_taken(settings, name, value))


def not_taken(settings: RoutedSettings, name: str, value: Any) -> str:
    setting = f"{settings.setting}.{name}"
    remedy = f"+{settings.setting}.params.temperature" if name == "temperature" else setting
    return f"{settings.name} does not take {setting}={value}. Leave it to the model with {remedy}=null."


def is_passed_on(name: str, value: Any, settings: RoutedSettings, route: Route) -> bool:
    """Whether an argument changes the request. LiteLLM leaves some out without a word, even with no `drop_params`."""
    if name == "stream":  # Only whole replies are read.
        return not value
    if name not in litellm().OPENAI_CHAT_COMPLETION_PARAMS or name in _NOT_FOR_THE_MODEL:
        return route.protocol != "ollama_chat" or name in _OLLAMA_TAKES + _NOT_FOR_THE_MODEL
    others = {key: own for key, own in settings.params.items() if key != name and own is not None}
    others |= {"drop_params": True, "custom_llm_provider": route.protocol}
    sent = partial(litellm().get_optional_params, route.bare_name, **others)
    try:
        return bool(sent(**{name: value}) != sent())
    except Exception:  # The call itself will fail in the same way, and say why.
        return True


def _seed(call: Call, settings: RoutedSettings) -> int | None:
    """A fixed seed in `params` must not make a call's samples and repeats equal."""
    fixed: int | None = settings.params.get("seed")
    if call.seed is not None:
        return (call.seed + (fixed or 0)) % _SEEDS
    return fixed if "seed" in settings.params or call.temperature else settings.seed


def _part(part: str | Picture) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    picture = _compressed(part) if len(part.data) * 3 // 4 > _MOST_IMAGE_BYTES else part
    return {"type": "image_url", "image_url": {"url": f"data:{picture.media_type};base64,{picture.data}"}}


@lru_cache(maxsize=4)
def _compressed(picture: Picture) -> Picture:
    image = Image.open(io.BytesIO(picture.to_bytes()))
    while True:
        encoded = io.BytesIO()
        image.convert("RGB").save(encoded, "JPEG", quality=95)
        if encoded.tell() <= _MOST_IMAGE_BYTES:
            return Picture(base64.b64encode(encoded.getvalue()).decode(), "image/jpeg")
        image.thumbnail((image.width * 3 // 4, image.height * 3 // 4))


def blank_picture() -> Picture:
    encoded = io.BytesIO()
    Image.new("RGB", (224, 224), "grey").save(encoded, "PNG")
    return Picture(base64.b64encode(encoded.getvalue()).decode())
