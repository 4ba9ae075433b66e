"""Where a routed model's requests go, and with which key."""

import os
import re
from functools import cached_property

from backends.errors import UserError
from backends.redaction import is_masked, remember_key, remember_secrets
from backends.routed import litellm
from backends.routed.addresses import bypass_proxies
from backends.routed.capabilities import end_notice, other_models, provider_of
from backends.routed.settings import RoutedSettings

_KEEP_TO_ADDRESS = (
    *("openai", "custom_openai", "openai_like", "text-completion-openai", "azure", "hosted_vllm"),
    *("anthropic", "gemini", "mistral", "openrouter", "ollama", "ollama_chat"),
)
"""With LiteLLM's OpenAI-compatible ones. Others can ignore `api_base`, or sign in elsewhere."""
_OTHER_KEYS = {
    "anthropic": ("ANTHROPIC_AUTH_TOKEN",),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN", "AZURE_CLIENT_ID"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
    "gemini": ("GOOGLE_API_KEY",),
}


class Route:
    def __init__(self, settings: RoutedSettings) -> None:
        self._settings = settings
        self.provider = provider_of(settings)
        self.base = settings.api_base or _address_from_environment(self.provider)
        """The address that the engine's identity holds beside `params`."""
        self.address: str | None = settings.params.get("base_url") or settings.params.get("api_base") or self.base
        """The address that is called. None for the provider's own servers."""
        self._check()
        remember_secrets({"api_base": self.address, "params": settings.params})
        remember_key(os.environ.get(self.key_variable))
        bypass_proxies(self.address)
        self.bare_name = settings.name.removeprefix(f"{self.provider}/")
        plain = self.provider == "llamacpp" or (settings.chat_completions and settings.api_base)
        self.protocol = "hosted_vllm" if plain else self.provider  # LiteLLM's plainest client for chat completions.

    @property
    def detour(self) -> str | None:
        """Where calls can go although their address is on this machine."""
        settings = self._settings
        if relays := other_models(settings) + [name for name in settings.params if "callback" in name]:
            return f"wherever {settings.setting}.params.{relays[0]} leads"
        if re.search(r":(.*-)?cloud$", settings.name):
            return "Ollama's cloud"
        if self.protocol in _KEEP_TO_ADDRESS or self.protocol in litellm().openai_compatible_providers:
            return None
        return f"the provider {self.provider}, whose client may not keep to api_base"

    @property
    def key_variable(self) -> str:
        """The variable that holds the key, or else the usual one."""
        names = (f"{self.provider.upper()}_API_KEY", *_OTHER_KEYS.get(self.provider, ()))
        return next((name for name in names if os.environ.get(name)), names[0])

    def check_key(self) -> None:
        settings = self._settings
        if (settings.always_needs_key or not self.address) and (missing := self._missing_keys()):
            raise UserError(
                f"{settings.setting} is {settings.name}, which needs {' or '.join(missing)}. "
                f"Set it in the environment: export {missing[-1]}=... {end_notice(settings) or ''}".strip()
            )

    def _check(self) -> None:
        name, setting = self._settings.name, self._settings.setting
        if is_masked([self.address, self._settings.params]):
            raise UserError(
                f"{setting}.api_base or a header in {setting}.params could hold a key, so the run did not store it. "
                "Give it again on the command line."
            )
        if self.address and not re.match(r"https?://[^/@\s\\]+(/|$)", str(self.address)):
            raise UserError(f"{setting}.api_base must look like http://127.0.0.1:8000/v1, with no login in it.")
        example = {"hosted_vllm": "http://127.0.0.1:8000/v1", "azure": "https://RESOURCE.openai.azure.com"}
        example["llamacpp"] = "http://127.0.0.1:8080/v1"
        if self.provider in example and not self.address:
            raise UserError(f"{name} needs its server's address: {setting}.api_base={example[self.provider]}")

    @cached_property
    def connection(self) -> dict[str, str | None]:
        """LiteLLM's arguments for the model, its address and its key."""
        if self.protocol == self.provider:
            # A server of one's own may need no key, but LiteLLM's clients insist on one.
            placeholder = "none" if self.address and self._missing_keys() else None
            token = os.environ["AZURE_AD_TOKEN"] if self.key_variable == "AZURE_AD_TOKEN" else None
            own = {"model": self._settings.name, "api_base": self.address}
            return own | {"api_key": placeholder, "azure_ad_token": token}
        key = os.environ.get(self.key_variable) or "none"
        return {"model": f"{self.protocol}/{self.bare_name}", "api_base": self.address, "api_key": key}

    def _missing_keys(self) -> list[str]:
        """LiteLLM names all of a provider's variables if it misses any, also the address and the API's version."""
        if os.environ.get(variable := self.key_variable):
            return []
        wanted: list[str] = litellm().validate_environment(self._settings.name)["missing_keys"]
        missing = [name for name in wanted if not name.endswith(("_BASE", "_VERSION")) and not os.environ.get(name)]
        return missing or [variable] * (variable in os.environ)


def _address_from_environment(provider: str) -> str | None:
    """LiteLLM reads these variables too, so they count when telling servers apart."""
    names = (f"{provider.upper()}_BASE_URL", f"{provider.removesuffix('_chat').upper()}_API_BASE")
    default = "http://localhost:11434" if provider.startswith("ollama") else None
    return next((os.environ[name] for name in names if os.environ.get(name)), default)
