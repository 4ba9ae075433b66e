"""Keeps API keys out of everything that is shown or stored."""

import os
import re
from functools import lru_cache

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


@lru_cache(maxsize=256)
def _is_secret(name: str) -> bool:
    return SECRET_NAME.search(name) is not None


def is_credential(name: str, value: object) -> bool:
    """Whether a setting holds a key. Many harmless ones speak of tokens, so a vague name needs a key-like value too."""
    if not isinstance(value, str) or not value:
        return False
    return bool(_CREDENTIAL.search(name) or (SECRET_NAME.search(name) and _KEY_LIKE.fullmatch(value)))


def redact(text: str) -> str:
    """Replace the value of every secret environment variable that `text` holds."""
    secrets = (os.environ.get(name, "").strip() for name in list(os.environ) if _is_secret(name))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return text


def describe_error(error: BaseException, limit: int = 600) -> str:
    """An error as one line that is safe to store."""
    text = " ".join(_URL_LOGIN.sub("[redacted]@", redact(str(error))).split())
    text = re.sub(r"base64,[A-Za-z0-9+/=]+", "base64,...", text)  # Providers quote the request, image and all.
    return text[:limit] or type(error).__name__
