"""Keeps API keys out of everything that is shown or stored."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

SECRET_NAME = re.compile(r"(^|[_.-])(api_?key|key|token|secret|password|authorization)($|[_-])", re.IGNORECASE)
_CREDENTIAL = re.compile(
    r"(^|[_.-])(api[_-]?key|secret|password|authorization|(access|auth|bearer|session|ad|hf)[_-](key|token))($|[_-])"
    r"|(^|\.)(key|token)$",
    re.IGNORECASE,
)
_KEY_LIKE = re.compile(r"(Bearer )?[\w.+/=~-]{16,}")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]+:[^/\s@]+@")
# Shorter values are placeholders such as "EMPTY", and replacing them would mangle ordinary words.
_SHORTEST_SECRET = 8

_ADDRESS_SETTING = re.compile(r"api_base|.*(url|endpoint)")
_HEADERS_SETTING = re.compile(r"(.*_)?(headers|query)")
# A gateway can call its key anything, so it is the harmless names that are listed.
_HARMLESS = re.compile(r"(.*-)?(version|beta)|accept|content-type|(http-)?referer|user-agent|x-title", re.IGNORECASE)
_QUERY_VALUE = re.compile(r"(?<=[?&])(?P<name>[\w.%-]+)=(?P<value>[^&\s'\"]+)")
_PATH_KEY = re.compile(r"(?<=[^/]/)[\w.=~-]*(?=[A-Za-z]*\d)[A-Za-z\d]{16,}[\w.=~-]*")
_MASK = re.compile(r"\[redacted-[0-9a-f]{6}\]")
_in_settings: set[str] = set()
_perhaps_in_settings: set[str] = set()
"""Values that could be plain words too. Errors can do without them, and replies cannot."""


@lru_cache(maxsize=256)
def _is_secret(name: str) -> bool:
    return SECRET_NAME.search(name) is not None


def is_credential(name: str, value: object) -> bool:
    """Whether a setting holds a key. Many harmless ones speak of tokens, so a vague name needs a key-like value too."""
    if not isinstance(value, str) or not value:
        return False
    return bool(_CREDENTIAL.search(name) or (SECRET_NAME.search(name) and _KEY_LIKE.fullmatch(value)))


def redact(text: str) -> str:
    """Replace the value of every secret environment variable that `text` holds, and what `remember_secrets` found."""
    secrets = (os.environ.get(name, "").strip() for name in list(os.environ) if _is_secret(name))
    for secret in sorted((*secrets, *_in_settings.copy()), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return text


def describe_error(error: BaseException, limit: int = 600) -> str:
    """An error as one line that is safe to store."""
    text = " ".join(_URL_LOGIN.sub("[redacted]@", redact(str(error))).split())
    text = re.sub(r"base64,[A-Za-z0-9+/=]+", "base64,...", text)  # Providers quote the request, image and all.
    for value in _perhaps_in_settings.copy():
        text = text.replace(value, "[redacted]")
    text = re.sub(r"https?://\S+", lambda url: _in_address(url[0], lambda name, value: "[redacted]"), text)
    return text[:limit] or type(error).__name__


def without_secrets(value: Any) -> Any:
    """A copy of any settings or record, with whatever could be a key in an address or a header masked.

    A mask differs with its value, so that a changed setting is still noticed. Masking twice changes nothing more.
    """
    return _replaced(value, lambda _, text: f"[redacted-{hashlib.sha256(text.encode()).hexdigest()[:6]}]")


def is_masked(value: Any) -> bool:
    return _MASK.search(str(value)) is not None


def remember_secrets(settings: Mapping[str, Any]) -> None:
    """Have `redact` find the keys in addresses and headers too. Plain words are left, as replies can hold them."""

    def note(name: str, value: str) -> str:
        named = SECRET_NAME.search(name) or re.search(r"auth|cookie|sig|code|pass|cred", name, re.IGNORECASE)
        if len(value) >= _SHORTEST_SECRET:
            _perhaps_in_settings.add(value)
        for word in (value, unquote(value), *re.split(r"[\s;=]+", value)):
            if re.search(r"\d", word) and (named or _KEY_LIKE.fullmatch(word)) or (named and word == value):
                _in_settings.add(word)
        return value

    _replaced(settings, note)


def _replaced(value: Any, replace: Callable[[str, str], str], setting: str = "") -> Any:
    """`replace` is given the name and the value of each header, and of each part of an address, that could be a key."""
    if isinstance(value, Mapping):
        if _HEADERS_SETTING.fullmatch(setting):
            return {name: own if _is_safe(name, own) else replace(name, str(own)) for name, own in value.items()}
        return {name: _replaced(own, replace, str(name)) for name, own in value.items()}
    if isinstance(value, list):
        return [_replaced(own, replace, setting) for own in value]
    return _in_address(value, replace) if isinstance(value, str) and _ADDRESS_SETTING.fullmatch(setting) else value


def _in_address(address: str, replace: Callable[[str, str], str]) -> str:
    def in_query(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        return found[0] if _is_safe(name, value) else f"{name}={replace(name, value)}"

    place, mark, query = address.partition("?")
    return _PATH_KEY.sub(lambda found: replace("", found[0]), place) + _QUERY_VALUE.sub(in_query, mark + query)


def _is_safe(name: str, value: Any) -> bool:
    return not value or is_masked(value) or _HARMLESS.fullmatch(str(name)) is not None
