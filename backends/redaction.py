"""Keeps API keys out of everything that is shown or stored."""

import os
import re
from functools import lru_cache

SECRET_NAME = re.compile(r"(^|[_.-])(api_?key|key|token|secret|password|authorization)($|[_-])", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]+:[^/\s@]+@")
# Shorter values are placeholders such as "EMPTY", and replacing them would mangle ordinary words.
_SHORTEST_SECRET = 8


@lru_cache(maxsize=256)
def _is_secret(name: str) -> bool:
    return SECRET_NAME.search(name) is not None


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
