"""What LiteLLM's bundled list says of a model: its provider, whether it sees images, its prices and its end."""

import re
from datetime import date, timedelta
from typing import Any

from backends.errors import UserError
from backends.routed import litellm
from backends.routed.settings import RoutedSettings

CURRENT = {
    "openai": "openai/gpt-6.1-terra",
    "anthropic": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini/gemini-3.5-flash",
}
"""The shipped hosted settings, each named after its provider."""
SUCCESSORS = {"deepseek/deepseek-v4-flash": "deepseek_flash"}
"""For a released setting's model that has ended, the setting with the one that followed it."""
OTHER_MODELS = ("model", "custom_llm_provider", "deployment_id", "azure", "model_list", "fallbacks")
"""`params` by which LiteLLM would call another model than the named one."""
_USUAL = (*CURRENT, "azure", "dashscope", "deepseek", "hosted_vllm", "llamacpp", "ollama", "openrouter")
"""Providers that are known without LiteLLM."""
_NOTICE = timedelta(days=60)


def provider_of(settings: RoutedSettings) -> str:
    prefix = settings.name.partition("/")[0]
    if "/" in settings.name and (prefix in _USUAL or prefix in litellm().provider_list):
        return prefix
    if known := litellm().model_cost.get(settings.name):
        return str(known["litellm_provider"])
    raise UserError(
        f"{settings.setting}.name={settings.name} names no provider. Write it as LiteLLM does, such as "
        f"{CURRENT['openai']}, or hosted_vllm/{settings.name} for your own server."
    )


def listing(name: str) -> dict[str, Any]:
    """Empty for a model that is not listed, for which LiteLLM's own look-up would give a price of zero."""
    provider, _, bare = name.partition("/")
    if name not in litellm().model_cost and litellm().model_cost.get(bare, {}).get("litellm_provider") == provider:
        name = bare
    return dict(litellm().model_cost.get(name, {}))


def is_blind(name: str) -> bool:
    """The list says nothing of images for most models that take none, and for some whose names say that they do."""
    listed = listing(name)
    return bool(listed) and not listed.get("supports_vision", re.search(r"vl\b|vision|llava", name, re.IGNORECASE))


def other_models(settings: RoutedSettings) -> list[str]:
    return [name for name, value in settings.params.items() if value and (name in OTHER_MODELS or "fallback" in name)]


def end_notice(settings: RoutedSettings) -> str | None:
    """Only a notice, since dates slip, gateways map names, and cached replies outlive their model."""
    end = listing(settings.name).get("deprecation_date")
    if not end or str(end) > (date.today() + _NOTICE).isoformat():
        return None
    return f"LiteLLM lists {end} as the end of {settings.name}. {replacement(settings)}"


def replacement(settings: RoutedSettings) -> str:
    """What to type in place of a model that is gone."""
    setting, provider = settings.setting, provider_of(settings)
    if settings.name in SUCCESSORS and setting != "model":
        return f"Choose its successor: {setting}={SUCCESSORS[settings.name]}."
    others = [name for name, model in CURRENT.items() if model != settings.name]
    offered = [provider] if provider in others else others
    if setting == "judge":
        return f"Choose another, such as judge=api judge.name={CURRENT[offered[0]]}, or judge=nli."
    shipped = ", ".join(f"{setting}={name}" for name in offered)
    return f"Choose another: {shipped}, or {setting}=api {setting}.name=PROVIDER/MODEL."


class Prices:
    """A model's dollars for a token. `input_price` and `output_price` each replace the list's."""

    def __init__(self, settings: RoutedSettings) -> None:
        swapped = other_models(settings) or "model" in (settings.params.get("extra_body") or ())
        listed = {} if swapped else listing(settings.name)
        tier = settings.params.get("service_tier")
        self._input = _rates(listed, "input", tier, settings.input_price)
        self._output = _rates(listed, "output", tier, settings.output_price)
        self._reasoning = listed.get("output_cost_per_reasoning_token") if settings.output_price is None else None

    def of(self, input_tokens: int, output_tokens: int, reasoning_tokens: int = 0) -> float | None:
        """`reasoning_tokens` are among the output tokens. None if a price is unknown."""
        if 0 not in self._input or 0 not in self._output:
            return None
        given, made = (
            rates[max(size for size in rates if size <= input_tokens)] for rates in (self._input, self._output)
        )
        dearer = max(0.0, (self._reasoning or 0.0) - made)
        return input_tokens * given + output_tokens * made + reasoning_tokens * dearer


def _rates(listed: dict[str, Any], side: str, tier: str | None, stated: float | None) -> dict[int, float]:
    """Prices by the length of prompt from which they hold."""
    if stated is not None:
        return {0: stated / 1e6}
    rates = {}
    for suffix in ("", f"_{tier}"):
        for key, price in listed.items():
            found = re.fullmatch(rf"{side}_cost_per_token(?:_above_(\d+)k_tokens)?{re.escape(suffix)}", key)
            if found and price is not None:
                rates[1000 * int(found[1] or 0)] = price
    return rates
