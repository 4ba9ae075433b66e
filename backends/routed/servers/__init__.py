"""Servers that people run themselves, each with an engine of its own."""

import hashlib
import os
import time
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import httpx

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Reply
from backends.errors import PromptTooLong, UserError
from backends.redaction import describe_error
from backends.routed import litellm
from backends.routed.capabilities import provider_of
from backends.routed.engine import RoutedEngine
from backends.routed.servers.llamacpp import LlamaCppEngine
from backends.routed.servers.ollama import OllamaEngine
from backends.routed.settings import RoutedSettings

_ENGINES: dict[str, type[RoutedEngine]] = {
    "llamacpp": LlamaCppEngine,
    "ollama": OllamaEngine,
    "ollama_chat": OllamaEngine,
}


def open_routed(settings: RoutedSettings, cache: ReplyCache | None, budget: Budget) -> RoutedEngine:
    return _ENGINES.get(provider_of(settings), RoutedEngine)(settings, cache, budget)
