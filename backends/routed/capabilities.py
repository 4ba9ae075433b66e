"""What LiteLLM's bundled list says of a model: its provider, whether it sees images, and its end."""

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
