"""From a call to LiteLLM's arguments, and the most tokens that those can be billed for."""

import base64
import io
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from PIL import Image

from backends.calls import Call, Picture
from backends.routed.catalogue import listing
from backends.routed.library import litellm
from backends.routed.route import Route
from backends.routed.settings import RoutedSettings

_MOST_IMAGE_BYTES = 3_500_000
"""Providers' limits start at 5 MB, counted in base64."""
_SEEDS = 2**31
_TOKENS_PER_IMAGE = 6_000
_PIXELS_PER_TOKEN = 750
_TOKENS_PER_4O_MINI_IMAGE = 50_000
"""This model's cheap tokens are made up for by counting 5,667 of them for each tile."""
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_LONGEST_OUTPUT = 128_000
"""Assumed where no limit is sent and none is listed."""
_CONNECTION = ("api_base", "base_url")


def arguments_for(call: Call, settings: RoutedSettings, route: Route, refused: Collection[str] = ()) -> dict[str, Any]:
    """`refused` names what the provider has said that it does not take."""
    messages = [
        {"role": turn.role, "content": list(map(_part, turn.parts)) if turn.pictures else turn.text}
        for turn in call.turns
    ]
    arguments = {
        **route.arguments(),
        "messages": messages,
        "max_tokens": call.max_tokens,
        "temperature": call.temperature,
        "logprobs": call.wants_confidence or None,
        "timeout": settings.timeout,
        "max_retries": 0,
        "drop_params": True,
        **{name: value for name, value in settings.params.items() if name not in _CONNECTION},
        "seed": _seed(call, settings),
    }
    if "max_tokens" in refused:
        arguments.setdefault("max_completion_tokens", arguments["max_tokens"])
    return {name: value for name, value in arguments.items() if value is not None and name not in refused}


def _seed(call: Call, settings: RoutedSettings) -> int | None:
    """A fixed seed in `params` must not make a call's samples and repeats equal."""
    fixed: int | None = settings.params.get("seed")
    if call.seed is not None:
        return (call.seed + (fixed or 0)) % _SEEDS
    return fixed if "seed" in settings.params or call.temperature else settings.seed


def keeps_temperature(temperature: float, settings: RoutedSettings, route: Route) -> bool:
    """LiteLLM leaves out, without a word, a temperature that it knows the model to refuse."""
    thinking = {name: settings.params[name] for name in ("reasoning_effort", "thinking") if name in settings.params}
    try:
        sent = litellm().get_optional_params(
            route.bare_name, custom_llm_provider=route.protocol, temperature=temperature, drop_params=True, **thinking
        )
    except Exception:  # The call itself will fail in the same way, and say why.
        return True
    return "temperature" in (settings.params.get("allowed_openai_params") or ()) or any(
        "temperature" in group for group in (sent, *sent.values()) if isinstance(group, dict)
    )


def most_input_tokens(call: Call, settings: RoutedSettings) -> int:
    text = sum(len(turn.text.encode(errors="replace")) + 8 for turn in call.turns)  # No token is shorter than a byte.
    least = _TOKENS_PER_4O_MINI_IMAGE if "4o-mini" in settings.name else _TOKENS_PER_IMAGE
    sizes = (Image.open(io.BytesIO(picture.to_bytes())).size for picture in call.pictures)
    return text + sum(max(least, width * height // _PIXELS_PER_TOKEN) for width, height in sizes)


def most_output_tokens(call: Call, settings: RoutedSettings) -> int:
    """`params` can raise the limit, under several names, add a budget for thinking, and ask for several replies."""
    sent = {"max_tokens": call.max_tokens, **settings.params}
    limit = _largest(sent, _OUTPUT_LIMITS) or listing(settings.name).get("max_output_tokens") or _LONGEST_OUTPUT
    return (limit + _largest(sent, ("budget_tokens", "thinking_budget"))) * (_largest(sent, ("n", "best_of")) or 1)


def _largest(arguments: Mapping[str, Any], names: Collection[str]) -> int:
    own = (int(value) for name, value in arguments.items() if name in names and str(value).isdecimal())
    nested = (_largest(value, names) for value in arguments.values() if isinstance(value, Mapping))
    return max((0, *own, *nested))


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
