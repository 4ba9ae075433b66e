"""Servers that people run themselves, each with an engine of its own."""

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.routed.capabilities import provider_of
from backends.routed.engine import RoutedEngine
from backends.routed.servers.llamacpp import LlamaCppEngine
from backends.routed.servers.ollama import OllamaEngine
from backends.routed.settings import RoutedSettings

_ENGINES = {"llamacpp": LlamaCppEngine, "ollama": OllamaEngine, "ollama_chat": OllamaEngine}


def open_routed(settings: RoutedSettings, cache: ReplyCache | None, budget: Budget) -> RoutedEngine:
    return _ENGINES.get(provider_of(settings), RoutedEngine)(settings, cache, budget)
