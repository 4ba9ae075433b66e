"""Keeps API keys out of everything that is shown or stored."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"(^|[_.-])(api_?key|key|token|secret|password|authorization)($|[_-])", re.IGNORECASE)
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
_QUERY_VALUE = re.compile(r"(?<=[?&])(?P<name>[^=&?\s]+)=(?P<value>[^&\s'\"]+)")
_PATH_KEY = re.compile(r"(?<=[^/]/)[\w.=~-]*(?=[A-Za-z]*\d)[A-Za-z\d]{16,}[\w.=~-]*")
_MASK = re.compile(r"\[redacted-[0-9a-f]{6}\]")
_OTHER_KEYS = ("HF_TOKEN", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD", "DATABRICKS_TOKEN")
"""What libraries send for the product. Each routed model adds its own key."""
_keys: set[str] = set()
_perhaps_keys: set[str] = set()
"""Values that could be plain words too. Errors can do without them, and replies cannot."""


def is_credential(name: str, value: object) -> bool:
    """Whether a setting holds a key. Many harmless ones speak of tokens, so a vague name needs a key-like value too."""
    if not isinstance(value, str) or not value:
        return False
    return bool(_CREDENTIAL.search(name) or (_SECRET_NAME.search(name) and _KEY_LIKE.fullmatch(value)))


def remember_key(value: object, named: bool = True) -> None:
    """Have a value that the product sends masked. `named` says that it is sent as a key, and not only could be one."""
    if not isinstance(value, str) or len(value := value.strip()) < _SHORTEST_SECRET or value in _keys:
        return
    _perhaps_keys.add(value)
    for word in (value, unquote(value), *re.split(r"[\s;=]+", value)):
        signs = named + bool(re.search(r"\d", word)) + bool(_KEY_LIKE.fullmatch(word))
        if signs >= 2 and len(word) >= _SHORTEST_SECRET:
            _keys.add(word)


def redact(text: str, *, plain_words: bool = False) -> str:
    """Mask the keys that the product sends. One that could be a plain word is left, unless `plain_words`."""
    for name in _OTHER_KEYS:
        remember_key(os.environ.get(name))
    for key in sorted(_keys | _perhaps_keys if plain_words else _keys, key=len, reverse=True):
        text = text.replace(key, "[redacted]")
    return text


def describe_error(error: BaseException, limit: int = 600) -> str:
    """An error as one line that is safe to store."""
    text = " ".join(_URL_LOGIN.sub("[redacted]@", redact(str(error), plain_words=True)).split())
    text = re.sub(r"base64,[A-Za-z0-9+/=]+", "base64,...", text)  # Providers quote the request, image and all.
    text = re.sub(r"https?://\S+", lambda url: _in_address(url[0], lambda name, value: "[redacted]"), text)
    return text[:limit] or type(error).__name__


def without_secrets(value: Any) -> Any:
    """A copy of any settings or record, with whatever could be a key in an address or a header masked.

    A mask differs with its value, so that a changed setting is still noticed. Masking twice changes nothing more.
    """
    return _replaced(value, lambda _, text: _mask(text))


def words_without_secrets(words: Iterable[str], settings: Mapping[str, Any]) -> list[str]:
    """A command's `key=value` words, with what `without_secrets` masks in the `settings` that they gave."""
    masks: dict[str, str] = {}
    _replaced(settings, lambda _, text: masks.setdefault(text, _mask(text)))
    secrets = re.compile("|".join(map(re.escape, sorted(masks, key=len, reverse=True))))

    def masked(word: str) -> str:
        key, equals, value = word.partition("=")
        may_hold = masks and re.search(r"api_base|url|endpoint|headers|query", word)
        return key + equals + secrets.sub(lambda found: masks[found[0]], value) if may_hold else word

    return list(map(masked, words))


def _mask(secret: str) -> str:
    return f"[redacted-{hashlib.sha256(secret.encode()).hexdigest()[:6]}]"


def is_masked(value: Any) -> bool:
    return _MASK.search(str(value)) is not None


def remember_secrets(settings: Mapping[str, Any]) -> None:
    """Have the keys in addresses and headers masked too."""

    def note(name: str, value: str) -> str:
        remember_key(value, bool(_SECRET_NAME.search(name) or re.search(r"(?i)auth|cookie|sig|code|pass|cred", name)))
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
