"""What is checked and said about the routed models before anything is downloaded, loaded or sent."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.budget import Budget
from backends.errors import UserError
from backends.roles import open_model
from backends.routed.addresses import is_loopback

logger = logging.getLogger(__name__)

_CARGO = {"model": "images and text", "judge": "questions, references and answers"}
_CASES = {"model": "questions, answers and images", "llm": "questions and answers"}


def preflight(
    settings: Mapping[str, Any],
    used: Iterable[str],
    *,
    with_cases: bool = False,
    has_work: Callable[[], bool] = lambda: True,
) -> list[tuple[int, str]]:
    """Check keys, prices and `local_only` for the settings in `used`.

    Returns what to tell the user, above all about data that leaves this machine, each line with its log level.
    `with_cases` says that the method shows solved cases to its models. If a local model is about to be downloaded,
    and `has_work`, each routed one is tried with a tiny call. Otherwise that waits until weights are to be loaded.
    """
    used = sorted(set(used))
    budget = Budget(settings.get("max_calls"), settings.get("max_cost"))
    routed = [name for name in used if settings[name]["backend"] == "routed"]
    engines: dict[str, Any] = {name: open_model(name, settings[name], None, budget).engine for name in routed}
    leaving = [
        f"{name} ({engine.identity['name']}) sends {_cargo(name, with_cases)} to {engine.destination}"
        for name, engine in engines.items()
        if engine.destination
    ]
    if (address := settings.get("executor", {}).get("address")) and not is_loopback(address):
        leaving.append(f"executor=ray sends {_cargo('model', with_cases)} to the cluster at {address}")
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
    working = bool(engines) and has_work()
    if working and any(_needs_download(settings[name]) for name in used):
        budget.run_checks()
    staying = [(logging.INFO, "All models run on this machine: no text or image is sent to a provider.")]
    endings = [(logging.WARNING, engine.end_notice) for engine in engines.values() if working and engine.end_notice]
    return ([(logging.WARNING, f"Leaves this machine: {line}.") for line in leaving] or staying) + endings


def announce(settings: Mapping[str, Any], used: Iterable[str], *, with_cases: bool = False) -> None:
    for level, text in preflight(settings, used, with_cases=with_cases):
        logger.log(level, "%s", text)


def _cargo(setting: str, with_cases: bool) -> str:
    cases = f", with the solved cases' {_CASES[setting]}," if with_cases and setting in _CASES else ""
    return _CARGO.get(setting, "text") + cases


def _needs_download(model: Mapping[str, Any]) -> bool:
    if model["backend"] != "local" or not model["name"] or Path(str(model["name"])).expanduser().is_dir():
        return False
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # A name that is no hub id is reported when the model is opened.
        return not isinstance(try_to_load_from_cache(model["name"], "config.json", revision=model["revision"]), str)
    return False
