"""The hash in a compilation's default folder name. See `backends.identity`."""

from typing import Any

from pydantic import BaseModel

from backends.identity import hashed_fields
from eval.config import Config
from eval.records import Settings, fingerprint

_ALWAYS_HASHED = set(
    """model llm judge method prompts dataset optimizer reflection choices specialists add_specialists image window
    frame max_side concurrency cache max_calls max_cost local_only tracking enabled experiment traces limit seed
    choose_share reflection_tokens out name path root hub split images sheet columns answer_type swap_images backend
    revision device dtype gpu_dtype context batch_size batching processor trust_remote_code shortlist max_tokens
    api_base always_needs_key params input_price output_price timeout retries backoff max_wait rpm max_in_flight
    field_by_field reads_rationale budget minibatch candidates demos threshold stages""".split()
)
"""The settings that release 0fb4577 hashed, whatever their value."""


def settings_digest(settings: Settings) -> str:
    return fingerprint(_pruned(settings, Config.of(settings)))[:8]


def _pruned(given: Any, parsed: Any) -> Any:
    """`given` without the later settings that are at their defaults."""
    if isinstance(parsed, BaseModel):
        defaults = type(parsed).model_fields.items()
        idle = {name for name, own in defaults if (getattr(parsed, name) or None) == (own.default or None)}
    elif hasattr(parsed, "__dataclass_fields__"):
        idle = parsed.__dataclass_fields__.keys() - hashed_fields(parsed).keys()
    else:
        return given
    return {
        name: _pruned(value, getattr(parsed, name, None))
        for name, value in given.items()
        if name in _ALWAYS_HASHED or name not in idle
    }
