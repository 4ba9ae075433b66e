"""What is checked and said about the routed models before anything is downloaded, loaded or sent."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from backends.budget import Budget
from backends.errors import UserError
from backends.roles import open_model
from backends.routed.addresses import is_loopback

logger = logging.getLogger(__name__)


def preflight(settings: Mapping[str, Any], used: Iterable[str]) -> list[tuple[int, str]]:
    """Check keys, prices and `local_only` for the settings in `used`.

    Returns what to tell the user about data that leaves this machine, each line with its log level.
    """
    routed = [name for name in sorted(set(used)) if settings[name]["backend"] == "routed"]
    engines = {name: open_model(name, settings[name], None, Budget()).engine for name in routed}
    leaving = [
        f"{name} ({engine.identity['name']}) sends {_cargo(name)} to {engine.destination}"
        for name, engine in engines.items()
        if engine.destination
    ]
    if (address := settings.get("executor", {}).get("address")) and not is_loopback(address):
        leaving.append(f"executor=ray sends images and text to the cluster at {address}")
    if leaving and settings.get("local_only"):
        raise UserError(f"local_only=true, but {'; '.join(leaving)}. Choose a local model, or serve one on 127.0.0.1.")
    for name, engine in engines.items():
        engine.check_key()
        if settings.get("max_cost") is not None and engine.price(1, 1) is None:
            raise UserError(
                f"max_cost cannot be enforced: the price of {engine.identity['name']} is unknown. Give "
                f"{name}.input_price "
                f"and {name}.output_price in dollars per million tokens, or use max_calls."
            )
    staying = [(logging.INFO, "All models run on this machine: no text or image is sent to a provider.")]
    return [(logging.WARNING, f"Leaves this machine: {line}.") for line in leaving] or staying


def announce(settings: Mapping[str, Any], used: Iterable[str]) -> None:
    for level, text in preflight(settings, used):
        logger.log(level, "%s", text)


def _cargo(setting: str) -> str:
    return {"model": "images and text", "judge": "questions, references and answers"}.get(setting, "text")
