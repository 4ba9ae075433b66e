"""What is checked and said before anything is downloaded, loaded or sent."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.local.devices import choose_device
from backends.local.memory import check_memory
from backends.local.settings import LocalSettings
from backends.roles import open_model
from backends.routed.addresses import is_loopback
from backends.settings import AdapterSettings
from eval.config import Config, RunConfig

logger = logging.getLogger(__name__)

_SENT = {"model": "images and text", "judge": "questions, references and answers"}
_SENT_OF_CASES = {"model": "questions, answers and images", "llm": "questions and answers"}


def preflight(
    config: Config,
    used: Iterable[str],
    *,
    tracks: bool = False,
    images: Iterable[str] = (),
    with_cases: bool = False,
    has_work: Callable[[], bool] = lambda: True,
) -> list[tuple[int, str]]:
    """Check `local_only`, and the models of the settings in `used`. Returns what to tell the user, with log levels.

    `tracks` says that the command logs to MLflow, and `with_cases` that the method shows solved cases to its models.
    `images` are the files that `model` is to see. If a local model is about to be downloaded, and `has_work`, each
    routed one is tried with a tiny call. Otherwise that waits until weights are to be loaded.
    """
    budget, models = config.budget(), {name: getattr(config, name) for name in sorted(set(used))}
    local = {name: model for name, model in models.items() if isinstance(model, LocalSettings) and model.name}
    others = [name for name, model in models.items() if isinstance(model, AdapterSettings) and name not in local]
    engines = {name: open_model(name, models[name], None, budget).engine for name in others}
    leaving = [
        f"{name} ({engine.name}) sends {_sent(name, with_cases)} to {engine.destination}"
        for name, engine in engines.items()
        if engine.destination
    ]
    cluster = config.executor.address if isinstance(config, RunConfig) else None
    if cluster and not is_loopback(cluster):
        leaving.append(f"executor=ray sends {_sent('model', with_cases)} to the cluster at {cluster}")
    remedies = ["Choose a local model, or serve one on 127.0.0.1."] * bool(leaving)
    if store := tracks and config.tracking.destination:
        leaving.append(f"MLflow sends questions, references, prompts and replies to {store}")
        remedies.append("Unset MLFLOW_TRACKING_URI, or pass tracking.enabled=false.")
    if leaving and config.local_only:
        raise UserError(f"local_only=true, but {'; '.join(leaving)}. {' '.join(remedies)}")
    working = has_work()
    for name, engine in engines.items():
        if working or name == "judge":  # A finished run does not wait for LiteLLM's import.
            engine.check()
        if config.max_cost is not None and engine.price(1, 1) is None:
            raise UserError(
                f"max_cost cannot be enforced: the price of {engine.name} is unknown. Give {name}.input_price and "
                f"{name}.output_price in dollars per million tokens, or use max_calls."
            )
    notices = [(logging.WARNING, f"Leaves this machine: {line}.") for line in leaving]
    if not leaving and not cluster:  # A cluster's nodes are checked on connecting.
        notices.append((logging.INFO, "All models run on this machine: no text or image is sent to a provider."))
    if not working:
        return notices
    if "model" in engines:
        engines["model"].check_images(images, config.image)
    if any(map(_needs_download, local.values())):
        budget.run_checks()
    if device := getattr(models.get("judge"), "device", None):
        choose_device(device)
    # A cluster's workers check their own memory. The judge is loaded when the others are gone.
    if answering := [model for name, model in local.items() if name != "judge" and not cluster]:
        check_memory(answering)
    if "judge" in local:
        check_memory([local["judge"]])
    return notices + [(logging.WARNING, engine.end_notice) for engine in engines.values() if engine.end_notice]


def announce(config: Config, used: Iterable[str], **details: Any) -> None:
    for level, text in preflight(config, used, **details):
        logger.log(level, "%s", text)


def _sent(setting: str, with_cases: bool) -> str:
    cases = f", with the solved cases' {_SENT_OF_CASES[setting]}," if with_cases and setting in _SENT_OF_CASES else ""
    return _SENT.get(setting, "text") + cases


def _needs_download(model: LocalSettings) -> bool:
    if Path(model.name).expanduser().is_dir():
        return False
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # A name that is no hub id is reported when the model is opened.
        return not isinstance(try_to_load_from_cache(model.name, "config.json", revision=model.revision), str)
    return False
